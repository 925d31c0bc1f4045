#define TABLE fw_avx2_float64
#define REAL_BYTES 8
#define VECTOR_BYTES 32
#define TILE_VECTORS 2
#include "../level.h"
