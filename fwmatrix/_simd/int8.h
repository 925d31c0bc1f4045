/* Products of float32 rows with int8 weights. See fw_int8_strip. */

#if defined(__x86_64__)
#include <immintrin.h>
#endif

typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t lane_bytes __attribute__((vector_size(LANES)));

INLINE ints in_each_lane(const void *four_bytes) {
    int32_t each;
    memcpy(&each, four_bytes, sizeof each);
    return each + (ints){0};
}

#define BYTES_AHEAD 4096 /* weights are prefetched, since the hardware stops at each page's end */

/* Each kind of level defines how a block holds a vector of rounded values, and `add_products`:
 * in each lane, sum + the dot product of w's four unsigned bytes with a's values p to p + 3. */
#ifdef VNNI
#define INT8_ROWS 6

INLINE void keep_values(fw_int8_block *out, fw_size p, ints values) {
    const lane_bytes narrowed = __builtin_convertvector(values, lane_bytes);
    memcpy(out->values.bytes + p, &narrowed, sizeof narrowed);
}

INLINE ints add_products(ints sum, ints w, const fw_int8_block *a, fw_size p) {
    const int8_t *four = a->values.bytes + p;
#ifdef FW_PORTABLE_AVX512
    UNROLL for (int i = 0; i < 4; i++) sum += (w >> 8 * i & 255) * four[i];
#else /* given the intrinsic, GCC 12 copies every sum to another register and back */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(in_each_lane(four)));
#endif
    return sum;
}
#else
#define INT8_ROWS 4 /* the split weights need the other registers */

INLINE void keep_values(fw_int8_block *out, fw_size p, ints values) {
    typedef uint64_t twos __attribute__((vector_size(VECTOR_BYTES)));
    typedef uint16_t halves __attribute__((vector_size(LANES)));
    const halves even = __builtin_convertvector((twos)values, halves);
    const halves odd = __builtin_convertvector((twos)values >> 32, halves);
    memcpy(out->values.pairs[0] + p / 2, &even, sizeof even);
    memcpy(out->values.pairs[1] + p / 2, &odd, sizeof odd);
}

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
INLINE ints add_products(ints sum, ints w, const fw_int8_block *a, fw_size p) {
    const unsigned_shorts pairs = (unsigned_shorts)w;
    const char *even = (const char *)a->values.pairs[0] + p, *odd = even + FW_INT8_BLOCK;
    return sum + pair_products((shorts)(pairs & 255), (shorts)in_each_lane(even)) +
           pair_products((shorts)(pairs >> 8), (shorts)in_each_lane(odd));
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
            keep_values(out, i, (ints)((bits)rounded << 24) >> 24);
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
            if (rows < INT8_ROWS) /* a full tile is bound by its arithmetic */
                UNROLL for (int byte = 0; byte < 4 * TILE_COLS; byte += CACHE_LINE)
                    __builtin_prefetch((const void *)((uintptr_t)b + BYTES_AHEAD + byte), 0, 2);
            UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                sums[r][v] = add_products(sums[r][v], across[v], a + r * blocks, p);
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
