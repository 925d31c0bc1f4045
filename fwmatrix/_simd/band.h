/* Walking a band. Its rows go in groups, side by side, and share the shuffles that sum across
 * their lanes. A row's bits are the same in a group as on its own. */

#define GROUP (LANES < 4 ? LANES : 4)
#define PIECE (32 * LANES) /* of a row, summed in lanes; the pieces are summed in doubles */

INLINE const real *input(fw_band b, fw_size r) { return (const real *)(b.x + r * b.x_row); }
INLINE real *output(fw_band b, fw_size r) { return (real *)(b.out + r * b.out_row); }

INLINE fw_band rows_from(fw_band band, fw_size first, const int rows) {
    return (fw_band){rows, band.n, (const char *)input(band, first), band.x_row,
                     (char *)output(band, first), band.out_row};
}

/* Runs its body for each `group` of the band, which starts at row `at`. Its number of rows is a
 * constant, so that a vector for each stays in a register. */
#define EACH_GROUP(band, ...)                                                                    \
    do {                                                                                         \
        fw_size at = 0;                                                                          \
        for (; at + GROUP <= (band).rows; at += GROUP) {                                         \
            const fw_band group = rows_from(band, at, GROUP);                                    \
            __VA_ARGS__;                                                                         \
        }                                                                                        \
        for (; at < (band).rows; at++) {                                                         \
            const fw_band group = rows_from(band, at, 1);                                        \
            __VA_ARGS__;                                                                         \
        }                                                                                        \
    } while (0)
#define EACH_ROW(band) for (fw_size r = 0; r < (band).rows; r++)
#define TOGETHER(group) UNROLL EACH_ROW(group)
#define EACH_PIECE(n)                                                                            \
    for (fw_size start = 0, end = least(PIECE, n); start < (n);                                  \
         start = end, end = least(end + PIECE, n))

/* Joins lanes that are `run` apart. While there are several vectors, two fold into one. */
#define FOLD(run)                                                                                \
    if (run < LANES) {                                                                           \
        const int left = rows * run / LANES, pairs = left ? left : 1;                            \
        UNROLL for (int r = 0; r < pairs; r++)                                                   \
            v[r] = join(SHUFFLE(v[r], v[r + left], EACH_LANE(EVEN_RUNS, run)),                   \
                        SHUFFLE(v[r], v[r + left], EACH_LANE(ODD_RUNS, run)));                   \
    }

/* Joins all the lanes of each v[r]; the result is in lane r LANES / rows. It spoils v. */
INLINE vec fold_rows(const int rows, vec *v, vec (*const join)(vec, vec)) {
    FOLD(8) FOLD(4) FOLD(2) FOLD(1)
    return v[0];
}

INLINE vec plus(vec a, vec b) { return a + b; }

/* totals[r] += the sum of v[r]'s lanes. */
INLINE void add_up(fw_band group, vec *v, double *totals) {
    const vec folded = fold_rows(group.rows, v, plus);
    TOGETHER(group) totals[r] += folded[r * LANES / group.rows];
}
