/* Systems of up to FW_TINY_SIDE rows, one in each lane, so that no step waits on a branch or a
 * shuffle. It vouches only for the plainest: those that one step of refinement settles. */

typedef vec square[FW_TINY_SIDE][FW_TINY_SIDE];

/* One element of each lane's matrix. Spare lanes repeat the last. */
static __attribute__((noinline)) vec gather_lanes(const char *x, fw_size sheet, fw_size count) {
#define ELEMENT(lane, x) *(const real *)(x + least(lane, count - 1) * sheet)
    return (vec){EACH_LANE(ELEMENT, x)};
}

INLINE vec load_lanes(const char *x, fw_size sheet, fw_size count) {
    return sheet ? gather_lanes(x, sheet, count) : splat(*(const real *)x);
}

/* As `equilibrate`. Returns the spread. */
INLINE vec scale_lanes(const int n, square a, vec *row_factors, vec *col_factors) {
    vec lowest = splat(INFINITY), highest = splat(0);
    UNROLL for (int i = 0; i < n; i++) {
        vec size = {0};
        UNROLL for (int j = 0; j < n; j++) size = larger(size, magnitude(a[i][j]));
        row_factors[i] = unit_factor(size, &lowest, &highest);
    }
    const vec row_spread = highest * reciprocal_power(lowest);
    lowest = highest = splat(1);
    vec faint = {0};
    UNROLL for (int j = 0; j < n; j++) {
        vec size = {0};
        UNROLL for (int i = 0; i < n; i++) size = larger(size, magnitude(a[i][j]) * row_factors[i]);
        col_factors[j] = unit_factor(size, &lowest, &highest);
        UNROLL for (int i = 0; i < n; i++)
            a[i][j] = scaled_by(a[i][j], row_factors[i] * col_factors[j], &faint);
    }
    return choose(faint == 0, row_spread * highest * reciprocal_power(lowest), splat(INFINITY));
}

/* Gauss-Jordan with partial pivoting, on [a | identity]. Returns the determinant. */
INLINE vec invert_lanes(const int n, square a, square inverse) {
    vec rows[FW_TINY_SIDE][2 * FW_TINY_SIDE], determinant = splat(1);
    UNROLL for (int i = 0; i < n; i++)
        UNROLL for (int j = 0; j < n; j++) rows[i][j] = a[i][j], rows[i][n + j] = splat(i == j);
    UNROLL for (int k = 0; k < n; k++) {
        UNROLL for (int i = k + 1; i < n; i++) {
            const bits swaps = (bits)(magnitude(rows[i][k]) > magnitude(rows[k][k]));
            determinant = blend(swaps, -determinant, determinant);
            UNROLL for (int j = k; j < 2 * n; j++) {
                const vec upper = rows[k][j], lower = rows[i][j];
                rows[k][j] = blend(swaps, lower, upper), rows[i][j] = blend(swaps, upper, lower);
            }
        }
        determinant *= rows[k][k];
        const vec factor = 1 / rows[k][k];
        UNROLL for (int j = k + 1; j < 2 * n; j++) rows[k][j] *= factor;
        UNROLL for (int i = 0; i < n; i++) {
            if (i == k) continue;
            const vec multiplier = rows[i][k];
            UNROLL for (int j = k + 1; j < 2 * n; j++) rows[i][j] -= multiplier * rows[k][j];
        }
    }
    UNROLL for (int i = 0; i < n; i++)
        UNROLL for (int j = 0; j < n; j++) inverse[i][j] = rows[i][n + j];
    return determinant;
}

INLINE vec dot_lanes(const int n, const vec *row, const vec *x) {
    vec total = {0};
    UNROLL for (int j = 0; j < n; j++) total += row[j] * x[j];
    return total;
}

