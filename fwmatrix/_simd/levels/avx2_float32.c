#define TABLE fw_avx2_float32
#define REAL_BYTES 4
#define VECTOR_BYTES 32
#define TILE_VECTORS 2
#include "../level.h"
