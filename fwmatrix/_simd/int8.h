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

/* Each kind of level defines `add_products`: in each lane, sum + the dot product of w's four
 * unsigned bytes with the four signed ones given; and `spill`, which makes a block fit for it. */
#ifdef VNNI
#define INT8_ROWS 6

INLINE ints add_products(ints sum, ints w, const int8_t *four) {
#ifdef FW_PORTABLE_AVX512
    UNROLL for (int i = 0; i < 4; i++) sum += (w >> 8 * i & 255) * four[i];
#else /* given the intrinsic, GCC 12 copies every sum to another register and back */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(in_each_lane(four)));
#endif
    return sum;
}

INLINE uint32_t spill(fw_int8_block *block) { return (void)block, 0; }
#else
#define INT8_ROWS 4 /* the products on their way need the other registers */

/* Neighbouring products are added in 16 bits. */
INLINE ints add_products(ints sum, ints w, const int8_t *four) {
    const ints a = in_each_lane(four);
#if VECTOR_BYTES == 64 && defined(__AVX512BW__)
    const __m512i pairs = _mm512_maddubs_epi16((__m512i)w, (__m512i)a);
    return sum + (ints)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)w, (__m256i)a);
    return sum + (ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#else
    const unsigned_shorts bytes = (unsigned_shorts)w;
    const shorts even = (shorts)((unsigned_shorts)a << 8) >> 8, odd = (shorts)a >> 8;
    const bits pairs = (bits)((shorts)(bytes & 255) * even + (shorts)(bytes >> 8) * odd);
    return sum + ((ints)(pairs << 16) >> 16) + ((ints)pairs >> 16);
#endif
}

/* 255 (a + b) fits in 16 bits if |a + b| <= 128. In the few groups where a pair passes that, half
 * of each value moves to the rest, and the group is multiplied twice. */
INLINE uint32_t spill(fw_int8_block *block) {
    enum { GROUPS = FW_INT8_BLOCK / 4 };
    uint32_t spilled = 0;
    for (int first = 0; first < GROUPS; first += LANES) {
        const unsigned_shorts pairs = (unsigned_shorts)load((real *)block->values + first, LANES);
        const shorts sums = ((shorts)(pairs << 8) >> 8) + ((shorts)pairs >> 8);
        const ints too_large = (ints)((unsigned_shorts)(sums + 128) > 256);
        bits flags;
        UNROLL for (int lane = 0; lane < LANES; lane++) flags[lane] = 1u << lane;
        flags &= (bits)(too_large != 0);
        uint32_t each[LANES], found = 0;
        memcpy(each, &flags, sizeof flags);
        _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++) found |= each[lane];
        spilled |= found << first;
    }
    for (uint32_t left = spilled; left; left &= left - 1)
        UNROLL for (int i = 0; i < 4; i++) {
            const int p = 4 * __builtin_ctz(left) + i;
            block->rest[p] = block->values[p] >> 1;
            block->values[p] -= block->rest[p];
        }
    return spilled;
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
        memset(out->values, 0, sizeof out->values);
        for (fw_size i = 0; i < count; i += LANES) {
            const vec rounded = scaled[i / LANES] * inverse + ROUNDER;
            const ints values = (ints)((bits)rounded << 24) >> 24;
            const lane_bytes narrowed = __builtin_convertvector(values, lane_bytes);
            memcpy(out->values + i, &narrowed, sizeof narrowed);
            total += rounded - ROUNDER;
        }
        out->spilled = spill(out);
        out->scale = largest.size / 127;
        out->excess = isfinite(largest.size) ? -128 * (int32_t)add_lanes(total) : 0;
    }
}

INLINE void add_group(const int rows, ints sums[][TILE_VECTORS], const char *b, const int8_t *a,
                      fw_size a_row) {
    ints across[TILE_VECTORS];
    UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        across[v] = (ints)load((const real *)b + v * LANES, LANES);
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        sums[r][v] = add_products(sums[r][v], across[v], a + r * a_row);
}

/* rows is a constant wherever this is inlined, so the integer sums stay in registers. */
INLINE void int8_tile(const int rows, const fw_int8_strip *s, fw_size row, fw_size col) {
    const fw_size blocks = (s->depth + FW_INT8_BLOCK - 1) / FW_INT8_BLOCK, groups = (s->depth + 3) / 4;
    const fw_size panel = 4 * TILE_COLS * groups, stream = panel / STREAMS;
    const fw_int8_block *a = s->a + row * blocks;
    const char *b = s->b + col * 4 * groups;
    const uintptr_t next_panel = (uintptr_t)b + panel;
    size_t group = 0;
    vec totals[INT8_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        totals[r][v] = splat(0);

    for (fw_size left = 4 * groups; left > 0; left -= FW_INT8_BLOCK, a++) {
        const fw_size end = left < FW_INT8_BLOCK ? left : FW_INT8_BLOCK;
        ints sums[INT8_ROWS][TILE_VECTORS];
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            sums[r][v] = a[r * blocks].excess + (ints){0};
        for (fw_size p = 0; p < end; p += 4, group++) {
            const uintptr_t ahead = next_panel + group % STREAMS * stream + group / STREAMS * 4 * TILE_COLS;
            if (rows < INT8_ROWS) /* a full tile is bound by its arithmetic */
                UNROLL for (int byte = 0; byte < 4 * TILE_COLS; byte += CACHE_LINE)
                    __builtin_prefetch((const void *)(ahead + byte), 0, 2);
            add_group(rows, sums, b + p * TILE_COLS, a->values + p, blocks * sizeof *a);
        }
        UNROLL for (int r = 0; r < rows; r++) {
            const fw_int8_block *block = a + r * blocks;
            for (uint32_t spilled = block->spilled; spilled; spilled &= spilled - 1) {
                const int p = 4 * __builtin_ctz(spilled);
                add_group(1, sums + r, b + p * TILE_COLS, block->rest + p, 0);
            }
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                totals[r][v] += __builtin_convertvector(sums[r][v], vec) * block->scale;
        }
        b += end * TILE_COLS;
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
