/* Layer normalisation of a band of rows; and RMS normalisation, which is not `centred`. */

/* The standardised row is ((x - mean) - leftover) scale. The mean comes in two parts because one
 * rounded number is not accurate enough when it is far larger than the spread. */
typedef struct {
    const real *x;
    real mean, leftover, scale;
    real slope; /* 1 / sqrt(var + eps) */
} moments;

INLINE void sum_rows(fw_band g, double *totals) {
    EACH_PIECE(g.n) {
        vec sums[GROUP] = {{0}};
        EACH_VECTOR_FROM(start, end, TOGETHER(g) sums[r] += load(input(g, r) + i, lanes));
        add_up(g, sums, totals);
    }
}

/* Of x - mean, and of its square. */
INLINE void sum_deviations(fw_band g, const moments *m, double *plain, double *squared) {
    EACH_PIECE(g.n) {
        vec sums[GROUP] = {{0}}, squares[GROUP] = {{0}};
        EACH_VECTOR_FROM(start, end, TOGETHER(g) {
            const vec deviation = load_or(input(g, r) + i, lanes, m[r].mean) - m[r].mean;
            sums[r] += deviation;
            squares[r] += deviation * deviation;
        });
        add_up(g, sums, plain);
        add_up(g, squares, squared);
    }
}

/* For each row, its moments, and var + eps or NaN if a sum was not finite. */
static void measure(const fw_band *band, double eps, int centred, moments *m, double *spreads) {
    const fw_band b = *band;
    const double share = 1.0 / b.n;
    double totals[FW_BAND_ROWS] = {0}, plain[FW_BAND_ROWS] = {0}, squared[FW_BAND_ROWS] = {0};
    if (centred) EACH_GROUP(b, sum_rows(group, totals + at));
    EACH_ROW(b) m[r].mean = totals[r] * share;
    EACH_GROUP(b, sum_deviations(group, m + at, plain + at, squared + at));
    EACH_ROW(b) {
        /* A true division, so that for a constant row the leftover cancels the deviations. */
        const double leftover = centred ? plain[r] / b.n : 0;
        const double variance = (squared[r] - leftover * plain[r]) * share;
        spreads[r] = isfinite(variance) ? (variance < 0 ? 0 : variance) + eps : NAN;
        const real scale = 1 / sqrt(spreads[r]);
        m[r] = (moments){input(b, r), m[r].mean, leftover, scale, scale};
    }
}

/* A row whose squares overflow, or underflow with no eps to hide it, is scaled into spare by a
 * power of two, and measured there. */
static moments rescaled(fw_size n, const real *x, double eps, int centred, double spread,
                        real *spare) {
    if (centred && largest(n, x) == smallest(n, x)) /* 0 / sqrt(eps), and NaN for an infinite row */
        return (moments){x, x[0], 0, 0 * x[0] / sqrt(eps), 1 / sqrt(eps)};
    const real factor = isnan(spread) ? BY_DTYPE(0x1p-80f, 0x1p-540) : BY_DTYPE(0x1p90f, 0x1p600);
    EACH_VECTOR(n, store(spare + i, lanes, load(x + i, lanes) * factor));
    moments m;
    measure(&(fw_band){1, n, (char *)spare, 0, (char *)spare, 0}, eps * factor * factor, centred,
            &m, &spread);
    m.slope *= factor;
    return m;
}

static void find_moments(const fw_band *b, double eps, int centred, moments *m) {
    double spreads[FW_BAND_ROWS];
    measure(b, eps, centred, m, spreads);
    EACH_ROW(*b) if (!(spreads[r] >= BY_DTYPE(0x1p-100, 0x1p-900)))
        m[r] = rescaled(b->n, input(*b, r), eps, centred, spreads[r], output(*b, r));
}

INLINE vec standardised(moments m, fw_size i, fw_size lanes) {
    return ((load_or(m.x + i, lanes, m.mean) - m.mean) - m.leftover) * m.scale;
}

static void layer_norm(const fw_band *band, const void *gamma, const void *beta, double eps,
                       int centred) {
    const fw_band b = *band;
    moments found[FW_BAND_ROWS];
    find_moments(band, eps, centred, found);
    EACH_GROUP(b, EACH_VECTOR(b.n, {
        const vec gain = load((const real *)gamma + i, lanes);
        const vec shift = beta ? load((const real *)beta + i, lanes) : splat(0);
        TOGETHER(group) {
            const vec z = standardised(found[at + r], i, lanes);
            store(output(group, r) + i, lanes, z * gain + shift);
        }
    }));
}

/* With z the standardised row and g = d_out gamma: d_x = slope (g - mean(g) - z mean(g z)). */
static void layer_norm_grad(const fw_band *band, const char *d_outs, fw_size d_out_row,
                            const void *gamma_row, double eps, int centred, void *d_gamma_row,
                            void *d_beta_row) {
    const fw_band b = *band, d = {b.rows, b.n, d_outs, d_out_row};
    const real *gamma = gamma_row;
    real *d_gamma = d_gamma_row, *d_beta = d_beta_row;
    real mean_g[FW_BAND_ROWS], mean_gz[FW_BAND_ROWS];
    double total_g[FW_BAND_ROWS] = {0}, total_gz[FW_BAND_ROWS] = {0};
    const double share = 1.0 / b.n;
    moments found[FW_BAND_ROWS];
    find_moments(band, eps, centred, found);
    EACH_GROUP(b, EACH_PIECE(b.n) {
        vec gs[GROUP] = {{0}}, gzs[GROUP] = {{0}};
        EACH_VECTOR_FROM(start, end, {
            vec d_gain = load(d_gamma + i, lanes), d_shift = load(d_beta + i, lanes);
            TOGETHER(group) {
                const vec d_out = load(input(d, at + r) + i, lanes);
                const vec g = d_out * load(gamma + i, lanes);
                const vec z = standardised(found[at + r], i, lanes);
                gs[r] += g, gzs[r] += g * z;
                d_gain += d_out * z, d_shift += d_out;
            }
            store(d_gamma + i, lanes, d_gain);
            store(d_beta + i, lanes, d_shift);
        });
        add_up(group, gs, total_g + at);
        add_up(group, gzs, total_gz + at);
    });
    EACH_ROW(b) mean_g[r] = centred ? total_g[r] * share : 0, mean_gz[r] = total_gz[r] * share;
    EACH_GROUP(b, EACH_VECTOR(b.n, TOGETHER(group) {
        const vec g = load(input(d, at + r) + i, lanes) * load(gamma + i, lanes);
        const vec z = standardised(found[at + r], i, lanes);
        const vec centred = g - mean_g[at + r] - z * mean_gz[at + r];
        store(output(group, r) + i, lanes, centred * found[at + r].slope);
    }));
}
