/* Reductions. A long sum is cut in halves until the parts are short, so that its rounding error
 * grows with the logarithm of its length. */

#define SHORT_ROW (128 * LANES) /* 32 additions in each of the four chains */
#define FEW_ROWS 128            /* 16 additions of ROWS_TOGETHER each */
#define ROWS_TOGETHER 8         /* memory delivers more to several streams */

INLINE fw_size first_half(fw_size n) { return n / (2 * LANES) * LANES; }

static double sum(fw_size n, const void *row) {
    const real *x = row;
    if (n > SHORT_ROW) return sum(first_half(n), x) + sum(n - first_half(n), x + first_half(n));
    vec chains[4] = {{0}};
    EACH_VECTOR_CHAINED(n, chains[chain] += load(x + i, lanes));
    return add_chains(chains);
}

/* Each row of x has four sums, which the rows of y share out. Both counts are constants. */
INLINE void short_dots(fw_band x, fw_band y, double totals[][FW_DOT_COLS]) {
    const int each = FW_DOT_COLS / y.rows;
    vec sums[FW_DOT_ROWS][FW_DOT_COLS] = {{{0}}};
    EACH_VECTOR_CHAINED(x.n, UNROLL for (int j = 0; j < y.rows; j++) TOGETHER(x)
        sums[r][j * each + chain % each] +=
            load(input(x, r) + i, lanes) * load(input(y, j) + i, lanes));
    if (each == 1 && GROUP == FW_DOT_COLS) { /* they share the shuffles that add across lanes */
        TOGETHER(x) {
            const vec folded = fold_rows(GROUP, sums[r], plus);
            UNROLL for (int j = 0; j < y.rows; j++) totals[r][j] = folded[j * LANES / GROUP];
        }
        return;
    }
    TOGETHER(x) UNROLL for (int j = 0; j < y.rows; j++) {
        const vec *own = sums[r] + j * each;
        totals[r][j] = each == 4 ? add_chains(own) : add_lanes(each == 2 ? own[0] + own[1] : *own);
    }
}

INLINE fw_band columns_from(fw_band band, fw_size first, fw_size n) {
    return (fw_band){band.rows, n, band.x + first * REAL_BYTES, band.x_row};
}

static void dots(const fw_band *x, const fw_band *y, fw_dots totals) {
    if (x->n > SHORT_ROW) {
        const fw_size half = first_half(x->n), rest = x->n - half;
        const fw_band xs[] = {columns_from(*x, 0, half), columns_from(*x, half, rest)};
        const fw_band ys[] = {columns_from(*y, 0, half), columns_from(*y, half, rest)};
        fw_dots second;
        dots(xs, ys, totals);
        dots(xs + 1, ys + 1, second);
        EACH_ROW(*x) for (int j = 0; j < y->rows; j++) totals[r][j] += second[r][j];
        return;
    }
#define WITH(count)                                                                              \
    case count:                                                                                  \
        if (x->rows == FW_DOT_ROWS)                                                              \
            short_dots(rows_from(*x, 0, FW_DOT_ROWS), rows_from(*y, 0, count), totals);          \
        else                                                                                     \
            EACH_ROW(*x) short_dots(rows_from(*x, r, 1), rows_from(*y, 0, count), totals + r);   \
        break;
    switch (y->rows) { WITH(1) WITH(2) WITH(3) WITH(4) }
}

static double dot(fw_size n, const void *x, const void *y) {
    fw_dots total;
    dots(&(fw_band){1, n, x}, &(fw_band){1, n, y}, total);
    return total[0][0];
}

/* Numbers as float64, as many as fill a vector. */
#define WIDE_LANES (VECTOR_BYTES / 8)
typedef double wide __attribute__((vector_size(VECTOR_BYTES)));
INLINE wide load_wide(const real *x) {
    real __attribute__((vector_size(WIDE_LANES * REAL_BYTES))) given;
    memcpy(&given, x, sizeof given);
    return __builtin_convertvector(given, wide);
}

static double squares(fw_size n, const void *row) {
    const real *x = row;
    if (n > SHORT_ROW)
        return squares(first_half(n), x) + squares(n - first_half(n), x + first_half(n));
    wide chains[4] = {{0}};
    double total = 0, tail = 0;
    fw_size i = 0;
    for (; i + 4 * WIDE_LANES <= n; i += 4 * WIDE_LANES)
        UNROLL for (int chain = 0; chain < 4; chain++) {
            const wide v = load_wide(x + i + chain * WIDE_LANES);
            chains[chain] += v * v;
        }
    const wide folded = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    if (i) UNROLL for (int lane = 0; lane < WIDE_LANES; lane++) total += folded[lane];
    for (; i < n; i++) tail += (double)x[i] * x[i];
    return total + tail;
}

