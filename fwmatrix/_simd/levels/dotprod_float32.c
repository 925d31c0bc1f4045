#define TABLE fw_dotprod_float32
#define REAL_BYTES 4
#define VECTOR_BYTES 16
#define TILE_VECTORS 2
#define DOTPROD
#include "../level.h"
