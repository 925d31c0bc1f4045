/* Layer normalisation of one row. */

/* The standardised row is ((x - mean) - leftover) scale. The mean comes in two parts because one
 * rounded number is not accurate enough when it is far larger than the spread. */
typedef struct {
    const real *x;
    real mean, leftover, scale;
    real slope; /* 1 / sqrt(var + eps) */
} moments;

/* Adds sum(x - mean) and sum((x - mean)^2) to totals. */
INLINE void add_deviations(fw_size n, const real *x, real mean, double totals[2]) {
    for (; n > 0; n -= SHORT_ROW, x += SHORT_ROW) {
        vec plain[4] = {{0}}, squared[4] = {{0}};
        const fw_size count = n < SHORT_ROW ? n : SHORT_ROW;
        EACH_VECTOR_CHAINED(count, {
            const vec deviation = load_or(x + i, lanes, mean) - mean;
            plain[chain] += deviation;
            squared[chain] += deviation * deviation;
        });
        totals[0] += add_chains(plain);
        totals[1] += add_chains(squared);
    }
}

/* Returns var + eps, or NaN if a sum was not finite. */
INLINE double measure(fw_size n, const real *x, double eps, moments *m) {
    const double share = 1.0 / n;
    double totals[2] = {0, 0};
    const real mean = (n > SHORT_ROW ? sum(n, x) : short_sum(n, x)) * share;
    add_deviations(n, x, mean, totals);
    /* A true division, so that for a constant row the leftover cancels the deviations exactly. */
    const double leftover = totals[0] / n, variance = (totals[1] - leftover * totals[0]) * share;
    const double spread = isfinite(variance) ? (variance < 0 ? 0 : variance) + eps : NAN;
    const real scale = 1 / sqrt(spread);
    *m = (moments){x, mean, leftover, scale, scale};
    return spread;
}

/* A row whose squares overflow, or underflow with no eps to hide it, is scaled into spare by a
 * power of two, and measured there. */
static moments moments_of(fw_size n, const real *x, double eps, real *spare) {
    moments m;
    const double spread = measure(n, x, eps, &m);
    if (spread >= BY_DTYPE(0x1p-100, 0x1p-900)) return m;
    if (largest(n, x) == smallest(n, x)) /* 0 / sqrt(eps), and NaN for an infinite row */
        return (moments){x, x[0], 0, 0 * x[0] / sqrt(eps), 1 / sqrt(eps)};
    const real factor = isnan(spread) ? BY_DTYPE(0x1p-80f, 0x1p-540) : BY_DTYPE(0x1p90f, 0x1p600);
    EACH_VECTOR(n, store(spare + i, lanes, load(x + i, lanes) * factor));
    measure(n, spare, eps * factor * factor, &m);
    m.slope *= factor;
    return m;
}

INLINE vec standardised(moments m, fw_size i, fw_size lanes) {
    return ((load_or(m.x + i, lanes, m.mean) - m.mean) - m.leftover) * m.scale;
}

static void layer_norm(fw_size n, const void *x, const void *gamma, const void *beta, double eps,
                       void *out) {
    const moments m = moments_of(n, x, eps, out);
    EACH_VECTOR(n, store((real *)out + i, lanes,
                         standardised(m, i, lanes) * load((const real *)gamma + i, lanes) +
                             load((const real *)beta + i, lanes)));
}

/* With z the standardised row and g = d_out gamma: d_x = slope (g - mean(g) - z mean(g z)). */
static void layer_norm_grad(fw_size n, const void *d_out_row, const void *x, const void *gamma_row,
                            double eps, void *d_x, void *d_gamma_row, void *d_beta_row) {
    const real *d_out = d_out_row, *gamma = gamma_row;
    real *d_gamma = d_gamma_row, *d_beta = d_beta_row;
    const moments m = moments_of(n, x, eps, d_x);
    double total_g = 0, total_gz = 0;
    for (fw_size first = 0; first < n; first += SHORT_ROW / 4) {
        const fw_size end = first + SHORT_ROW / 4 < n ? first + SHORT_ROW / 4 : n;
        vec gs = {0}, gzs = {0};
        EACH_VECTOR_FROM(first, end, {
            const vec d = load(d_out + i, lanes), z = standardised(m, i, lanes);
            const vec g = d * load(gamma + i, lanes);
            gs += g;
            gzs += g * z;
            store(d_gamma + i, lanes, load(d_gamma + i, lanes) + d * z);
            store(d_beta + i, lanes, load(d_beta + i, lanes) + d);
        });
        total_g += add_lanes(gs);
        total_gz += add_lanes(gzs);
    }
    const real mean_g = total_g / n, mean_gz = total_gz / n;
    EACH_VECTOR(n, {
        const vec g = load(d_out + i, lanes) * load(gamma + i, lanes);
        store((real *)d_x + i, lanes, (g - mean_g - standardised(m, i, lanes) * mean_gz) * m.slope);
    });
}