/* `join` loses NaN, so a sum watches for it. Infinities can make that NaN too, hence the search. */
INLINE real extreme(fw_size n, const real *x, vec (*const join)(vec, vec)) {
    const vec first = splat(x[0]);
    vec best[4] = {first, first, first, first}, sums[4] = {{0}};
    EACH_VECTOR_CHAINED(n, {
        const vec v = load_or(x + i, lanes, x[0]);
        best[chain] = join(best[chain], v), sums[chain] += v;
    });
    if (isnan(add_chains(sums)))
        for (fw_size i = 0; i < n; i++)
            if (isnan(x[i])) return x[i];
    best[0] = join(join(best[0], best[1]), join(best[2], best[3]));
    return fold_rows(1, best, join)[0];
}

static double largest(fw_size n, const void *x) { return extreme(n, x, larger); }
static double smallest(fw_size n, const void *x) { return extreme(n, x, smaller); }

/* Where value, or if it is NaN any NaN, first stands; the last place if nowhere. */
static fw_size find(fw_size n, const void *row, double value) {
    const real *x = row;
    fw_size start = 0;
    while (n > 4 && !isnan(value) && start < n) {
        const fw_size count = least(SHORT_ROW, n - start); /* so that places are exact as numbers */
        const fw_size whole = count & -LANES;
        const vec tail = load_or(x + start + whole, count - whole, NAN);
        vec places = (vec){EACH_LANE(LANE_NUMBER, 0)} + (real)whole;
        vec first = choose(tail == (real)value, places, splat(INFINITY));
        fw_size i = whole;
        while (i % (4 * LANES))
            first = choose(load(x + start + (i -= LANES), LANES) == (real)value, places -= LANES,
                           first);
        /* In four chains, or each step would wait for the last one's subtraction. */
        vec firsts[4] = {first, splat(INFINITY), splat(INFINITY), splat(INFINITY)};
        for (i -= 4 * LANES; i >= 0; i -= 4 * LANES) {
            places -= 4 * LANES;
            UNROLL for (int chain = 0; chain < 4; chain++) {
                const vec v = load(x + start + i + chain * LANES, LANES);
                firsts[chain] = choose(v == (real)value, places, firsts[chain]);
            }
        }
        first = smaller(smaller(firsts[0], firsts[1] + LANES),
                        smaller(firsts[2] + 2 * LANES, firsts[3] + 3 * LANES));
        const real found = fold_rows(1, &first, smaller)[0];
        if (found < count) return start + (fw_size)found;
        start += count;
    }
    while (start < n - 1 && x[start] != (real)value && !isnan(x[start])) start++;
    return least(start, n - 1);
}

/* out (+)= the weighted sum of `count` rows, count being a constant. */
INLINE void add_rows(const int count, fw_size n, fw_size first, const char *source, fw_size stride,
                     const fw_size *ids, const real *weights, real *out) {
    const real *rows[ROWS_TOGETHER];
    vec factors[ROWS_TOGETHER];
    UNROLL for (int j = 0; j < count; j++) {
        rows[j] = (const real *)(source + (ids ? ids[first + j] : first + j) * stride);
        factors[j] = splat(weights ? weights[first + j] : 1);
    }
    EACH_VECTOR(n, {
        vec total = factors[0] * load(rows[0] + i, lanes);
        UNROLL for (int j = 1; j < count; j++) total += factors[j] * load(rows[j] + i, lanes);
        store(out + i, lanes, first ? total + load(out + i, lanes) : total);
    });
}

static void combine(fw_size n, fw_size count, const char *source, fw_size stride,
                    const fw_size *ids, const void *weights, void *out);

/* Not inlined, so that short sums do not pay for its buffer. */
static __attribute__((noinline)) void combine_halves(fw_size n, fw_size count, const char *source,
                                                     fw_size stride, const fw_size *ids,
                                                     const real *weights, real *out) {
    const fw_size half = count / (2 * ROWS_TOGETHER) * ROWS_TOGETHER;
    real rest[FW_COMBINE_WIDTH];
    combine(n, half, source, stride, ids, weights, out);
    combine(n, count - half, ids ? source : source + half * stride, stride,
            ids ? ids + half : NULL, weights ? weights + half : NULL, rest);
    EACH_VECTOR(n, store(out + i, lanes, load(out + i, lanes) + load(rest + i, lanes)));
}

static void combine(fw_size n, fw_size count, const char *source, fw_size stride,
                    const fw_size *ids, const void *weights, void *out) {
    if (count > FEW_ROWS) {
        combine_halves(n, count, source, stride, ids, weights, out);
        return;
    }
    if (count == 0) memset(out, 0, n * REAL_BYTES);
    fw_size j = 0;
    for (; j + ROWS_TOGETHER <= count; j += ROWS_TOGETHER)
        add_rows(ROWS_TOGETHER, n, j, source, stride, ids, weights, out);
    for (; j + 4 <= count; j += 4) add_rows(4, n, j, source, stride, ids, weights, out);
    for (; j < count; j++) add_rows(1, n, j, source, stride, ids, weights, out);
}
