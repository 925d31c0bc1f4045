/* Rounds a row of float32 to bytes, for the int8 tile. See fw_int8_block. */

typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(VECTOR_BYTES)));

#ifdef VNNI /* its sums are all in 32 bits */
#define SPILLS 0
#else
#define SPILLS 1
#endif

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

INLINE vec weighted(const float *x, const float *factors, fw_size i, fw_size lanes) {
    return load(x + i, lanes) * load(factors + i, lanes);
}

INLINE float largest_size(fw_size n, const float *x, const float *factors) {
    ints top = {0}; /* as integers, magnitudes keep their order, and NaN is above them all */
    EACH_VECTOR(n, {
        const vec size = magnitude(weighted(x, factors, i, lanes));
        top = (ints)choose((ints)size > top, size, (vec)top);
    });
    union { int32_t order; float size; } largest = {0};
    int32_t each[LANES];
    memcpy(each, &top, sizeof top);
    _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++)
        largest.order = each[lane] > largest.order ? each[lane] : largest.order;
    return largest.size;
}

/* The block's scale is the largest size when this starts. */
INLINE void round_block(fw_size n, const float *x, const float *factors, fw_int8_block *out) {
    const float size = out->scale, inverse = size > 0x1p-100f ? 127 / size : 0;
    vec total = {0};
    uint32_t wide[FW_INT8_BLOCK]; /* a rounded value's low byte is the integer */
    if (n < FW_INT8_BLOCK) memset(wide, 0, sizeof wide);
    EACH_VECTOR(n, {
        const vec rounded = weighted(x, factors, i, lanes) * inverse + ROUNDER;
        memcpy(wide + i, &rounded, sizeof rounded);
        total += rounded - ROUNDER;
    });
    for (int i = 0; i < FW_INT8_BLOCK; i++) out->values[i] = (int8_t)wide[i];
    out->scale = size / 127;
    out->excess = isfinite(size) ? -128 * (int32_t)add_lanes(total) : 0;
}

INLINE fw_size block_size(fw_size left) { return left < FW_INT8_BLOCK ? left : FW_INT8_BLOCK; }

/* In stages, so that one block's work fills the time that another waits for its own. */
static void quantize(fw_size n, const float *x, const float *factors, fw_int8_block *out,
                     fw_size step) {
    for (fw_size p = 0, at = 0; p < n; p += FW_INT8_BLOCK, at += step)
        out[at].scale = largest_size(block_size(n - p), x + p, factors + p);
    for (fw_size p = 0, at = 0; p < n; p += FW_INT8_BLOCK, at += step)
        round_block(block_size(n - p), x + p, factors + p, out + at);
    for (fw_size p = 0, at = 0; p < n; p += FW_INT8_BLOCK, at += step)
        out[at].spilled = SPILLS ? spill(out + at) : 0;
}
