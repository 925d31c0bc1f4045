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
        block->starts[run] = -CENTRE * total;
    }
}

#define BLOCK_VECTORS (FW_INT8_BLOCK / LANES)

/* As integers, magnitudes keep their order, and NaN is above them all. */
INLINE vec larger_size(vec x, vec y) {
    union { vec whole; int32_t each[LANES]; } a = {x}, b = {y};
    _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++)
        a.each[lane] = a.each[lane] > b.each[lane] ? a.each[lane] : b.each[lane];
    return a.whole;
}

/* out = the first n of x factors, and then zeros, with its first numbers rotated. Returns their
 * largest size. */
INLINE float open_block(fw_size n, fw_size rotated, const float *x, const float *factors, vec *out) {
    vec top = splat(0);
    UNROLL for (int first = 0; first < FW_INT8_BLOCK; first += FW_ROTATED_RUN) {
        vec run[ROTATED_VECTORS];
        UNROLL for (int v = 0; v < ROTATED_VECTORS; v++) {
            const fw_size i = first + v * LANES, lanes = least(n - i, LANES);
            run[v] = lanes > 0 ? load(x + i, lanes) * load(factors + i, lanes) : splat(0);
        }
        if (first < rotated) rotate_run(run);
        UNROLL for (int v = 0; v < ROTATED_VECTORS; v++)
            top = larger_size(top, magnitude(out[first / LANES + v] = run[v]));
    }
    return fold_rows(1, &top, larger_size)[0];
}

/* Rounds x lift inverse, where `lift` is a constant. */
INLINE void round_values(const vec *x, const float lift, float inverse, fw_int8_block *out) {
    bits total = {0};
    uint32_t wide[FW_INT8_BLOCK]; /* a rounded value's low bytes are the integer */
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
        const bits rounded = (bits)(x[v] * lift * inverse + ROUNDER);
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
static __attribute__((noinline, cold)) void round_tiny(const vec *x, fw_int8_block *out) {
    const float lift = 0x1p64f;
    out->scale = out->scale / (127 * HEADROOM) + 0x1p-149f;
    round_values(x, lift, 1 / (out->scale * lift * HEADROOM), out);
}

/* The block's scale is the largest size when this starts. */
INLINE void round_block(const vec *x, fw_int8_block *out) {
    const float size = out->scale;
    if (size < 0x1p-100f && size > 0) {
        round_tiny(x, out);
        return;
    }
    out->scale = size / (127 * HEADROOM);
    round_values(x, 1, size > 0 ? 127 / size : 0, out);
}

/* In stages over a few blocks, so that one's work fills the time that another waits for its own. */
static void quantize(fw_size n, fw_size rotated, const float *x, const float *factors,
                     fw_int8_block *out, fw_size step, int for_int4) {
    enum { STAGED = 8 };
    vec opened[STAGED][BLOCK_VECTORS];
    for (fw_size p = 0; p < n; out += STAGED * step) {
        int count = 0;
        for (; count < STAGED && p < n; count++, p += FW_INT8_BLOCK)
            out[count * step].scale =
                p + FW_INT8_BLOCK <= n
                    ? open_block(FW_INT8_BLOCK, rotated - p, x + p, factors + p, opened[count])
                    : open_block(n - p, rotated - p, x + p, factors + p, opened[count]);
        for (int i = 0; i < count; i++) round_block(opened[i], out + i * step);
        for (int i = 0; i < count; i++) {
            if (for_int4) add_up_runs(out + i * step);
            else out[i * step].spilled = HAS_DOT ? 0 : spill(out + i * step);
        }
    }
}
