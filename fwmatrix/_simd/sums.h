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

INLINE void short_dots(fw_band g, const real *y, double *totals) {
    vec chains[FW_DOT_ROWS][4] = {{{0}}};
    EACH_VECTOR_CHAINED(g.n, TOGETHER(g)
        chains[r][chain] += load(input(g, r) + i, lanes) * load(y + i, lanes));
    TOGETHER(g) totals[r] = add_chains(chains[r]);
}

static double dot(fw_size n, const void *x_row, const void *y_row) {
    const real *x = x_row, *y = y_row;
    const fw_size half = first_half(n);
    if (n > SHORT_ROW) return dot(half, x, y) + dot(n - half, x + half, y + half);
    double total;
    short_dots((fw_band){1, n, x_row}, y, &total);
    return total;
}

static void dots(const fw_band *band, const void *y, double *totals) {
    const fw_band b = {FW_DOT_ROWS, band->n, band->x, band->x_row};
    if (band->rows < b.rows) {
        EACH_ROW(*band) totals[r] = dot(b.n, input(b, r), y);
    } else if (b.n <= SHORT_ROW) {
        short_dots(b, y, totals);
    } else {
        const fw_size half = first_half(b.n), bytes = half * REAL_BYTES;
        double rest[FW_DOT_ROWS];
        dots(&(fw_band){b.rows, half, b.x, b.x_row}, y, totals);
        dots(&(fw_band){b.rows, b.n - half, b.x + bytes, b.x_row}, (const char *)y + bytes, rest);
        EACH_ROW(b) totals[r] += rest[r];
    }
}

/* The largest of sign x. */
INLINE real extreme(fw_size n, const real *x, const real sign) {
    const vec first = splat(sign * x[0]);
    vec best[4] = {first, first, first, first};
    EACH_VECTOR_CHAINED(n, best[chain] = maximum(sign * load_or(x + i, lanes, x[0]), best[chain]));
    if (n >= 4 * LANES) best[0] = maximum(maximum(best[0], best[1]), maximum(best[2], best[3]));
    return fold_rows(1, best, maximum)[0];
}

static double largest(fw_size n, const void *x) { return extreme(n, x, 1); }
static double smallest(fw_size n, const void *x) { return -extreme(n, x, -1); }

/* Where value, or any NaN, first stands; the last place if nowhere. */
static fw_size find(fw_size n, const void *row, double value) {
    const real *x = row;
    fw_size i = 0;
    for (; i + LANES < n; i += LANES) {
        const vec v = load(x + i, LANES);
        if (add_lanes(choose((v == (real)value) | (v != v), splat(1), splat(0))) != 0) break;
    }
    while (i < n - 1 && x[i] != (real)value && x[i] == x[i]) i++;
    return i;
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
