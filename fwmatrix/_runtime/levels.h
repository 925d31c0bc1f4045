/* The instruction-set levels in this build, from the plainest up. */
#ifndef FW_LEVELS_H
#define FW_LEVELS_H

#include "../_simd/table.h"

typedef struct {
    const char *name;
    int supported;
    const fw_table *float32, *float64;
} fw_level;

enum { FW_LEVEL_COUNT = 5 };

void fw_list_levels(fw_level levels[FW_LEVEL_COUNT]);

#endif
