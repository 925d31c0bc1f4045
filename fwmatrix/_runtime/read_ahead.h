/* Fetching the next weights while a thread waits.
 *
 * A model reads the same weights in the same order for each token, and between two products its
 * memory would stand idle. A wrong guess does no harm, as a prefetch never faults. */
#ifndef FW_READ_AHEAD_H
#define FW_READ_AHEAD_H

#include <stddef.h>
#include <stdint.h>

/* One thread's progress through the weights that are expected. It starts as zeros. */
typedef struct {
    uintptr_t start;
    size_t done;
} fw_reader;

/* These weights are about to be read, so those that followed them last time are expected next.
 * It needs the GIL. */
void fw_note_weights(const void *start, size_t bytes);

/* Fetches a few more lines of the share that this thread, 0 for the caller, is likely to get. */
void fw_read_ahead(fw_reader *reader, int thread, int threads);

#endif
