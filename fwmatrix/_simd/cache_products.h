/* The two products of a few queries with one head of a cache, which is read in place. For each line
 * that is read, one is prefetched. */

#define FEW_QUERIES 3 /* by four keys or vectors, the sums take 12 of 16 registers */

INLINE void fetch_along(fw_size i, fw_fetcher *f) {
    if (i * REAL_BYTES % CACHE_LINE) return;
    const size_t offset = f->line % STREAMS * f->gap + f->line / STREAMS * CACHE_LINE;
    __builtin_prefetch((const void *)(f->start + offset), 0, 2);
    f->line++;
}

/* Runs its body for each `few` of the band's rows, whose number is then a constant. */
#define EACH_FEW(band, ...)                                                                      \
    for (fw_size top = 0; top < (band).rows; top += FEW_QUERIES) {                               \
        const fw_size left = (band).rows - top;                                                  \
        if (left >= 3) { const fw_band few = rows_from(band, top, 3); __VA_ARGS__; }             \
        else if (left == 2) { const fw_band few = rows_from(band, top, 2); __VA_ARGS__; }        \
        else { const fw_band few = rows_from(band, top, 1); __VA_ARGS__; }                       \
    }

INLINE void score_group(fw_band queries, fw_band keys, fw_size first, fw_fetcher *f) {
    vec sums[FEW_QUERIES][GROUP] = {{{0}}};
    EACH_VECTOR(keys.n, UNROLL for (int j = 0; j < keys.rows; j++) {
        const vec key = load(input(keys, j) + i, lanes);
        TOGETHER(queries) sums[r][j] += load(input(queries, r) + i, lanes) * key;
        fetch_along(i, f);
    });
    TOGETHER(queries) {
        const vec folded = fold_rows(keys.rows, sums[r], plus);
        UNROLL for (int j = 0; j < keys.rows; j++)
            output(queries, r)[first + j] = folded[j * LANES / keys.rows];
    }
}

static void score_keys(const fw_band *queries, const fw_band *keys, fw_fetcher *ahead) {
    fw_fetcher f = *ahead;
    const fw_band all = *keys;
    EACH_FEW(*queries, EACH_GROUP(all, score_group(few, group, at, &f)))
    *ahead = f;
}

/* That many vectors of the output from `col` on, of which the last has `lanes`. */
INLINE void mix_vectors(const int vectors, fw_band weights, fw_band values, fw_size col,
                        fw_size lanes, fw_fetcher *f) {
    vec sums[FEW_QUERIES][4] = {{{0}}};
    for (fw_size j = 0; j < values.rows; j++) UNROLL for (int v = 0; v < vectors; v++) {
        const vec value = load(input(values, j) + col + v * LANES, lanes);
        fetch_along(vectors > 1 ? v * LANES : col, f);
        TOGETHER(weights) sums[r][v] += input(weights, r)[j] * value;
    }
    TOGETHER(weights) UNROLL for (int v = 0; v < vectors; v++)
        store(output(weights, r) + col + v * LANES, lanes, sums[r][v]);
}

static void mix_values(const fw_band *weights, const fw_band *values, fw_fetcher *ahead) {
    fw_fetcher f = *ahead;
    const fw_size n = values->n, wide = n - n % (4 * LANES);
    EACH_FEW(*weights, {
        for (fw_size i = 0; i < wide; i += 4 * LANES) mix_vectors(4, few, *values, i, LANES, &f);
        EACH_VECTOR_FROM(wide, n, mix_vectors(1, few, *values, i, lanes, &f));
    })
    *ahead = f;
}
