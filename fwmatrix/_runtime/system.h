/* All that the pools need of the operating system, on Windows and on POSIX. Include it first. */
#ifndef FW_SYSTEM_H
#define FW_SYSTEM_H

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <errno.h>
#include <malloc.h>
#include <process.h>
#include <stdint.h>
#include <windows.h>

typedef SRWLOCK os_lock;
typedef CONDITION_VARIABLE os_condition;
typedef DWORD os_key;
#define OS_LOCK SRWLOCK_INIT
#define OS_CONDITION CONDITION_VARIABLE_INIT

static inline void *os_allocate(size_t alignment, size_t bytes) {
    return _aligned_malloc(bytes, alignment);
}
static inline void os_free(void *block) { _aligned_free(block); }
static inline void os_use_huge_pages(void *block, size_t bytes) {} /* they need a privilege */

static inline void os_acquire(os_lock *lock) { AcquireSRWLockExclusive(lock); }
static inline void os_release(os_lock *lock) { ReleaseSRWLockExclusive(lock); }
static inline void os_wait(os_condition *condition, os_lock *lock) {
    SleepConditionVariableSRW(condition, lock, INFINITE, 0);
}
static inline void os_wake_all(os_condition *condition) { WakeAllConditionVariable(condition); }
static inline void os_yield(void) { SwitchToThread(); }

static inline int64_t os_nanoseconds(void) {
    LARGE_INTEGER ticks, each_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&each_second);
    return (int64_t)(ticks.QuadPart * (1e9 / each_second.QuadPart));
}

typedef unsigned os_result;
static inline int os_start_thread(os_result (*function)(void *), void *argument) {
    const uintptr_t thread = _beginthreadex(NULL, 0, function, argument, 0, NULL);
    if (thread) CloseHandle((HANDLE)thread);
    return !thread;
}
static inline int os_after_fork(void (*in_the_child)(void)) { return 0; }

static inline int os_new_key(os_key *key) {
    return (*key = FlsAlloc(os_free)) == FLS_OUT_OF_INDEXES ? EAGAIN : 0;
}
static inline void *os_get_own(os_key key) { return FlsGetValue(key); }
static inline int os_set_own(os_key key, void *block) { return !FlsSetValue(key, block); }

#else
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

typedef pthread_mutex_t os_lock;
typedef pthread_cond_t os_condition;
typedef pthread_key_t os_key;
#define OS_LOCK PTHREAD_MUTEX_INITIALIZER
#define OS_CONDITION PTHREAD_COND_INITIALIZER

static inline void *os_allocate(size_t alignment, size_t bytes) {
    void *block;
    return posix_memalign(&block, alignment, bytes) ? NULL : block;
}
static inline void os_free(void *block) { free(block); }
static inline void os_use_huge_pages(void *block, size_t bytes) {
#ifdef MADV_HUGEPAGE
    madvise(block, bytes, MADV_HUGEPAGE);
#endif
}

static inline void os_acquire(os_lock *lock) { pthread_mutex_lock(lock); }
static inline void os_release(os_lock *lock) { pthread_mutex_unlock(lock); }
static inline void os_wait(os_condition *condition, os_lock *lock) {
    pthread_cond_wait(condition, lock);
}
static inline void os_wake_all(os_condition *condition) { pthread_cond_broadcast(condition); }
static inline void os_yield(void) { sched_yield(); }

static inline int64_t os_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* It is detached. Like those below, this returns 0 if it succeeded. */
typedef void *os_result;
static inline int os_start_thread(os_result (*function)(void *), void *argument) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all); /* signals are for Python's threads */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(&thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? error : pthread_detach(thread);
}
static inline int os_after_fork(void (*in_the_child)(void)) {
    return pthread_atfork(NULL, NULL, in_the_child);
}

/* Each thread has its own block under a key, which is freed when the thread ends. */
static inline int os_new_key(os_key *key) { return pthread_key_create(key, free); }
static inline void *os_get_own(os_key key) { return pthread_getspecific(key); }
static inline int os_set_own(os_key key, void *block) { return pthread_setspecific(key, block); }
#endif

#endif
