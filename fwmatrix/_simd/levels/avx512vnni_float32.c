#define TABLE fw_avx512vnni_float32
#define REAL_BYTES 4
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#define VNNI
#include "../level.h"
