/* Softmax and cross-entropy. */

/* Runs its body over the vectors from `start` to `end`. Row r sees its first seen + r places, and
 * VISIBLE(r, v, fill) is v with fill in any others. */
#define EACH_SEEN(group, seen, start, end, ...)                                                  \
    do {                                                                                         \
        fw_size i = (start);                                                                     \
        for (; i + LANES <= least(seen, end); i += LANES) {                                      \
            const fw_size lanes = LANES, all_see = 1;                                            \
            __VA_ARGS__;                                                                         \
        }                                                                                        \
        for (; i < (end); i += LANES) {                                                          \
            const fw_size lanes = least((group).n - i, LANES), all_see = 0;                      \
            __VA_ARGS__;                                                                         \
        }                                                                                        \
    } while (0)
#define VISIBLE(r, v, fill)                                                                      \
    (all_see ? (v) : blend(first_lanes(least(seen + r - i, lanes)), v, splat(fill)))

/* The places that any row of the group sees. */
INLINE fw_size reach(fw_band group, fw_size seen) { return least(seen + group.rows - 1, group.n); }

/* A NaN may be missed, but makes the whole row NaN through the sum. */
INLINE void find_tops(fw_band g, fw_size seen, real *tops) {
    vec best[GROUP];
    TOGETHER(g) best[r] = splat(-INFINITY);
    EACH_SEEN(g, seen, 0, reach(g, seen), TOGETHER(g)
        best[r] = larger(VISIBLE(r, load(input(g, r) + i, lanes), -INFINITY), best[r]));
    const vec folded = fold_rows(g.rows, best, larger);
    TOGETHER(g) tops[r] = folded[r * LANES / g.rows];
}

/* out = e^(scale (x - top)), and totals are their sums. */
INLINE void exponentiate(fw_band g, fw_size seen, const real *tops, real scale, double *totals) {
    TOGETHER(g) totals[r] = 0;
    EACH_PIECE(reach(g, seen)) {
        vec sums[GROUP] = {{0}}, e[GROUP];
        EACH_SEEN(g, seen, start, end, {
            TOGETHER(g) e[r] = decay((load(input(g, r) + i, lanes) - tops[r]) * scale);
            TOGETHER(g) store(output(g, r) + i, lanes, e[r]);
            TOGETHER(g) sums[r] += VISIBLE(r, e[r], 0);
        });
        add_up(g, sums, totals);
    }
}

INLINE void normalise(fw_band g, fw_size seen, const double *totals) {
    const fw_size end = reach(g, seen), done = (end + LANES - 1) / LANES * LANES;
    real shares[GROUP];
    TOGETHER(g) shares[r] = 1 / (real)totals[r];
    EACH_SEEN(g, seen, 0, end, TOGETHER(g)
        store(output(g, r) + i, lanes, VISIBLE(r, load(output(g, r) + i, lanes) * shares[r], 0)));
    EACH_VECTOR_FROM(done, g.n, TOGETHER(g) store(output(g, r) + i, lanes, splat(0)));
}

INTERLEAVED static void softmax(const fw_band *band, fw_size seen, double scale) {
    const fw_band b = *band;
    real tops[FW_BAND_ROWS];
    double totals[FW_BAND_ROWS];
    EACH_GROUP(b, find_tops(group, seen + at, tops + at));
    EACH_GROUP(b, exponentiate(group, seen + at, tops + at, scale, totals + at));
    EACH_GROUP(b, normalise(group, seen + at, totals + at));
}

/* With p the band's x: d_x = scale p (d_out - p . d_out) */
static void softmax_grad(const fw_band *band, const char *d_outs, fw_size d_out_row, double scale) {
    const fw_band b = *band, d = {b.rows, b.n, d_outs, d_out_row};
    double means[FW_BAND_ROWS] = {0};
    EACH_GROUP(b, EACH_PIECE(b.n) {
        vec sums[GROUP] = {{0}};
        EACH_VECTOR_FROM(start, end, TOGETHER(group)
            sums[r] += load(input(d, at + r) + i, lanes) * load(input(group, r) + i, lanes));
        add_up(group, sums, means + at);
    });
    EACH_GROUP(b, EACH_VECTOR(b.n, TOGETHER(group) {
        const vec excess = load(input(d, at + r) + i, lanes) - (real)means[at + r];
        store(output(group, r) + i, lanes, load(input(group, r) + i, lanes) * excess * (real)scale);
    }));
}

/* Both losses are -sum t log p, where t is smoothing / n, plus 1 - smoothing at the target. */

/* d_x = p - t */
static double loss_of_logits(fw_size n, const void *logits, fw_size target, double smoothing,
                             double weight, void *d_row) {
    const real *x = logits;
    real *d_x = d_row;
    fw_band row = {1, n, logits, 0, d_row, 0};
    real top;
    double total;
    find_tops(row, n, &top);
    double loss = smoothing < 1 ? (1 - smoothing) * ((double)top - x[target]) : 0;
    if (smoothing > 0) { /* d_row may be the logits, so they are not read again */
        EACH_VECTOR(n, store(d_x + i, lanes, load(x + i, lanes) - top));
        loss -= smoothing * sum(n, d_x) / n;
        row.x = d_row, top = 0;
    }
    exponentiate(row, n, &top, 1, &total);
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
