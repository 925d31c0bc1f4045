/* Products of float32 rows with int8 weights. See fw_int8_strip. */

#if defined(__x86_64__)
#include <immintrin.h>
#endif

typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(VECTOR_BYTES)));

INLINE ints in_each_lane(const void *four_bytes) {
    int32_t each;
    memcpy(&each, four_bytes, sizeof each);
    return each + (ints){0};
}

#define STREAMS 4 /* in which the next panel is prefetched; see fw_strip */

/* Each kind of level defines `add_products`: in each lane, sum + the dot product of w's four
 * unsigned bytes with the four signed ones given; and `spill`, which makes a block fit for it. */
#ifdef VNNI
INLINE ints add_products(ints sum, ints w, const int8_t *four) {
#ifdef FW_PORTABLE_AVX512
    UNROLL for (int i = 0; i < 4; i++) sum += (w >> 8 * i & 255) * four[i];
#else /* given the intrinsic, GCC 12 copies every sum to another register and back */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(in_each_lane(four)));
#endif
    return sum;
}

#define SPILLS 0
INLINE uint32_t spill(fw_int8_block *block) { return (void)block, 0; }
#else
#define SPILLS 1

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
#if VECTOR_BYTES == 16 && defined(__x86_64__) /* SSE2 has only the 16-bit multiply */
    return sum + (ints)_mm_madd_epi16((__m128i)(bytes & 255), (__m128i)even) +
           (ints)_mm_madd_epi16((__m128i)(bytes >> 8), (__m128i)odd);
#else
    const bits pairs = (bits)((shorts)(bytes & 255) * even + (shorts)(bytes >> 8) * odd);
    return sum + ((ints)(pairs << 16) >> 16) + ((ints)pairs >> 16);
#endif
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

INLINE vec weighted(const float *x, const float *factors, fw_size i, fw_size lanes) {
    return load(x + i, lanes) * load(factors + i, lanes);
}

INLINE float largest_size(fw_size n, const float *x, const float *factors) {
    ints top = {0}; /* as integers, magnitudes keep their order, and NaN is above them all */
    EACH_VECTOR(n, {
        const vec size = magnitude(weighted(x, factors, i, lanes));
        top = (ints)choose((ints)size > top, size, (vec)top);
    });
    union { int32_t order; float size; } largest = {0};
    int32_t each[LANES];
    memcpy(each, &top, sizeof top);
    _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++)
        largest.order = each[lane] > largest.order ? each[lane] : largest.order;
    return largest.size;
}

/* The block's scale is the largest size when this starts. */
INLINE void round_block(fw_size n, const float *x, const float *factors, fw_int8_block *out) {
    const float size = out->scale, inverse = size > 0x1p-100f ? 127 / size : 0;
    vec total = {0};
    uint32_t wide[FW_INT8_BLOCK]; /* a rounded value's low byte is the integer */
    if (n < FW_INT8_BLOCK) memset(wide, 0, sizeof wide);
    EACH_VECTOR(n, {
        const vec rounded = weighted(x, factors, i, lanes) * inverse + ROUNDER;
        memcpy(wide + i, &rounded, sizeof rounded);
        total += rounded - ROUNDER;
    });
    for (int i = 0; i < FW_INT8_BLOCK; i++) out->values[i] = (int8_t)wide[i];
    out->scale = size / 127;
    out->excess = isfinite(size) ? -128 * (int32_t)add_lanes(total) : 0;
}

INLINE fw_size block_size(fw_size left) { return left < FW_INT8_BLOCK ? left : FW_INT8_BLOCK; }

/* In stages, so that one block's work fills the time that another waits for its own. */
static void quantize(fw_size n, const float *x, const float *factors, fw_int8_block *out,
                     fw_size step) {
    for (fw_size p = 0, at = 0; p < n; p += FW_INT8_BLOCK, at += step)
        out[at].scale = largest_size(block_size(n - p), x + p, factors + p);
    for (fw_size p = 0, at = 0; p < n; p += FW_INT8_BLOCK, at += step)
        round_block(block_size(n - p), x + p, factors + p, out + at);
    for (fw_size p = 0, at = 0; p < n; p += FW_INT8_BLOCK, at += step)
        out[at].spilled = spill(out + at);
}

/* a is a place in the first of several rows' blocks. */
INLINE void add_group(const int rows, ints sums[][TILE_VECTORS], const char *b, const int8_t *a) {
    ints across[TILE_VECTORS];
    UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        across[v] = (ints)load((const real *)b + v * LANES, LANES);
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        sums[r][v] = add_products(sums[r][v], across[v], a + r * sizeof(fw_int8_block));
}

/* rows is a constant wherever this is inlined, so the integer sums stay in registers. */
INLINE void int8_tile(const int rows, const fw_int8_strip *s, fw_size row, fw_size col) {
    const fw_size groups = (s->depth + 3) / 4, panel = PANEL_ROW * groups, stream = panel / STREAMS;
    const char *b = s->b + col * 4 * groups;
    const uintptr_t next_panel = (uintptr_t)b + panel;
    fw_size row_at = row;
    size_t group = 0;
    vec totals[FW_TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        totals[r][v] = splat(0);

    for (fw_size left = 4 * groups; left > 0; left -= FW_INT8_BLOCK, row_at += s->a_step) {
        const fw_int8_block *a = s->a + row_at;
        const fw_size end = block_size(left);
        ints sums[FW_TILE_ROWS][TILE_VECTORS];
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            sums[r][v] = a[r].excess + (ints){0};
        _Pragma("GCC unroll 2") for (fw_size p = 0; p < end; p += 4, group++) {
            const size_t ahead = group % STREAMS * stream + group / STREAMS * PANEL_ROW;
            if (rows < FW_TILE_ROWS) /* a full tile is bound by its arithmetic */
                UNROLL for (int byte = 0; byte < PANEL_ROW; byte += CACHE_LINE)
                    __builtin_prefetch((const void *)(next_panel + ahead + byte), 0, 2);
            add_group(rows, sums, b + p * TILE_COLS, a->values + p);
        }
        UNROLL for (int r = 0; r < rows; r++) {
            const fw_int8_block *block = a + r;
            for (uint32_t spilled = block->spilled; SPILLS && spilled; spilled &= spilled - 1) {
                const int p = 4 * __builtin_ctz(spilled);
                add_group(1, sums + r, b + p * TILE_COLS, block->rest + p);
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
    for (fw_size row = 0; row < s->rows; row += FW_TILE_ROWS)
        for (fw_size col = 0; col < s->cols; col += TILE_COLS)
            switch (s->rows - row) {
            case 1: int8_tile(1, s, row, col); break;
            case 2: int8_tile(2, s, row, col); break;
            case 3: int8_tile(3, s, row, col); break;
            case 4: int8_tile(4, s, row, col); break;
            case 5: int8_tile(5, s, row, col); break;
            default: int8_tile(FW_TILE_ROWS, s, row, col);
            }
}
