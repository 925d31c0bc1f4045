#define TABLE fw_avx512_float64
#define REAL_BYTES 8
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#include "../level.h"
