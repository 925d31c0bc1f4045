/* The pool of blocks that matrices live in. It has no lock: call it only under the GIL. */
#ifndef FW_STORAGE_H
#define FW_STORAGE_H

#include <stddef.h>

#define FW_ALIGNMENT 64 /* a cache line, and the widest vector */

/* A checked build gives every block its exact size and frees it at once, for the sanitizer. */
#ifdef FW_CHECKED
#define FW_REUSE_MEMORY 0
#else
#define FW_REUSE_MEMORY 1
#endif

void *fw_allocate(size_t bytes); /* or NULL */
void fw_release(void *block, size_t bytes);
size_t fw_pooled_bytes(void);

#endif
