/* A few queries against one span of keys. See fw_span.
 *
 * A query's bits do not depend on the others. Each product sums in order, along the features or the
 * keys. A key's lane in the softmax is set by its place in the span. A hidden key adds exact zeros.
 */

#define LINE_VECTORS (CACHE_LINE / VECTOR_BYTES)
#define MOST_SUMS (FW_TILE_ROWS * TILE_VECTORS)
#define WIDEST_TILE 8 /* vectors; one row needs this many sums to keep the multipliers busy */

/* c[r] = a[r] b, for some whole vectors of columns. The rows of b are cut into cache lines. */
typedef struct {
    const real *a[FW_SPAN_QUERIES];
    fw_size depth, vectors;
    const char *b;
    fw_size b_depth, b_line;
    real *c;
    fw_size c_row; /* in numbers */
    fw_region ahead;
} span_product;

INLINE vec vector_of(const char *b, fw_size b_line, size_t v) {
    return load((const real *)(b + v / LINE_VECTORS * b_line) + v % LINE_VECTORS * LANES, LANES);
}

/* One step of depth. The shorter side stays in registers beside the sums. */
INLINE void add_terms(const int rows, const int vectors, const real *const *a, fw_size p,
                      const char *b, fw_size b_line, vec sums[][WIDEST_TILE]) {
    vec held[WIDEST_TILE];
    if (rows < vectors) {
        UNROLL for (int r = 0; r < rows; r++) held[r] = splat(a[r][p]);
        UNROLL for (int v = 0; v < vectors; v++) {
            vec across = vector_of(b, b_line, v);
            KEEP_IN_REGISTER(across);
            UNROLL for (int r = 0; r < rows; r++) sums[r][v] = fused(held[r], across, sums[r][v]);
        }
        return;
    }
    UNROLL for (int v = 0; v < vectors; v++) held[v] = vector_of(b, b_line, v);
    UNROLL for (int r = 0; r < rows; r++) {
        const vec down = splat(a[r][p]);
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = fused(down, held[v], sums[r][v]);
    }
}

/* Tiles of one shape from vector `at` on, while they fit. Returns where they stop. The first rows
 * prefetch as they go. */
INLINE size_t span_tiles(const int rows, const int vectors, const span_product *s, fw_size top,
                         size_t at) {
    const fw_size depth = s->depth, b_depth = s->b_depth, b_line = s->b_line, c_row = s->c_row;
    const size_t gap = top ? 0 : s->ahead.bytes / STREAMS, all = s->vectors;
    if (at + vectors > all) return at;
    const size_t step = gap ? (gap * vectors - 1) / (depth * all) + 1 : 0;
    const real *a[FW_TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) a[r] = s->a[top + r];
    for (; at + vectors <= all; at += vectors) {
        const char *b = s->b + at / LINE_VECTORS * b_line + at % LINE_VECTORS * VECTOR_BYTES;
        uintptr_t ahead = s->ahead.start + at / vectors * depth * step;
        vec sums[FW_TILE_ROWS][WIDEST_TILE];
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
        if (gap)
            for (fw_size p = 0; p < depth; p++, b += b_depth, ahead += step) {
                UNROLL for (int i = 0; i < STREAMS; i++)
                    __builtin_prefetch((const void *)(ahead + i * gap), 0, 2);
                add_terms(rows, vectors, a, p, b, b_line, sums);
            }
        else
            _Pragma("GCC unroll 2") for (fw_size p = 0; p < depth; p++, b += b_depth)
                add_terms(rows, vectors, a, p, b, b_line, sums);
        real *c = s->c + top * c_row + at * LANES;
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++)
                store(c + r * c_row + v * LANES, LANES, sums[r][v]);
    }
    return at;
}

#define DEFINE_SPAN_STRIP(rows, unused)                                                          \
    static void span_strip_##rows(const span_product *s, fw_size top) {                          \
        size_t at = 0;                                                                           \
        if (rows * WIDEST_TILE <= MOST_SUMS) at = span_tiles(rows, WIDEST_TILE, s, top, at);     \
        if (rows * 4 <= MOST_SUMS) at = span_tiles(rows, 4, s, top, at);                         \
        span_tiles(rows, 1, s, top, span_tiles(rows, 2, s, top, at));                            \
    }
#define SPAN_STRIP_ENTRY(rows, unused) span_strip_##rows,

EACH_HEIGHT(DEFINE_SPAN_STRIP, 0)
static void (*const SPAN_STRIPS[])(const span_product *, fw_size) = {
    EACH_HEIGHT(SPAN_STRIP_ENTRY, 0)};

INLINE void multiply_span(const span_product *s, fw_size rows) {
    const fw_size upper = rows > FW_TILE_ROWS ? (rows + 1) / 2 : rows;
    SPAN_STRIPS[upper - 1](s, 0);
    if (upper < rows) SPAN_STRIPS[rows - upper - 1](s, upper);
}

INLINE fw_size vectors_for(size_t count) { return (count + LANES - 1) / LANES; }

