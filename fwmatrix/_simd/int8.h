/* Products of float32 rows with int8 weights. See fw_int8_strip. */

#if defined(__x86_64__)
#include <immintrin.h>
#endif

INLINE ints in_each_lane(const void *four_bytes) {
    int32_t each;
    memcpy(&each, four_bytes, sizeof each);
    return each + (ints){0};
}

#define STREAMS 4 /* in which the next panel is prefetched; see fw_strip */

/* In each lane, sum + the dot product of w's four unsigned bytes with the four signed ones. */
#ifdef VNNI
INLINE ints add_products(ints sum, ints w, const int8_t *four) {
#ifdef FW_PORTABLE_AVX512
    UNROLL for (int i = 0; i < 4; i++) sum += (w >> 8 * i & 255) * four[i];
#else /* given the intrinsic, GCC 12 copies every sum to another register and back */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(in_each_lane(four)));
#endif
    return sum;
}
#else
/* Neighbouring products are added in 16 bits, which `spill` has made safe. */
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
#endif

/* Of each row's block, the four values or the rest from p on. */
INLINE void add_group(const int rows, const int vectors, const int rest, ints sums[][TILE_VECTORS],
                      const fw_int8_block *a, const char *b, fw_size p) {
    ints across[TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++)
        across[v] = (ints)load((const real *)(b + p * TILE_COLS) + v * LANES, LANES);
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
        sums[r][v] = add_products(sums[r][v], across[v], (rest ? a[r].rest : a[r].values) + p);
}

/* rows and vectors are constants wherever this is inlined, so the sums stay in registers. */
INLINE void int8_tile(const int rows, const int vectors, const fw_int8_strip *s, fw_size row,
                      fw_size col, uintptr_t *ahead, fw_size step) {
    const fw_size groups = (s->depth + 3) / 4, panel = PANEL_ROW * groups, stream = panel / STREAMS;
    const char *b = s->b + col / TILE_COLS * panel + col % TILE_COLS * 4;
    const uintptr_t next_panel = (uintptr_t)b + panel;
    const fw_size c_row = s->c_row;
    char *c = s->c + row * c_row + col * REAL_BYTES;
    fw_size row_at = row;
    size_t group = 0;
    vec totals[FW_TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) {
        totals[r][v] = splat(0);
        if (v * VECTOR_BYTES % CACHE_LINE == 0)
            __builtin_prefetch(c + r * c_row + v * VECTOR_BYTES, 1);
    }

    for (fw_size left = 4 * groups; left > 0; left -= FW_INT8_BLOCK, row_at += s->a_step) {
        const fw_int8_block *a = s->a + row_at;
        const fw_size end = least(left, FW_INT8_BLOCK);
        ints sums[FW_TILE_ROWS][TILE_VECTORS];
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = a[r].excess + (ints){0};
        _Pragma("GCC unroll 2") for (fw_size p = 0; p < end; p += 4, group++) {
            const size_t at = group % STREAMS * stream + group / STREAMS * PANEL_ROW;
            if (rows == FW_TILE_ROWS) __builtin_prefetch((const void *)(*ahead += step), 0, 2);
            else UNROLL for (int byte = 0; byte < PANEL_ROW; byte += CACHE_LINE)
                __builtin_prefetch((const void *)(next_panel + at + byte), 0, 2);
            add_group(rows, vectors, 0, sums, a, b, p);
        }
        UNROLL for (int r = 0; r < rows; r++) {
            for (uint32_t spilled = a[r].spilled; SPILLS && spilled; spilled &= spilled - 1)
                add_group(1, vectors, 1, sums + r, a + r, b, 4 * __builtin_ctz(spilled));
            UNROLL for (int v = 0; v < vectors; v++)
                totals[r][v] += __builtin_convertvector(sums[r][v], vec) * a[r].scale;
        }
        b += end * TILE_COLS;
    }

    UNROLL for (int v = 0; v < vectors; v++, col += LANES) {
        const fw_size lanes = least(s->cols - col, LANES);
        if (lanes <= 0) break;
        const vec scales = load(s->scales + col, lanes);
        const vec bias = s->bias ? load(s->bias + col, lanes) : splat(0);
        UNROLL for (int r = 0; r < rows; r++)
            totals[r][v] = totals[r][v] * scales + s->offsets[row + r] + bias;
        UNROLL for (int r = 0; r < rows; r++)
            store((real *)(c + r * c_row) + v * LANES, lanes, totals[r][v]);
    }
}

/* Across a tile of full height. With 32 registers, that leaves room for the totals too. */
#define TALL_VECTORS 2

static void tall_tiles(const fw_int8_strip *s, fw_size rows) {
    const fw_size width = TALL_VECTORS * LANES;
    const fw_size tiles = rows / FW_TILE_ROWS * ((s->cols - 1) / width + 1);
    const fw_size step = least(s->ahead_bytes / (tiles * ((s->depth + 3) / 4)) + 1, CACHE_LINE);
    uintptr_t ahead = (uintptr_t)s->ahead;
    for (fw_size col = 0; col < s->cols; col += width)
        for (fw_size row = 0; row < rows; row += FW_TILE_ROWS)
            int8_tile(FW_TILE_ROWS, TALL_VECTORS, s, row, col, &ahead, step);
}

static void int8_strip(const fw_int8_strip *s) {
    const fw_size row = s->rows - s->rows % FW_TILE_ROWS;
    if (row) tall_tiles(s, row);
    for (fw_size col = 0; col < s->cols; col += TILE_COLS)
        switch (s->rows - row) {
        case 1: int8_tile(1, TILE_VECTORS, s, row, col, NULL, 0); break;
        case 2: int8_tile(2, TILE_VECTORS, s, row, col, NULL, 0); break;
        case 3: int8_tile(3, TILE_VECTORS, s, row, col, NULL, 0); break;
        case 4: int8_tile(4, TILE_VECTORS, s, row, col, NULL, 0); break;
        case 5: int8_tile(5, TILE_VECTORS, s, row, col, NULL, 0); break;
        }
}
