/* Rounds a row of float32 to bytes, for the integer tile. See fw_int8_block. */

/* Two products with bytes fit in 16 bits if the values' signs differ, or if |a + b| <= 128. In the
 * few groups where a pair passes that, half of each value moves to the rest. */
INLINE uint32_t spill(fw_int8_block *block) {
    enum { GROUPS = FW_INT8_BLOCK / 4 };
    uint32_t spilled = 0;
    for (int first = 0; first < GROUPS; first += LANES) {
        const unsigned_shorts pairs = (unsigned_shorts)load((real *)block->values + first, LANES);
        const shorts sums = ((shorts)(pairs << 8) >> 8) + ((shorts)pairs >> 8);
        const ints too_large = (ints)((unsigned_shorts)(sums + 128) > 256);
        bits flags;
        UNROLL for (int lane = 0; lane < LANES; lane++) flags[lane] = 1u << lane;
        flags &= (bits)(too_large != 0);
        uint32_t each[LANES], found = 0;
        memcpy(each, &flags, sizeof flags);
        _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++) found |= each[lane];
        spilled |= found << first;
    }
    for (uint32_t left = spilled; left; left &= left - 1)
        UNROLL for (int i = 0; i < 4; i++) {
            const int p = 4 * __builtin_ctz(left) + i;
            block->rest[p] = block->values[p] >> 1;
            block->values[p] -= block->rest[p];
        }
    return spilled;
}

INLINE void add_up_runs(fw_int8_block *block) {
    for (int run = 0; run < FW_INT8_BLOCK / FW_INT4_RUN; run++) {
        int16_t total = 0;
        for (int i = 0; i < FW_INT4_RUN; i++) total += block->values[run * FW_INT4_RUN + i];
        block->runs[run] = total;
    }
}

#define BLOCK_VECTORS (FW_INT8_BLOCK / LANES)

/* Vector v of a block of n numbers, with zeros past its end. */
INLINE vec weighted(fw_size n, const float *x, const float *factors, int v) {
    const fw_size i = v * LANES, lanes = least(n - i, LANES);
    return lanes > 0 ? load(x + i, lanes) * load(factors + i, lanes) : splat(0);
}

/* As integers, magnitudes keep their order, and NaN is above them all. */
INLINE vec larger_size(vec x, vec y) {
    union { vec whole; int32_t each[LANES]; } a = {x}, b = {y};
    _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++)
        a.each[lane] = a.each[lane] > b.each[lane] ? a.each[lane] : b.each[lane];
    return a.whole;
}

INLINE void measure_block(fw_size n, const float *x, const float *factors, fw_int8_block *out) {
    vec top = splat(0);
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++)
        top = larger_size(top, magnitude(weighted(n, x, factors, v)));
    out->scale = fold_rows(1, &top, larger_size)[0];
}

/* Rounds x factors lift inverse, where `lift` is a constant. */
INLINE void round_values(fw_size n, const float *x, const float *factors, const float lift,
                         float inverse, fw_int8_block *out) {
    bits total = {0};
    uint32_t wide[FW_INT8_BLOCK]; /* a rounded value's low bytes are the integer */
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
        const bits rounded = (bits)(weighted(n, x, factors, v) * lift * inverse + ROUNDER);
        memcpy(wide + v * LANES, &rounded, sizeof rounded);
        total += rounded;
    }
    for (int i = 0; i < FW_INT8_BLOCK; i++) out->values[i] = (int8_t)wide[i];
    total -= BLOCK_VECTORS * (bits)splat(ROUNDER);
    const vec sums = __builtin_convertvector((ints)total, vec);
    out->excess = isfinite(out->scale) ? -WEIGHT_OFFSET * (int32_t)add_lanes(sums) : 0;
}

/* A block's scale is its step over this, and the tile multiplies by it last. A weight's integer is
 * below it, so the tile's totals overflow no sooner than a product of floats would. */
#define HEADROOM 0x1p15f

/* 1 / step would overflow, so both sides are lifted. A subnormal scale has few digits: it is
 * rounded up, and the step follows it. */
static __attribute__((noinline, cold)) void round_tiny(fw_size n, const float *x,
                                                       const float *factors, fw_int8_block *out) {
    const float lift = 0x1p64f;
    out->scale = out->scale / (127 * HEADROOM) + 0x1p-149f;
    round_values(n, x, factors, lift, 1 / (out->scale * lift * HEADROOM), out);
}

/* The block's scale is the largest size when this starts. */
INLINE void round_block(fw_size n, const float *x, const float *factors, fw_int8_block *out) {
    const float size = out->scale;
    if (size < 0x1p-100f && size > 0) {
        round_tiny(n, x, factors, out);
        return;
    }
    out->scale = size / (127 * HEADROOM);
    round_values(n, x, factors, 1, size > 0 ? 127 / size : 0, out);
}

#define EACH_BLOCK(stage)                                                                        \
    for (fw_size p = 0, at = 0; p < n; p += FW_INT8_BLOCK, at += step) {                         \
        if (p + FW_INT8_BLOCK <= n) stage(FW_INT8_BLOCK, x + p, factors + p, out + at);          \
        else stage(n - p, x + p, factors + p, out + at);                                         \
    }

/* In stages, so that one block's work fills the time that another waits for its own. */
static void quantize(fw_size n, const float *x, const float *factors, fw_int8_block *out,
                     fw_size step, int for_int4) {
    EACH_BLOCK(measure_block)
    EACH_BLOCK(round_block)
    for (fw_size p = 0, at = 0; p < n; p += FW_INT8_BLOCK, at += step) {
        if (for_int4) add_up_runs(out + at);
        else out[at].spilled = HAS_DOT ? 0 : spill(out + at);
    }
}
