#include "system.h"

#include "storage.h"

#define POOL_LIMIT ((size_t)256 << 20) /* holds a training step of a mid-sized model */
#define LARGEST_POOLED (POOL_LIMIT / 4)
#define HUGE_PAGE ((size_t)2 << 20)
#define CLASSES (4 * 32)

/* Free blocks of one size class are linked through their first bytes. */
static void *free_blocks[CLASSES];
static size_t pooled;

static int is_pooled(size_t bytes) { return FW_REUSE_MEMORY && bytes <= LARGEST_POOLED; }

/* Rounds bytes up to its class. With four classes to a doubling, at most a fifth is wasted. */
static int size_class(size_t *bytes) {
    const size_t last = *bytes > FW_ALIGNMENT ? *bytes - 1 : FW_ALIGNMENT - 1;
    const int shift = 61 - __builtin_clzll(last);
    *bytes = ((last >> shift) + 1) << shift;
    return 4 * shift + (int)(last >> shift) - 4;
}

static __attribute__((noinline)) void drain(void) {
    for (int class = 0; class < CLASSES; class++)
        while (free_blocks[class]) {
            void *block = free_blocks[class];
            free_blocks[class] = *(void **)block;
            os_free(block);
        }
    pooled = 0;
}

static __attribute__((noinline)) void *fresh_block(size_t bytes) {
    /* Huge pages spare a large operand most of its page faults and TLB misses. */
    const int huge = bytes >= 2 * HUGE_PAGE;
    void *block = os_allocate(huge ? HUGE_PAGE : FW_ALIGNMENT, bytes ? bytes : 1);
    if (block && huge) os_use_huge_pages(block, bytes);
    return block;
}

void *fw_allocate(size_t bytes) {
    if (!is_pooled(bytes)) return fresh_block(bytes);
    const int class = size_class(&bytes);
    void *block = free_blocks[class];
    if (!block) return fresh_block(bytes);
    free_blocks[class] = *(void **)block;
    __builtin_prefetch(free_blocks[class], 1); /* after a long tape, it has left the cache */
    pooled -= bytes;
    return block;
}

void fw_release(void *block, size_t bytes) {
    if (!is_pooled(bytes)) {
        os_free(block);
        return;
    }
    const int class = size_class(&bytes);
    /* Starting afresh keeps sizes that are no longer used from filling the pool for good. */
    if (pooled + bytes > POOL_LIMIT) drain();
    *(void **)block = free_blocks[class];
    free_blocks[class] = block;
    pooled += bytes;
}

size_t fw_pooled_bytes(void) { return pooled; }
