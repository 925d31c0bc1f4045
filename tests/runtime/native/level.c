/* One level of the C against plain loops and libm, for a processor that has no Python here.
 * Build it with -DSTUB='"fwmatrix/_simd/levels/baseline_float32.c"'. */
#include <assert.h>
#include <stdio.h>

#include STUB

enum { MOST = 150, ROWS = FW_TILE_ROWS };
#define EPS BY_DTYPE(FLT_EPSILON, DBL_EPSILON)
#define EACH(i, n) for (int i = 0; i < (n); i++)

static const fw_table *const ops = &TABLE;
static real a[ROWS][MOST], b[MOST][MOST], c[ROWS][MOST], packed[MOST * (MOST + TILE_COLS)];

/* Whole numbers, whose sums are exact. */
static int whole(int limit) {
    static uint32_t state;
    return (int)((state = state * 1664525 + 1013904223) >> 8) % (2 * limit + 1) - limit;
}

static void expect_product(int m, int k, int n) {
    EACH(i, m) EACH(j, n) {
        double total = 0;
        EACH(p, k) total += a[i][p] * b[p][j];
        assert(c[i][j] == total);
        c[i][j] = NAN;
    }
}

static void check_products(int m, int k, int n) {
    EACH(p, k) EACH(i, m) a[i][p] = p % FW_INT8_BLOCK ? whole(127) : 127;
    EACH(p, k) EACH(j, n) b[p][j] = whole(127);
    fw_strip s = {m, n, k, (char *)a, sizeof a[0], REAL_BYTES, NULL, (char *)b, sizeof b[0], 0,
                  0, 0, 0, (char *)c, sizeof c[0], NULL, 0, NULL};
    ops->tiny(&s);
    expect_product(m, k, n);
    ops->pack(k, n, TILE_COLS, (char *)b, sizeof b[0], REAL_BYTES, packed);
    s.b = (char *)packed, s.b_depth = TILE_COLS * REAL_BYTES, s.b_panel = k * s.b_depth;
    ops->strip(&s);
    expect_product(m, k, n);
#if REAL_BYTES == 4
    const int groups = (k + 3) / 4, lines = (k + 63) / 64 * FW_INT4_LINES;
    float ones[MOST], zeros[ROWS] = {0};
    fw_int8_block rows[2 * ROWS];
    uint8_t *bytes = memset(packed, 128, sizeof packed);
    EACH(i, MOST) ones[i] = 1;
    EACH(i, m) ops->quantize(k, 0, a[i], ones, rows + i, m, 0);
    EACH(p, k) EACH(j, n)
        bytes[((j / TILE_COLS * groups + p / 4) * TILE_COLS + j % TILE_COLS) * 4 + p % 4] += (int)b[p][j];
    fw_integer_strip integers = {m, n, k, groups, rows, m, (char *)bytes, ones, zeros, NULL, (char *)c, sizeof c[0]};
    ops->int8_strip(&integers);
    expect_product(m, k, n);

    uint16_t *halves = memset(packed, 0, sizeof packed); /* these whole numbers fit in bfloat16 */
    EACH(p, k) EACH(j, n) memcpy(halves + ((j / TILE_COLS * ((k + 1) / 2) + p / 2) * TILE_COLS + j % TILE_COLS) * 2 + p % 2, (char *)&b[p][j] + 2, 2);
    s.b_is_bfloat16 = 1, s.b_panel = (k + 1) / 2 * PANEL_ROW;
    if (m == 1) ops->packed_row(&s, 64);
    else ops->strip(&s);
    expect_product(m, k, n);

    memset(packed, 0, sizeof packed);
    EACH(i, m) ops->quantize(k, 0, a[i], ones, rows + i, m, 1);
    EACH(p, k) EACH(j, n) {
        uint8_t *pair = bytes + (j / TILE_COLS * lines + p / 64 * FW_INT4_LINES) * PANEL_ROW + j % TILE_COLS * 4;
        const int nibble = (whole(8) + 8) % 16, step = 1 + (p / 32 + j) % 3, zero = (p / 32 * 50 + j) % 256;
        pair[p / 8 % 8 * PANEL_ROW + p % 4] |= nibble << (p & 4);
        memcpy(pair + 8 * PANEL_ROW + p / 32 % 2 * 2, (uint8_t[]){step, zero}, 2);
        b[p][j] = step * (16 * nibble - zero);
    }
    integers.lines = lines;
    ops->int4_strip(&integers);
    expect_product(m, k, n);
#endif
}

