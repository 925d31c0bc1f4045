#define TABLE fw_baseline_float64
#define REAL_BYTES 8
#define VECTOR_BYTES 16
#define TILE_VECTORS 2
#include "../level.h"
