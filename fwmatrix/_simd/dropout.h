/* Dropout from a counter: an element's fate depends on the key and its index alone, so it is the
 * same for every dtype and instruction set, and the backward pass needs no stored mask. */

typedef uint32_t counters __attribute__((vector_size(LANES * 4)));

/* Two rounds of multiply and shift, with MurmurHash3's constants. */
INLINE counters scramble(counters h) {
    h = (h ^ (h >> 16)) * 0x85ebca6bu;
    h = (h ^ (h >> 13)) * 0xc2b2ae35u;
    return h ^ (h >> 16);
}

static void dropout(fw_size n, const void *x, uint64_t key, uint32_t threshold, double scale,
                    void *out) {
    counters first = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) first[lane] = (uint32_t)key + lane;
    EACH_VECTOR(n, {
        const counters hash = scramble(scramble(first + (uint32_t)i) ^ (uint32_t)(key >> 32));
        const bits dropped = __builtin_convertvector(hash < threshold, bits);
        store((real *)out + i, lanes,
              zero_where(dropped, load((const real *)x + i, lanes) * (real)scale));
    });
}