static void score_span(const fw_span *s) {
    const fw_size line = (size_t)s->first * REAL_BYTES / CACHE_LINE;
    const fw_size first = line * LINE_VECTORS * LANES;
    span_product product;
    EACH_ROW(*s) product.a[r] = (const real *)s->queries[r].q;
    product.depth = s->key_size, product.vectors = vectors_for(s->stop - first);
    product.b_depth = CACHE_LINE, product.b_line = s->key_size * CACHE_LINE;
    product.b = s->keys + line * product.b_line;
    product.c = (real *)s->scores + first, product.c_row = FW_SPAN;
    product.ahead = s->while_scoring;
    multiply_span(&product, s->rows);
}

/* Of the n scores, those before `first` and from `stop` on become -infinity. */
INLINE void hide(real *x, fw_size n, fw_size first, fw_size stop) {
    const vec hidden = splat(-INFINITY);
    for (fw_size i = 0; i < first; i += LANES)
        store(x + i, LANES, blend(first_lanes(first - i), hidden, load(x + i, LANES)));
    for (fw_size i = stop & -LANES; i < n; i += LANES)
        store(x + i, LANES, blend(first_lanes(stop - i), load(x + i, LANES), hidden));
}

/* The top is never below the lowest finite number, so that a hidden key gets 0 and not NaN. */
INLINE void weigh_group(fw_band g, real scale, fw_share *shares) {
    vec best[GROUP], sums[GROUP], e[GROUP];
    real tops[GROUP];
    TOGETHER(g) best[r] = splat(-BY_DTYPE(FLT_MAX, DBL_MAX)), sums[r] = splat(0);
    for (fw_size i = 0; i < g.n; i += LANES)
        TOGETHER(g) best[r] = larger(load(input(g, r) + i, LANES), best[r]);
    const vec top = fold_rows(g.rows, best, larger);
    TOGETHER(g) tops[r] = top[r * LANES / g.rows];
    for (fw_size i = 0; i < g.n; i += LANES) {
        TOGETHER(g) e[r] = decay((load(input(g, r) + i, LANES) - tops[r]) * scale);
        TOGETHER(g) store(output(g, r) + i, LANES, e[r]);
        TOGETHER(g) sums[r] += e[r];
    }
    const vec total = fold_rows(g.rows, sums, plus);
    TOGETHER(g) shares[r] = (fw_share){tops[r], total[r * LANES / g.rows]};
}

INTERLEAVED static void weigh_span(fw_span *s) {
    const fw_size first = s->first & -LANES, n = vectors_for(s->stop - first) * LANES;
    char *x = s->scores + first * REAL_BYTES;
    const fw_band all = {s->rows, n, x, FW_SPAN * REAL_BYTES, x, FW_SPAN * REAL_BYTES};
    EACH_ROW(all) hide(output(all, r), n, s->queries[r].first - first, s->queries[r].stop - first);
    EACH_GROUP(all, weigh_group(group, s->scale, s->shares + at));
}

/* The mean of two means. There is one copy of it, so that every caller rounds alike. */
__attribute__((noinline)) static void join_span(fw_size n, const void *mean, const fw_share *share,
                                                double scale, void *out, fw_share *whole) {
    const double rise = share->top - whole->top;
    if (whole->total == 0) {
        if (share->top > -INFINITY) *whole = *share;
        if (share->total != 0) memcpy(out, mean, n * REAL_BYTES);
    } else if (share->total != 0) {
        const double fall = decay(splat(-fabs(rise) * scale))[0];
        const double before = whole->total * (rise > 0 ? fall : 1);
        const double added = share->total * (rise > 0 ? 1 : fall);
        *whole = (fw_share){rise > 0 ? share->top : whole->top, before + added};
        const vec kept = splat(before / whole->total), taken = splat(added / whole->total);
        EACH_VECTOR(n, store((real *)out + i, lanes,
                             fused(kept, load((real *)out + i, lanes),
                                   taken * load((const real *)mean + i, lanes))));
    }
}

static void mix_span(const fw_span *s) {
    const fw_size n = s->value_size;
    span_product product;
    EACH_ROW(*s) product.a[r] = (const real *)s->scores + r * FW_SPAN + s->first;
    product.depth = s->stop - s->first, product.vectors = vectors_for(n);
    product.b = s->values, product.b_depth = s->value_row, product.b_line = s->value_line;
    product.c = (real *)s->sums, product.c_row = product.vectors * LANES;
    product.ahead = s->while_mixing;
    multiply_span(&product, s->rows);
    EACH_ROW(*s) {
        const fw_query query = s->queries[r];
        if (query.first == query.stop) continue;
        const int is_first = query.share->total == 0;
        const real factor = 1 / (real)s->shares[r].total;
        real *sums = product.c + r * product.c_row, *mean = is_first ? (real *)query.out : sums;
        EACH_VECTOR(n, store(mean + i, lanes, load(sums + i, LANES) * factor));
        if (is_first) *query.share = s->shares[r];
        else join_span(n, mean, &s->shares[r], s->scale, query.out, query.share);
    }
}