/* As `longest_row`, but NaN stays NaN. */
INLINE vec longest_lanes(const int n, square a) {
    vec longest = {0};
    UNROLL for (int i = 0; i < n; i++) longest = maximum(longest, dot_lanes(n, a[i], a[i]));
    return longest;
}

/* As `residual`: b - row x. */
INLINE vec residual_lanes(const int n, const vec *row, const vec *x, vec b) {
    vec offset = {0}, missed = {0};
    UNROLL for (int j = 0; j < n; j++) offset += 4 * magnitude(row[j] * x[j]);
    vec sum = offset;
    UNROLL for (int j = 0; j < n; j++) add_exactly(row[j], x[j], &sum, &missed);
    return (b - (sum - offset)) - missed;
}

INLINE void systems_of_side(const int n, const fw_systems s) {
    square a, inverse;
    vec row_factors[FW_TINY_SIDE], col_factors[FW_TINY_SIDE], doubt = {0};
    UNROLL for (int i = 0; i < n; i++)
        UNROLL for (int j = 0; j < n; j++)
            a[i][j] = load_lanes(s.a + i * s.a_row + j * REAL_BYTES, s.a_sheet, s.count);
    const vec spread = scale_lanes(n, a, row_factors, col_factors);
    vec determinant = invert_lanes(n, a, inverse);
    const vec bound = square_root(longest_lanes(n, a) * longest_lanes(n, inverse));

    /* A single system is the same in every lane, so its lanes take a right side each. */
    const int across = s.count == 1 && s.cols > 1;
    const fw_size b_lane = across ? REAL_BYTES : s.b_sheet;
    const fw_size x_lane = across ? REAL_BYTES : s.x_sheet;
    for (fw_size col = 0; col < s.cols; col += across ? LANES : 1) {
        const fw_size lanes = across ? least(LANES, s.cols - col) : s.count;
        vec b[FW_TINY_SIDE], x[FW_TINY_SIDE], left[FW_TINY_SIDE];
        UNROLL for (int i = 0; i < n; i++) {
            const char *given = s.b + i * s.b_row + col * REAL_BYTES;
            b[i] = scaled_by(load_lanes(given, b_lane, lanes), row_factors[i], &doubt);
        }
        UNROLL for (int i = 0; i < n; i++) x[i] = dot_lanes(n, inverse[i], b);
        UNROLL for (int i = 0; i < n; i++) left[i] = residual_lanes(n, a[i], x, b[i]);
        UNROLL for (int i = 0; i < n; i++) {
            const vec step = dot_lanes(n, inverse[i], left), size = magnitude(step);
            const vec found = (x[i] + step) * col_factors[i] + 0;
            doubt += zero_where(size <= SETTLED * magnitude(x[i]), size) + 0 * found;
            char *out = s.x + i * s.x_row + col * REAL_BYTES;
            *(real *)out = found[0];
            for (int lane = 1; lane < lanes; lane++) *(real *)(out += x_lane) = found[lane];
        }
    }
    if (across) UNROLL for (int lane = 1; lane < LANES; lane++) doubt[0] += doubt[lane];
    if (s.cols == 0) UNROLL for (int i = 0; i < n; i++) {
        determinant *= reciprocal_power(row_factors[i] * col_factors[i]);
        const vec size = magnitude(determinant);
        doubt += zero_where((size > 0x1p-600) & (size < 0x1p600), splat(1));
    }
    const vec vouched =
        choose((doubt == 0) & (spread > 0) & (spread < INFINITY), bound, splat(NAN));
    for (int lane = 0; lane < s.count; lane++)
        s.verdicts[lane] = (fw_verdict){vouched[lane], determinant[lane], 0, spread[lane]};
}

/* With its side a constant, each is straight-line code. */
static void tiny_systems(const fw_systems *s) {
#define SIDE(n) case n: systems_of_side(n, *s); break;
    switch (s->n) { SIDE(1) SIDE(2) SIDE(3) SIDE(4) SIDE(5) SIDE(6) }
}
