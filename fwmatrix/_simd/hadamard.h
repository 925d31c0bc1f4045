/* Multiplies runs of FW_ROTATED_RUN numbers by Sylvester's Hadamard matrix, whose element (i, j) is
 * -1 if i & j has an odd number of bits, and otherwise 1. Doing so twice multiplies by the length. */

#define ROTATED_VECTORS (FW_ROTATED_RUN / LANES)

#define PARTNER(lane, gap) (((lane) ^ (gap)) % LANES)
#define SIGN_OF(lane, gap) ((lane) & (gap) ? -1 : 1)
/* Lanes that are `gap` apart become their sum and their difference. */
#define BUTTERFLY(x, gap)                                                                        \
    if (gap < LANES) x = x * (vec){EACH_LANE(SIGN_OF, gap)} + SHUFFLE(x, x, EACH_LANE(PARTNER, gap));

INLINE void rotate_run(vec *x) {
    UNROLL for (int v = 0; v < ROTATED_VECTORS; v++) {
        BUTTERFLY(x[v], 1) BUTTERFLY(x[v], 2) BUTTERFLY(x[v], 4) BUTTERFLY(x[v], 8)
    }
    UNROLL for (int gap = 1; gap < ROTATED_VECTORS; gap *= 2)
        UNROLL for (int v = 0; v < ROTATED_VECTORS; v++) if (!(v & gap)) {
            const vec first = x[v], second = x[v + gap];
            x[v] = first + second, x[v + gap] = first - second;
        }
}

static void hadamard(fw_size n, float *x) {
    for (; n > 0; n -= FW_ROTATED_RUN, x += FW_ROTATED_RUN) {
        vec run[ROTATED_VECTORS];
        UNROLL for (int v = 0; v < ROTATED_VECTORS; v++) run[v] = load(x + v * LANES, LANES);
        rotate_run(run);
        UNROLL for (int v = 0; v < ROTATED_VECTORS; v++) store(x + v * LANES, LANES, run[v]);
    }
}
