#include "read_ahead.h"

#include <stdatomic.h>

#define SLOT_BITS 12 /* many times the weights of a model, so that few share a slot */
#define CACHE_LINE 64
#define BYTES_AT_ONCE 1024 /* few enough that new work is soon noticed */
#define MOST_BYTES ((size_t)2 << 20) /* more would push the first out of the caches */

/* By a hash of some weights' address, the weights that were read after them. */
static struct {
    uintptr_t start;
    size_t bytes;
} successors[1 << SLOT_BITS];
static size_t last_slot;

static struct {
    _Alignas(CACHE_LINE) _Atomic uintptr_t start;
    _Atomic size_t bytes;
} expected;

void fw_note_weights(const void *start, size_t bytes) {
    successors[last_slot].start = (uintptr_t)start;
    successors[last_slot].bytes = bytes;
    last_slot = (uint64_t)(uintptr_t)start * 0x9e3779b97f4a7c15u >> (64 - SLOT_BITS);
    atomic_store_explicit(&expected.bytes, successors[last_slot].bytes, memory_order_relaxed);
    atomic_store_explicit(&expected.start, successors[last_slot].start, memory_order_relaxed);
}

void fw_read_ahead(fw_reader *reader, int thread, int threads) {
    const uintptr_t start = atomic_load_explicit(&expected.start, memory_order_relaxed);
    const size_t bytes = atomic_load_explicit(&expected.bytes, memory_order_relaxed);
    if (reader->start != start) *reader = (fw_reader){start, 0};
    if (reader->done >= MOST_BYTES || reader->done * threads >= bytes) return;
    /* The caller claims its work from the front, and the workers theirs from the back. */
    const uintptr_t end = start + bytes - (thread - 1) * (bytes / threads);
    for (size_t at = reader->done; at < reader->done + BYTES_AT_ONCE; at += CACHE_LINE)
        __builtin_prefetch((const void *)(thread ? end - at : start + at), 0, 2);
    reader->done += BYTES_AT_ONCE;
}
