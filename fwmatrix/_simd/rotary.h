/* Rotary positions. In a head, element i and element i + half are a point in a plane. */

#define EVERY_OTHER(lane, first) (2 * (lane) + (first))

static void rotate(fw_size heads, fw_size half, const void *angles, int direction, const void *x,
                   void *out) {
    EACH_VECTOR(half, {
        const real *pairs = (const real *)angles + 2 * i;
        const vec low = load(pairs, least(2 * lanes, LANES));
        const vec high = 2 * lanes > LANES ? load(pairs + LANES, 2 * lanes - LANES) : low;
        const vec sine = (real)direction * SHUFFLE(low, high, EACH_LANE(EVERY_OTHER, 0));
        const vec cosine = SHUFFLE(low, high, EACH_LANE(EVERY_OTHER, 1));
        for (fw_size at = i; at < 2 * half * heads; at += 2 * half) {
            const vec across = load((const real *)x + at, lanes);
            const vec up = load((const real *)x + at + half, lanes);
            store((real *)out + at, lanes, across * cosine - up * sine);
            store((real *)out + at + half, lanes, across * sine + up * cosine);
        }
    });
}
