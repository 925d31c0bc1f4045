#include "system.h"

#include <fenv.h>
#include <stdatomic.h>

#include "read_ahead.h"
#include "storage.h"
#include "threads.h"

/* Longer than the Python between two kernels of a training step; a wake-up costs about as much. */
#define SPIN_NANOSECONDS 200000
#define PAUSES_PER_YIELD 256

/* Rounding, and whether subnormals are flushed. Each thread has its own, and another library may
 * change the caller's; workers follow it, so that a result does not depend on who computed it. */
#if defined(__x86_64__) /* fenv_t would also save the x87 state, which is slow */
typedef unsigned float_mode;
static void get_mode(float_mode *mode) { *mode = __builtin_ia32_stmxcsr(); }
static void set_mode(const float_mode *mode) { __builtin_ia32_ldmxcsr(*mode); }
#else
typedef fenv_t float_mode;
static void get_mode(float_mode *mode) { fegetenv(mode); }
static void set_mode(const float_mode *mode) { fesetenv(mode); }
#endif

static struct {
    /* The chunks not yet claimed: the first in the low half, one past the last in the high half.
     * The job's other fields may be read only while holding a claim. */
    _Alignas(64) _Atomic uint64_t unclaimed;
    _Atomic ptrdiff_t done_by_workers;
    atomic_int failed;
    fw_task task;
    const void *job;
    ptrdiff_t count, chunks;
    float_mode mode;

    _Alignas(64) atomic_int threads; /* the caller included */
    atomic_int sleepers, spinners; /* a worker that is busy counts as spinning */
    _Alignas(64) atomic_int busy;
    int workers; /* started so far; guarded by busy */
    fw_reader reader; /* the caller's, guarded likewise */
    os_lock lock;
    os_condition work_posted, threads_raised;
} pool = {.threads = 1, .lock = OS_LOCK, .work_posted = OS_CONDITION,
          .threads_raised = OS_CONDITION};

static int any_left(uint64_t range) { return (uint32_t)range < range >> 32; }

/* The caller takes chunks from the front and workers from the back, so that from one operation
 * to the next each tends to meet the rows that are in its own cache. Returns -1 if none is left. */
static ptrdiff_t claim(int from_front) {
    for (uint64_t range = atomic_load(&pool.unclaimed); any_left(range);) {
        const uint64_t rest = from_front ? range + 1 : range - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&pool.unclaimed, &range, rest))
            return from_front ? (uint32_t)range : rest >> 32;
    }
    return -1;
}

static void do_chunk(ptrdiff_t chunk) {
    const ptrdiff_t count = pool.count, chunks = pool.chunks;
    if (pool.task(pool.job, count * chunk / chunks, count * (chunk + 1) / chunks))
        atomic_store(&pool.failed, 1);
}

/* Yields now and then, so that on a busy machine waiting takes no time from those with work.
 * Returns 1 when it did. */
static int relax(unsigned turn) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (turn % PAUSES_PER_YIELD) return 0;
    os_yield();
    return 1;
}

static int spin_for_work(fw_reader *reader, int number) {
    const int64_t deadline = os_nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned turn = 1; !any_left(atomic_load(&pool.unclaimed)); turn++) {
        fw_read_ahead(reader, number, fw_get_threads());
        if (relax(turn) && os_nanoseconds() > deadline) return 0;
    }
    return 1;
}

static os_result worker(void *argument) {
    const int number = (int)(intptr_t)argument; /* from 1 */
    fw_reader reader = {0};
    for (;;) {
        atomic_fetch_add(&pool.spinners, 1);
        while (spin_for_work(&reader, number) && number < atomic_load(&pool.threads))
            for (ptrdiff_t chunk; (chunk = claim(0)) >= 0;) {
                set_mode(&pool.mode);
                do_chunk(chunk);
                atomic_fetch_add(&pool.done_by_workers, 1);
            }
        atomic_fetch_sub(&pool.spinners, 1);
        os_acquire(&pool.lock);
        while (number >= atomic_load(&pool.threads))
            os_wait(&pool.threads_raised, &pool.lock);
        atomic_fetch_add(&pool.sleepers, 1);
        if (!any_left(atomic_load(&pool.unclaimed)))
            os_wait(&pool.work_posted, &pool.lock);
        atomic_fetch_sub(&pool.sleepers, 1);
        os_release(&pool.lock);
    }
    return 0;
}

