/* Layer normalisation of a band of rows. */

/* The standardised row is ((x - mean) - leftover) scale. The mean comes in two parts because one
 * rounded number is not accurate enough when it is far larger than the spread. */
typedef struct {
    const real *x;
    real mean, leftover, scale;
    real slope; /* 1 / sqrt(var + eps) */
} moments;

/* totals = sum(x - mean) and sum((x - mean)^2). */
INLINE void sum_deviations(fw_size n, const real *x, real mean, double totals[2]) {
    totals[0] = totals[1] = 0;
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

/* For each row, its moments, and var + eps or NaN if a sum was not finite. */
static void measure(const fw_band *band, double eps, moments *m, double *spreads) {
    const fw_band b = *band;
    const double share = 1.0 / b.n;
    double totals[FW_BAND_ROWS][2];
    EACH_ROW(b) m[r].mean = sum(b.n, input(b, r)) * share;
    EACH_ROW(b) sum_deviations(b.n, input(b, r), m[r].mean, totals[r]);
    EACH_ROW(b) {
        /* A true division, so that for a constant row the leftover cancels the deviations. */
        const double leftover = totals[r][0] / b.n;
        const double variance = (totals[r][1] - leftover * totals[r][0]) * share;
        spreads[r] = isfinite(variance) ? (variance < 0 ? 0 : variance) + eps : NAN;
        const real scale = 1 / sqrt(spreads[r]);
        m[r] = (moments){input(b, r), m[r].mean, leftover, scale, scale};
    }
}

/* A row whose squares overflow, or underflow with no eps to hide it, is scaled into spare by a
 * power of two, and measured there. */
static moments rescaled(fw_size n, const real *x, double eps, double spread, real *spare) {
    if (largest(n, x) == smallest(n, x)) /* 0 / sqrt(eps), and NaN for an infinite row */
        return (moments){x, x[0], 0, 0 * x[0] / sqrt(eps), 1 / sqrt(eps)};
    const real factor = isnan(spread) ? BY_DTYPE(0x1p-80f, 0x1p-540) : BY_DTYPE(0x1p90f, 0x1p600);
    EACH_VECTOR(n, store(spare + i, lanes, load(x + i, lanes) * factor));
    moments m;
    measure(&(fw_band){.rows = 1, .n = n, .x = (char *)spare}, eps * factor * factor, &m, &spread);
    m.slope *= factor;
    return m;
}

static void find_moments(const fw_band *b, double eps, moments *m) {
    double spreads[FW_BAND_ROWS];
    measure(b, eps, m, spreads);
    EACH_ROW(*b) if (!(spreads[r] >= BY_DTYPE(0x1p-100, 0x1p-900)))
        m[r] = rescaled(b->n, input(*b, r), eps, spreads[r], output(*b, r));
}

INLINE vec standardised(moments m, fw_size i, fw_size lanes) {
    return ((load_or(m.x + i, lanes, m.mean) - m.mean) - m.leftover) * m.scale;
}

static void layer_norm(const fw_band *band, const void *gamma, const void *beta, double eps) {
    const fw_band b = *band;
    moments found[FW_BAND_ROWS];
    find_moments(band, eps, found);
    EACH_ROW(b) {
        const moments m = found[r];
        EACH_VECTOR(b.n, store(output(b, r) + i, lanes,
                               standardised(m, i, lanes) * load((const real *)gamma + i, lanes) +
                                   load((const real *)beta + i, lanes)));
    }
}

/* With z the standardised row and g = d_out gamma: d_x = slope (g - mean(g) - z mean(g z)). */
static void layer_norm_grad(const fw_band *band, const char *d_outs, fw_size d_out_row,
                            const void *gamma_row, double eps, void *d_gamma_row,
                            void *d_beta_row) {
    const fw_band b = *band;
    const real *gamma = gamma_row;
    real *d_gamma = d_gamma_row, *d_beta = d_beta_row;
    real mean_g[FW_BAND_ROWS], mean_gz[FW_BAND_ROWS];
    const double share = 1.0 / b.n;
    moments found[FW_BAND_ROWS];
    find_moments(band, eps, found);
    EACH_ROW(b) {
        const real *d_out = (const real *)(d_outs + r * d_out_row);
        const moments m = found[r];
        double total_g = 0, total_gz = 0;
        for (fw_size first = 0; first < b.n; first += SHORT_ROW / 4) {
            const fw_size end = first + SHORT_ROW / 4 < b.n ? first + SHORT_ROW / 4 : b.n;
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
        mean_g[r] = total_g * share, mean_gz[r] = total_gz * share;
    }
    EACH_ROW(b) {
        const real *d_out = (const real *)(d_outs + r * d_out_row);
        const moments m = found[r];
        EACH_VECTOR(b.n, {
            const vec g = load(d_out + i, lanes) * load(gamma + i, lanes);
            const vec z = standardised(m, i, lanes);
            store(output(b, r) + i, lanes, (g - mean_g[r] - z * mean_gz[r]) * m.slope);
        });
    }
}
