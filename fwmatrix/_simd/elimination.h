/* Gaussian elimination on a narrow panel, and substitution through a small triangle.
 * Multipliers are stored negated, and a substitution negates its result, so that every update
 * around them is a sum of products, which the tile computes. */

#define PANEL_VECTORS (FW_PANEL_BYTES / VECTOR_BYTES)

INLINE real *panel_row(fw_panel p, fw_size r) { return (real *)(p.a + r * p.a_row); }

/* The whole of both rows, and not only their parts in the panel. */
INLINE void swap_rows(fw_panel p, fw_size i, fw_size j) {
    real *first = panel_row(p, i) - p.first_col, *second = panel_row(p, j) - p.first_col;
    for (fw_size at = 0; at < p.a_row / REAL_BYTES; at += LANES) {
        const vec kept = load(first + at, LANES);
        store(first + at, LANES, load(second + at, LANES));
        store(second + at, LANES, kept);
    }
    const fw_size kept = p.order[i];
    p.order[i] = p.order[j], p.order[j] = kept;
}

/* The first row, from the diagonal down, with the largest element of column k. */
INLINE fw_size find_pivot(fw_panel p, fw_size k) {
    fw_size found = k;
    real best = 0;
    for (fw_size r = k; r < p.rows; r++) {
        const real size = BY_DTYPE(fabsf, fabs)(panel_row(p, r)[k]);
        if (size > best) best = size, found = r;
    }
    return found;
}

/* Each later row gains -a[r][k] / pivot times row k, which Cholesky `divides` by the pivot too. */
INLINE void clear_column(fw_panel p, fw_size k, real pivot, const int divides) {
    vec onward[PANEL_VECTORS];
    bits is_k[PANEL_VECTORS];
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
        const vec row = load(panel_row(p, k) + v * LANES, LANES);
        const bits done = first_lanes(k + 1 - v * LANES);
        onward[v] = zero_where(done, divides ? row / pivot : row);
        is_k[v] = done & ~first_lanes(k - v * LANES);
    }
    for (fw_size r = k + 1; r < p.rows; r++) {
        real *row = panel_row(p, r);
        const vec multiplier = splat(row[k] / -pivot);
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            const vec updated = load(row + v * LANES, LANES) + multiplier * onward[v];
            store(row + v * LANES, LANES, blend(is_k[v], multiplier, updated));
        }
    }
}

static fw_size lu_panel(const fw_panel *panel) {
    const fw_panel p = *panel;
    fw_size swaps = 0;
    for (fw_size k = 0; k < least(p.cols, p.rows - 1); k++) {
        const fw_size best = find_pivot(p, k);
        const real pivot = panel_row(p, best)[k];
        if (best != k) swap_rows(p, k, best), swaps++;
        if (pivot != 0) clear_column(p, k, pivot, 0);
    }
    return swaps;
}

static void cholesky_panel(const fw_panel *panel) {
    const fw_panel p = *panel;
    for (fw_size k = 0; k < p.cols; k++)
        for (fw_size j = k + 1; j < p.cols; j++) panel_row(p, k)[j] = panel_row(p, j)[k];
    for (fw_size k = 0; k < p.cols; k++) {
        const real root = BY_DTYPE(sqrtf, sqrt)(panel_row(p, k)[k]);
        clear_column(p, k, root, 1);
        panel_row(p, k)[k] = -root;
    }
}

static void substitute(const fw_band *band, const char *t, fw_size t_row, fw_size t_col,
                       int is_unit) {
    const fw_band b = *band;
    EACH_VECTOR(b.n, {
        vec found[FW_TRIANGLE_ROWS];
        UNROLL for (int r = 0; r < FW_TRIANGLE_ROWS; r++) {
            if (r == b.rows) break;
            const char *row = t + r * t_row;
            vec sum = load(input(b, r) + i, lanes);
            UNROLL for (int j = 0; j < r; j++) sum += *(const real *)(row + j * t_col) * found[j];
            found[r] = is_unit ? sum : sum / -*(const real *)(row + r * t_col);
            store(output(b, r) + i, lanes, found[r]);
        }
    });
}