static void check_sparse(int m, int k, int n) {
    uint64_t masks[ROWS];
    EACH(p, k) EACH(i, m) a[i][p] = whole(1);
    EACH(p, k) EACH(j, n) b[p][j] = whole(127);
    ops->mark_nonzeros(&(fw_band){m, k, (char *)a, sizeof a[0]}, masks);
    EACH(i, m) EACH(p, FW_SPARSE_DEPTH) assert((masks[i] >> p & 1) == (p < k && a[i][p] != 0));
    ops->pack(k, n, (n + LANES - 1) / LANES * LANES, (char *)b, sizeof b[0], REAL_BYTES, packed);
    ops->sparse_strip(&(fw_sparse_strip){m, n, (char *)a, sizeof a[0], masks, (char *)packed,
                                         (char *)packed, 0, (char *)c, sizeof c[0]});
    expect_product(m, k, n);
}

static void check_rows(int n) {
    const struct { fw_map_op op; long double (*twin)(long double); } maps[] = {
        {FW_EXP, expl}, {FW_LOG, logl}, {FW_TANH, tanhl}, {FW_ERF, erfl}, {FW_SQRT, sqrtl},
        {FW_SIN, sinl}, {FW_COS, cosl}, {FW_LOG1P, log1pl}, {FW_FLOOR, floorl}};
    real *x = a[0], *out = c[0], ones[MOST], zeros[MOST] = {0};
    long double mean = 0, variance = 0, total = 0;
    EACH(i, n) x[i] = (1001 + whole(1000)) / 300.0, ones[i] = 1;
    EACH(f, 9) {
        ops->map[maps[f].op](n, x, 0, x, 0, out);
        EACH(i, n) assert(fabsl(out[i] - maps[f].twin(x[i])) <= 2 * EPS * fabsl(maps[f].twin(x[i])));
    }
    ops->map[FW_POWER](n, x, 0, x, 0, out);
    EACH(i, n) assert(fabsl(out[i] / powl(x[i], x[i]) - 1) <= EPS);
    EACH(i, n) mean += (long double)x[i] / n, total += expl(x[i]);
    EACH(i, n) variance += (x[i] - mean) * (x[i] - mean) / n;
    const fw_band row = {1, n, (char *)x, 0, (char *)out, 0};
    ops->softmax(&row, n, 1);
    EACH(i, n) assert(fabsl(out[i] * total / expl(x[i]) - 1) <= (n + 12) * EPS);
    ops->layer_norm(&row, ones, zeros, 1, 1);
    EACH(i, n) assert(fabsl(out[i] - (x[i] - mean) / sqrtl(variance + 1)) <= (n + 12) * EPS);
    x[n / 2] = NAN;
    assert(isnan(ops->largest(n, x)) && ops->find(n, x, NAN) == n / 2);
}

/* The solution is whole numbers, which refinement must find exactly. */
static void check_tiny_system(int n) {
#if REAL_BYTES == 8
    real *x = c[0], *sides = c[1], *found = c[2];
    fw_verdict verdict;
    EACH(i, n) x[i] = 10 + whole(9), sides[i] = 0;
    EACH(i, n) EACH(j, n) sides[i] += (b[i][j] = whole(9) + 99 * ((i + 1) % n == j)) * x[j];
    ops->tiny_systems(&(fw_systems){1, n, 1, (char *)b, 0, sizeof b[0], (char *)sides, 0, 8,
                                    (char *)found, 0, 8, &verdict});
    assert(verdict.bound < 9 && memcmp(x, found, n * sizeof *x) == 0);
#endif
}

int main(void) {
    for (int n = 1; n <= MOST; n++) {
        check_rows(n);
        check_tiny_system(1 + n % FW_TINY_SIDE);
        check_products(1 + n % ROWS, 1 + n * 37 % MOST, n);
        check_sparse(1 + n % ROWS, 1 + n * 37 % FW_SPARSE_DEPTH,
                     1 + n % (FW_SPARSE_VECTORS * LANES));
    }
    puts(STUB " is right");
}
