/* Products of float32 rows with int8 weights. See fw_int8_strip. */

#if defined(__x86_64__)
#include <immintrin.h>
#endif

typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t lane_bytes __attribute__((vector_size(LANES)));

#if VECTOR_BYTES == 64 && defined(__AVX512VNNI__)
#define INT8_ROWS 6

/* In each lane, sum + the dot product of w's four unsigned bytes with a's four signed ones.
 * Given the intrinsic, GCC 12 copies every sum to another register and back. */
INLINE ints add_products(ints sum, ints w, ints a) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(a));
    return sum;
}
#else
#define INT8_ROWS 4 /* the split operands need the other registers */

/* In each lane, the dot product of two 16-bit numbers with two. */
INLINE ints pair_products(shorts x, shorts y) {
#if VECTOR_BYTES == 64 && defined(__AVX512BW__)
    return (ints)_mm512_madd_epi16((__m512i)x, (__m512i)y);
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
    return (ints)_mm256_madd_epi16((__m256i)x, (__m256i)y);
#elif VECTOR_BYTES == 16 && defined(__x86_64__)
    return (ints)_mm_madd_epi16((__m128i)x, (__m128i)y);
#else /* a byte times a byte fits in 16 bits */
    const bits products = (bits)(x * y);
    return ((ints)(products << 16) >> 16) + ((ints)products >> 16);
#endif
}

/* The bytes are widened first, since the byte multiply (pmaddubsw) saturates. */
INLINE ints add_products(ints sum, ints w, ints a) {
    const unsigned_shorts pairs = (unsigned_shorts)w;
    return sum + pair_products((shorts)(pairs & 255), (shorts)((unsigned_shorts)a << 8) >> 8) +
           pair_products((shorts)(pairs >> 8), (shorts)a >> 8);
}
#endif

static void quantize(fw_size n, const float *x, const float *factors, fw_int8_block *out) {
    for (; n > 0; n -= FW_INT8_BLOCK, x += FW_INT8_BLOCK, factors += FW_INT8_BLOCK, out++) {
        const fw_size count = n < FW_INT8_BLOCK ? n : FW_INT8_BLOCK;
        vec scaled[FW_INT8_BLOCK / LANES], total = {0};
        bits top = {0}; /* as integers, magnitudes keep their order, and NaN is above them all */
        EACH_VECTOR(count, {
            scaled[i / LANES] = load(x + i, lanes) * load(factors + i, lanes);
            const bits size = (bits)magnitude(scaled[i / LANES]);
            top = (bits)choose((ints)size > (ints)top, (vec)size, (vec)top);
        });
        union { int32_t order; float size; } largest = {0};
        int32_t each[LANES];
        memcpy(each, &top, sizeof top);
        _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++)
            largest.order = each[lane] > largest.order ? each[lane] : largest.order;

        const float inverse = largest.size > 0x1p-100f ? 127 / largest.size : 0;
        for (fw_size i = 0; i < count; i += LANES) {
            const vec rounded = scaled[i / LANES] * inverse + ROUNDER;
            const lane_bytes values = __builtin_convertvector((bits)rounded & 255, lane_bytes);
            memcpy(out->values + i, &values, sizeof values);
            total += rounded - ROUNDER;
        }
        out->scale = largest.size / 127;
        out->excess = isfinite(largest.size) ? -128 * (int32_t)add_lanes(total) : 0;
    }
}

/* rows is a constant wherever this is inlined, so the integer sums stay in registers. */
INLINE void int8_tile(const int rows, const fw_int8_strip *s, fw_size row, fw_size col) {
    const fw_size blocks = (s->depth + FW_INT8_BLOCK - 1) / FW_INT8_BLOCK, groups = (s->depth + 3) / 4;
    const fw_int8_block *a = s->a + row * blocks;
    const char *b = s->b + col * 4 * groups;
    vec totals[INT8_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        totals[r][v] = splat(0);

    for (fw_size left = 4 * groups; left > 0; left -= FW_INT8_BLOCK, a++) {
        const fw_size end = left < FW_INT8_BLOCK ? left : FW_INT8_BLOCK;
        ints sums[INT8_ROWS][TILE_VECTORS];
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            sums[r][v] = a[r * blocks].excess + (ints){0};
        for (fw_size p = 0; p < end; p += 4, b += 4 * TILE_COLS) {
            ints across[TILE_VECTORS];
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                across[v] = (ints)load((const real *)b + v * LANES, LANES);
            UNROLL for (int r = 0; r < rows; r++) {
                int32_t four;
                memcpy(&four, a[r * blocks].values + p, sizeof four);
                UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] = add_products(sums[r][v], across[v], four + (ints){0});
            }
        }
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            totals[r][v] += __builtin_convertvector(sums[r][v], vec) * a[r * blocks].scale;
    }

    const fw_size cols = s->cols - col < TILE_COLS ? s->cols - col : TILE_COLS;
    for (int r = 0; r < rows; r++) EACH_VECTOR(cols, {
        vec out = totals[r][i / LANES] * load(s->scales + col + i, lanes) + s->offsets[row + r];
        if (s->bias) out += load(s->bias + col + i, lanes);
        store((real *)(s->c + (row + r) * s->c_row) + col + i, lanes, out);
    });
}

static void int8_strip(const fw_int8_strip *s) {
    for (fw_size row = 0; row < s->rows; row += INT8_ROWS)
        for (fw_size col = 0; col < s->cols; col += TILE_COLS)
            switch (s->rows - row) {
            case 1: int8_tile(1, s, row, col); break;
            case 2: int8_tile(2, s, row, col); break;
            case 3: int8_tile(3, s, row, col); break;
#if INT8_ROWS == 6
            case 4: int8_tile(4, s, row, col); break;
            case 5: int8_tile(5, s, row, col); break;
#endif
            default: int8_tile(INT8_ROWS, s, row, col);
            }
}