/* A worker that cannot be started is not missed: the others claim its chunks. */
static void start_workers(void) {
    while (pool.workers + 1 < atomic_load(&pool.threads) &&
           !os_start_thread(worker, (void *)(intptr_t)(pool.workers + 1)))
        pool.workers++;
}

static void wake(os_condition *condition) {
    os_acquire(&pool.lock);
    os_wake_all(condition);
    os_release(&pool.lock);
}

int fw_run(fw_task task, const void *job, ptrdiff_t count, ptrdiff_t chunks, int wakes) {
    if (chunks < 2 || atomic_load(&pool.threads) < 2 || atomic_exchange(&pool.busy, 1))
        return task(job, 0, count);
    if (pool.workers + 1 < atomic_load(&pool.threads)) start_workers();
    pool.task = task;
    pool.job = job;
    pool.count = count;
    pool.chunks = chunks;
    get_mode(&pool.mode);
    atomic_store_explicit(&pool.failed, 0, memory_order_relaxed);
    atomic_store_explicit(&pool.done_by_workers, 0, memory_order_relaxed);
    atomic_store(&pool.unclaimed, (uint64_t)chunks << 32 | 1); /* the first is the caller's */
    if (wakes && atomic_load(&pool.sleepers)) wake(&pool.work_posted);

    /* Only claimed chunks are waited for, never a worker that is slow to wake. */
    ptrdiff_t chunk = 0, left = chunks;
    for (; chunk >= 0; chunk = claim(1), left--) do_chunk(chunk);
    for (unsigned turn = 1; atomic_load(&pool.done_by_workers) < left; turn++) {
        fw_read_ahead(&pool.reader, 0, fw_get_threads());
        relax(turn);
    }
    const int failed = atomic_load(&pool.failed);
    atomic_store(&pool.busy, 0);
    return failed;
}

void fw_set_threads(int count) {
    atomic_store(&pool.threads, count);
    wake(&pool.threads_raised);
}

int fw_get_threads(void) { return atomic_load(&pool.threads); }

int fw_threads_are_taken(void) { return atomic_load(&pool.busy); }

int fw_awake_threads(void) {
    const int awake = 1 + atomic_load(&pool.spinners), threads = fw_get_threads();
    return awake < threads ? awake : threads;
}

/* A forked child has none of the workers, and whatever they held is in an unknown state. */
static void forget_workers(void) {
    pool.workers = 0;
    atomic_store(&pool.unclaimed, 0);
    atomic_store(&pool.sleepers, 0);
    atomic_store(&pool.spinners, 0);
    atomic_store(&pool.busy, 0);
    pool.lock = (os_lock)OS_LOCK;
    pool.work_posted = pool.threads_raised = (os_condition)OS_CONDITION;
}

/* Each key holds a block that starts with its own capacity. */
static os_key scratch_keys[FW_SCRATCH_SLOTS];

void *fw_scratch(int slot, size_t bytes) {
    size_t *block = os_get_own(scratch_keys[slot]);
    if (!block || *block < bytes || !FW_REUSE_MEMORY) {
        void *larger = os_allocate(FW_ALIGNMENT, FW_ALIGNMENT + bytes);
        if (!larger) return NULL;
        if (os_set_own(scratch_keys[slot], larger)) {
            os_free(larger);
            return NULL;
        }
        os_free(block);
        block = larger;
        *block = bytes;
    }
    return (char *)block + FW_ALIGNMENT;
}

int fw_threads_init(void) {
    for (int slot = 0; slot < FW_SCRATCH_SLOTS; slot++) {
        const int error = os_new_key(&scratch_keys[slot]);
        if (error) return error;
    }
    return os_after_fork(forget_workers);
}
