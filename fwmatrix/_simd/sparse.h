/* The product's inner loop for an a that is largely zeros. See fw_sparse_strip. */

INLINE vec joined(vec a, vec b) { return (vec)((bits)a | (bits)b); }
#define LANE_BIT(lane, x) ((word)1 << (lane))

INLINE void mark_rows(fw_band g, const fw_size n, uint64_t *masks) {
    enum { WORD_BITS = 8 * REAL_BYTES };
    TOGETHER(g) masks[r] = 0;
    UNROLL for (int first = 0; first < FW_SPARSE_DEPTH; first += WORD_BITS) {
        vec found[GROUP] = {{0}};
        UNROLL for (int i = 0; i < WORD_BITS; i += LANES) {
            const fw_size lanes = least(n - first - i, LANES);
            if (lanes <= 0) break;
            const bits places = (bits){EACH_LANE(LANE_BIT, 0)} << i;
            TOGETHER(g) found[r] = joined(
                found[r], (vec)(places & (bits)(load(input(g, r) + first + i, lanes) != 0)));
        }
        const bits folded = (bits)fold_rows(g.rows, found, joined);
        TOGETHER(g) masks[r] |= (uint64_t)folded[r * LANES / g.rows] << first;
    }
}

static void mark_nonzeros(const fw_band *band, uint64_t *masks) {
    const fw_band b = *band;
    if (b.n == FW_SPARSE_DEPTH) EACH_GROUP(b, mark_rows(group, FW_SPARSE_DEPTH, masks + at));
    else EACH_GROUP(b, mark_rows(group, b.n, masks + at));
}

/* `vectors` is a constant wherever this is inlined, so a row's sums stay in registers. */
INLINE void sparse_rows(const int vectors, const fw_sparse_strip *strip) {
    const fw_sparse_strip s = *strip;
    for (fw_size r = 0; r < s.rows; r++) {
        const real *a = (const real *)(s.a + r * s.a_row);
        real *kept = (real *)s.sums + r * vectors * LANES;
        vec sums[FW_SPARSE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++)
            sums[v] = s.resumes ? load(kept + v * LANES, LANES) : splat(0);
        UNROLL for (int byte = 0; byte < FW_SPARSE_DEPTH * REAL_BYTES; byte += CACHE_LINE) {
            __builtin_prefetch((const void *)((uintptr_t)a + s.a_row + byte));
            if (s.ahead) __builtin_prefetch((const void *)(s.ahead + r * s.ahead_row + byte), 0, 2);
        }
        UNROLL for (int byte = 0; byte < vectors * VECTOR_BYTES; byte += CACHE_LINE) {
            __builtin_prefetch((const void *)((uintptr_t)kept + vectors * VECTOR_BYTES + byte));
            if (s.c) __builtin_prefetch(s.c + r * s.c_row + byte, 1);
        }
        for (uint64_t left = s.masks[r]; left; left &= left - 1) {
            const size_t p = (unsigned)__builtin_ctzll(left);
            const real *b = (const real *)s.b + p * vectors * LANES;
            const vec down = splat(a[p]);
            __asm__("" : "+r"(b)); /* an address of two registers would slow Intel's multiplies */
            UNROLL for (int v = 0; v < vectors; v++) sums[v] += down * load(b + v * LANES, LANES);
        }
        if (!s.c) {
            UNROLL for (int v = 0; v < vectors; v++) store(kept + v * LANES, LANES, sums[v]);
            continue;
        }
        UNROLL for (int v = 0; v < vectors; v++) {
            const fw_size i = v * LANES, lanes = v < vectors - 1 ? LANES : s.cols - i;
            vec sum = sums[v] + 0; /* a sum that underflowed to -0 is +0, whatever was skipped */
            if (s.addend) sum += load((const real *)(s.addend + r * s.addend_row) + i, lanes);
            store((real *)(s.c + r * s.c_row) + i, lanes, sum);
        }
    }
}

static void sparse_strip(const fw_sparse_strip *s) {
#define WIDTH(vectors) case vectors: sparse_rows(vectors, s); break;
    switch ((s->cols + LANES - 1) / LANES) {
        WIDTH(1) WIDTH(2) WIDTH(3) WIDTH(4) WIDTH(5) WIDTH(6)
        WIDTH(7) WIDTH(8) WIDTH(9) WIDTH(10) WIDTH(11) WIDTH(12)
    }
}
