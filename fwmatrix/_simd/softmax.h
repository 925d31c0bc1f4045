/* Softmax and cross-entropy of one row. */

/* out = e^(scale (x - top)); returns their sum. */
INLINE real exponentiate_short(fw_size n, const real *x, real top, real scale, real *out) {
    vec total = {0};
    EACH_VECTOR(n, {
        const vec e = decay((load_or(x + i, lanes, -INFINITY) - top) * scale);
        store(out + i, lanes, e);
        total += e;
    });
    return add_lanes(total);
}

static double exponentiate(fw_size n, const real *x, real top, real scale, real *out) {
    if (n <= SHORT_ROW / 4) return exponentiate_short(n, x, top, scale, out);
    const fw_size half = first_half(n);
    return exponentiate(half, x, top, scale, out) +
           exponentiate(n - half, x + half, top, scale, out + half);
}

static void softmax(fw_size n, const void *x, double scale, void *out_row) {
    real *out = out_row;
    const real top = extreme(n, x, 1); /* attention's rows are so short that calls would tell */
    const real share = 1 / (n > SHORT_ROW / 4 ? (real)exponentiate(n, x, top, scale, out)
                                              : exponentiate_short(n, x, top, scale, out));
    EACH_VECTOR(n, store(out + i, lanes, load(out + i, lanes) * share));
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
    const real top = largest(n, x);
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
