/* x^y = e^(y log x). The exponential magnifies an error in its argument, so both steps carry each
 * number in two parts. The result is then within an ULP, and exact where it can be: 3^3 is 27. */

typedef struct {
    vec high, low;
} pair;

/* a + b exactly, for |a| >= |b| or a = 0. */
INLINE pair exact_sum(vec a, vec b) {
    const vec high = a + b;
    return (pair){high, b - (high - a)};
}

/* a b; the high part is cut short, so that no compiler can fuse its product into a later sum. */
INLINE pair long_product(pair a, pair b) {
    const vec high = (vec)((bits)(a.high * b.high) & ~(word)1);
    return (pair){high, product_less(a.high, b.high, high) + (a.high * b.low + a.low * b.high)};
}

INLINE pair whole_of(vec x) { return (pair){x, splat(0)}; }

/* n ln 2 + 2 s + 2/3 s^3 + s^5 P(s^2), for a finite x > 0. */
INLINE pair long_logarithm(vec x) {
    const pair two_thirds = {splat((real)(2.0 / 3)),
                             splat(BY_DTYPE(-0x1.555556p-26f, 0x1.5555555555555p-55))};
    vec n;
    const vec f = log_reduced(x, &n);
    const pair below = exact_sum(splat(2), f);
    const vec inverse = 1 / below.high, rough = (vec)((bits)(f * inverse) & ~(word)1);
    const pair s = {rough, (product_less(rough, below.high, f) + rough * below.low) * -inverse};
    const pair square = long_product(s, s), cube = long_product(square, s);
    const pair third = long_product(cube, two_thirds);
    const vec z = square.high + square.low;
    const vec rest = (cube.high + cube.low) * z * polynomial(z, LONG_LOG_FIT);
    const pair first = exact_sum(n * LN2_HIGH, 2 * s.high);
    const pair second = exact_sum(first.high, third.high);
    const vec low = (first.low + second.low) + (2 * s.low + third.low);
    return exact_sum(second.high, low + n * LN2_LOW + rest);
}

/* 2^n (1 + r + r^2 / 2 + r^3 P(r)), for a result in the normal range. */
INLINE vec long_exponential(pair x) {
    const vec rounded = x.high * LOG2_E + BIASED_ROUNDER, n = rounded - BIASED_ROUNDER;
    const pair r = exact_sum(x.high - n * LN2_HIGH, x.low - n * LN2_LOW);
    const pair half = long_product(whole_of(r.high), whole_of(r.high * (real)0.5));
    const pair first = exact_sum(splat(1), r.high), second = exact_sum(first.high, half.high);
    const vec rest = half.high * r.high * polynomial(r.high, LONG_EXP_FIT);
    const vec low = (first.low + second.low) + (half.low + r.low * second.high) + rest;
    return (second.high + low) * power_of_two(rounded);
}

/* The special cases give NaN, which leaves them to the C library. */
INLINE vec power(vec x, vec y) {
    const vec size = magnitude(x), half = y * (real)0.5;
    const pair exponent = long_product(long_logarithm(size), whole_of(y));
    const bits is_zero = (bits)((x == 0) & (y > 0)), is_whole = (bits)(nearest_whole(y) == y);
    const bits is_odd = is_whole & (bits)(nearest_whole(half) != half);
    const bits in_range = (bits)((magnitude(exponent.high) < BY_DTYPE(87, 708)) &
                                 (size < (real)INFINITY));
    const bits is_usual = in_range & ((bits)(x > 0) | (is_whole & (bits)(x < 0)));
    const vec result = zero_where(is_zero, blend(is_usual, long_exponential(exponent), splat(NAN)));
    return (vec)((bits)result | (is_odd & (bits)x & SIGN_BIT));
}
