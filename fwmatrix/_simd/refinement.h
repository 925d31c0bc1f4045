/* What surrounds a factorisation, in float64: scaling, lengths, and iterative refinement. */

#define WIDEST_SCALE 0x1p200 /* products of several such numbers stay in range */
#define SETTLED 0x1p-30      /* a step of this share shows that the error left is under 2^-60 */

/* Of a power of two, by its bits. */
INLINE vec reciprocal_power(vec power) { return (vec)(2 * (bits)splat(1) - (bits)power); }

/* 2^-e for 2^e <= size < 2^(e + 1). A size out of range gives 1, and an infinite `highest`. */
INLINE vec unit_factor(vec size, vec *lowest, vec *highest) {
    const bits in_range = (bits)((size > 1 / WIDEST_SCALE) & (size < WIDEST_SCALE));
    const vec power = (vec)((bits)size & (bits)splat(INFINITY));
    *lowest = smaller(*lowest, power);
    *highest = larger(*highest, blend(in_range, power, splat(INFINITY)));
    return blend(in_range, reciprocal_power(power), splat(1));
}

/* x factor. `faint` gains the size of an x that this brings near to underflow. */
INLINE vec scaled_by(vec x, vec factor, vec *faint) {
    const vec scaled = x * factor;
    *faint += zero_where(magnitude(scaled) >= 0x1p-800, magnitude(x));
    return scaled;
}

/* sum += a b. The sum starts from an offset so large that it moves by whole units in its last
 * place, so what it took of the term is known exactly. What it missed is added up beside it. */
INLINE void add_exactly(vec a, vec b, vec *sum, vec *missed) {
    const vec next = *sum + a * b;
    *missed += product_less(a, b, next - *sum);
    *sum = next;
}

INLINE real largest_lane(vec v) { return fold_rows(1, &v, larger)[0]; }

static double equilibrate(const fw_band *band, double *row_factors, double *col_factors) {
    const fw_band b = *band;
    vec lowest = splat(INFINITY), highest = splat(0);
    EACH_VECTOR(b.n, store(col_factors + i, LANES, zero_where(first_lanes(lanes), splat(1))));
    EACH_ROW(b) {
        vec sizes = {0};
        EACH_VECTOR(b.n, sizes = larger(sizes, magnitude(load(input(b, r) + i, lanes))));
        const vec factor = unit_factor(splat(largest_lane(sizes)), &lowest, &highest);
        row_factors[r] = factor[0];
        EACH_VECTOR(b.n, store(col_factors + i, LANES,
                               larger(load(col_factors + i, LANES),
                                      magnitude(load(input(b, r) + i, lanes)) * factor)));
    }
    const double row_spread = highest[0] / lowest[0];
    lowest = highest = splat(1);
    for (fw_size i = 0; i < b.n; i += LANES)
        store(col_factors + i, LANES, unit_factor(load(col_factors + i, LANES), &lowest, &highest));
    return row_spread * largest_lane(highest) / -largest_lane(-lowest);
}

static int scale_in(const fw_band *band, const fw_size *order, const double *row_factors,
                    const double *col_factors) {
    const fw_band b = *band;
    vec faint = {0};
    EACH_ROW(b) {
        const real *row = input(b, order[r]), factor = row_factors[order[r]];
        EACH_VECTOR(b.n, {
            const vec both = col_factors ? factor * load(col_factors + i, LANES) : splat(factor);
            store(output(b, r) + i, LANES, scaled_by(load(row + i, lanes), both, &faint));
        });
        for (fw_size i = (b.n + LANES - 1) / LANES * LANES; i % (FW_PANEL_BYTES / 8); i += LANES)
            store(output(b, r) + i, LANES, splat(0));
    }
    return add_lanes(faint) == 0;
}

static int scale_out(const fw_band *band, const double *row_factors) {
    const fw_band b = *band;
    vec spoiled = {0};
    EACH_ROW(b) EACH_VECTOR(b.n, {
        const vec x = 0 - load(input(b, r) + i, LANES) * row_factors[r];
        spoiled += 0 * x;
        store(output(b, r) + i, lanes, x);
    });
    return add_lanes(spoiled) == 0;
}

static double longest_row(const fw_band *band) {
    const fw_band b = *band;
    real longest = 0, total = 0;
    EACH_ROW(b) {
        vec squares = {0};
        for (fw_size i = 0; i < b.n; i += LANES)
            squares += load(input(b, r) + i, LANES) * load(input(b, r) + i, LANES);
        const real length = add_lanes(squares);
        longest = length > longest ? length : longest;
        total += length;
    }
    return isnan(total) ? INFINITY : longest;
}

static int residual(const fw_strip *strip, double tolerance) {
    enum { ROWS = 4 };
    const fw_strip s = *strip;
    vec misfit = {0};
    EACH_VECTOR(s.cols, for (fw_size first = 0; first < s.rows; first += ROWS) {
        const char *a[ROWS];
        vec sizes[ROWS] = {{0}}, sums[ROWS], missed[ROWS] = {{0}};
        UNROLL for (int r = 0; r < ROWS; r++) a[r] = s.a + least(first + r, s.rows - 1) * s.a_row;
        for (fw_size p = 0; p < s.depth; p++) {
            const vec x = magnitude(load((const real *)(s.b + p * s.b_depth) + i, lanes));
            UNROLL for (int r = 0; r < ROWS; r++)
                sizes[r] += magnitude(splat(*(const real *)(a[r] + p * s.a_depth))) * x;
        }
        UNROLL for (int r = 0; r < ROWS; r++) sums[r] = 4 * sizes[r];
        for (fw_size p = 0; p < s.depth; p++) {
            const vec x = load((const real *)(s.b + p * s.b_depth) + i, lanes);
            UNROLL for (int r = 0; r < ROWS; r++)
                add_exactly(splat(*(const real *)(a[r] + p * s.a_depth)), x, sums + r, missed + r);
        }
        UNROLL for (int r = 0; r < ROWS; r++) {
            if (first + r == s.rows) break;
            const real *addend = (const real *)(s.addend + (first + r) * s.addend_row);
            const vec left = (load(addend + i, lanes) + (sums[r] - 4 * sizes[r])) + missed[r];
            const vec kept = zero_where(magnitude(left) <= tolerance * sizes[r], left);
            misfit += magnitude(kept);
            store((real *)(s.c + (first + r) * s.c_row) + i, lanes, kept);
        }
    });
    return add_lanes(misfit) == 0;
}

static int take_step(const fw_band *band, int is_first) {
    const fw_band b = *band;
    vec unsettled = {0};
    for (fw_size i = 0; i < b.n; i += LANES) {
        vec noise = {0};
        if (is_first) EACH_ROW(b) noise = larger(noise, magnitude(load(output(b, r) + i, LANES)));
        noise *= DBL_EPSILON / 1024;
        EACH_ROW(b) {
            const vec x = load(output(b, r) + i, LANES), step = load(input(b, r) + i, LANES);
            const vec better = x + step, size = magnitude(step);
            unsettled += zero_where(size <= SETTLED * magnitude(x), size);
            /* What the step all but cancelled, or raised from 0 by noise, is likely a true zero. */
            const bits cancelled = (bits)(magnitude(better) < size / 1024);
            store(output(b, r) + i, LANES,
                  zero_where(cancelled | (bits)((x == 0) & (size < noise)), better));
        }
    }
    return add_lanes(unsettled) == 0;
}
