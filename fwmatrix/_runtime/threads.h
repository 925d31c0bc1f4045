/* The thread pool and each thread's scratch memory. */
#ifndef FW_THREADS_H
#define FW_THREADS_H

#include <stddef.h>

enum { FW_MAX_THREADS = 256, FW_SCRATCH_SLOTS = 2 };

/* Does items start to stop - 1 of a job. Returns 0, or 1 if it ran out of memory. */
typedef int (*fw_task)(const void *job, ptrdiff_t start, ptrdiff_t stop);

/* Call once, before the rest. Returns 0, or an errno value. */
int fw_threads_init(void);
void fw_set_threads(int count);
int fw_get_threads(void);
/* How many threads could start a job without being woken, the caller included. */
int fw_awake_threads(void);
/* Whether they are at a job, so that another would run on its caller alone. */
int fw_threads_are_taken(void);

/* Runs count items in that many chunks, and returns when all are done: 1 if any task did.
 * Workers that are asleep take part only if the job `wakes` them. */
int fw_run(fw_task task, const void *job, ptrdiff_t count, ptrdiff_t chunks, int wakes);

/* Memory that is the calling thread's until it asks for the same slot again; or NULL. */
void *fw_scratch(int slot, size_t bytes);

#endif
