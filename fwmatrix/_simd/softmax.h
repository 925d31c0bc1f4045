/* Softmax and cross-entropy. */

/* The largest of x. A NaN may be missed, but makes the whole row NaN through the sum. */
INLINE real top_of(fw_size n, const real *x) {
    vec best[4] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)};
    EACH_VECTOR_CHAINED(n, best[chain] = larger(load_or(x + i, lanes, -INFINITY), best[chain]));
    return fold_lanes(larger(larger(best[0], best[1]), larger(best[2], best[3])), narrow_larger);
}

static double exponentiate_halves(fw_size n, const real *x, real top, real scale, real *out);

/* out = e^(scale (x - top)); returns their sum. */
INLINE double exponentiate(fw_size n, const real *x, real top, real scale, real *out) {
    if (n > SHORT_ROW / 4) return exponentiate_halves(n, x, top, scale, out);
    vec total = {0};
    EACH_VECTOR(n, {
        const vec e = decay((load_or(x + i, lanes, -INFINITY) - top) * scale);
        store(out + i, lanes, e);
        total += e;
    });
    return add_lanes(total);
}

static double exponentiate_halves(fw_size n, const real *x, real top, real scale, real *out) {
    const fw_size half = first_half(n);
    return exponentiate(half, x, top, scale, out) +
           exponentiate(n - half, x + half, top, scale, out + half);
}

static void softmax(const fw_band *band, fw_size seen, double scale) {
    const fw_band b = *band;
    fw_size counts[FW_BAND_ROWS];
    real tops[FW_BAND_ROWS], shares[FW_BAND_ROWS];
    EACH_ROW(b) {
        counts[r] = seen + r < b.n ? seen + r : b.n;
        tops[r] = top_of(counts[r], input(b, r));
    }
    EACH_ROW(b)
        shares[r] = 1 / (real)exponentiate(counts[r], input(b, r), tops[r], scale, output(b, r));
    EACH_ROW(b) {
        real *out = output(b, r);
        EACH_VECTOR(counts[r], store(out + i, lanes, load(out + i, lanes) * shares[r]));
        if (counts[r] < b.n) memset(out + counts[r], 0, (b.n - counts[r]) * REAL_BYTES);
    }
}

/* d_x = scale p (d_out - p . d_out) */
static void softmax_grad(fw_size n, const void *d_out_row, const void *probs, double scale,
                         void *d_x) {
    const real *d_out = d_out_row, *p = probs;
    const real mean = dot(n, d_out, p);
    EACH_VECTOR(n, store((real *)d_x + i, lanes,
                         load(p + i, lanes) * (load(d_out + i, lanes) - mean) * (real)scale));
}

/* Both losses are -sum t log p, where t is smoothing / n, plus 1 - smoothing at the target. */

/* d_x = p - t */
static double loss_of_logits(fw_size n, const void *logits, fw_size target, double smoothing,
                             double weight, void *d_row) {
    const real *x = logits;
    real *d_x = d_row;
    const real top = top_of(n, x);
    double loss = smoothing < 1 ? (1 - smoothing) * ((double)top - x[target]) : 0;
    if (smoothing > 0) {
        EACH_VECTOR(n, store(d_x + i, lanes, top - load(x + i, lanes)));
        loss += smoothing * sum(n, d_x) / n;
    }
    const double total = exponentiate(n, x, top, 1, d_x);
    const real share = weight / total, even = weight * smoothing / n;
    const real at_target = weight * (d_x[target] / total - smoothing / n - (1 - smoothing));
    EACH_VECTOR(n, store(d_x + i, lanes, load(d_x + i, lanes) * share - even));
    d_x[target] = at_target;
    return loss + log(total);
}

/* d_x = -t / p. A probability that has underflowed counts as the smallest normal number.
 * The loss is NaN for a row that is not a distribution. */
static double loss_of_probs(fw_size n, const void *probs, fw_size target, double smoothing,
                            double weight, void *d_row) {
    const real *p = probs;
    real *d_x = d_row;
    /* Wide enough for probabilities typed to two or three decimals, as in 0.33, 0.33, 0.33. */
    if (!(fabs(sum(n, p) - 1) <= 0.015 && smallest(n, p) >= 0)) return NAN;
    const vec floor = splat(SMALLEST_NORMAL);
    const double chosen = fmax(p[target], SMALLEST_NORMAL);
    double loss = 0 - (1 - smoothing) * log(chosen);
    if (smoothing > 0) {
        EACH_VECTOR(n, store(d_x + i, lanes, logarithm(maximum(load(p + i, lanes), floor))));
        loss -= smoothing * sum(n, d_x) / n;
    }
    const real even = weight * smoothing / n;
    EACH_VECTOR(n, store(d_x + i, lanes, (0 - even) / maximum(load(p + i, lanes), floor)));
    d_x[target] = -weight * (1 - smoothing + smoothing / n) / chosen;
    return loss;
}
