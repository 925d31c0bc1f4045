/* exp, log, tanh, erf, sines, rounding and the activations, a vector at a time. */
#include "coefficients.h"

#define FRACTION_BITS BY_DTYPE(23, 52)
#define EXPONENT_BIAS BY_DTYPE(127, 1023)
/* Adding this rounds to an integer, and leaves that integer in the low bits. */
#define ROUNDER BY_DTYPE(0x1.8p23f, 0x1.8p52)
/* ln 2 in two parts; the first is short enough that its product with an exponent is exact. */
#define LN2_HIGH BY_DTYPE(0x1.62e4p-1f, 0x1.62e42feep-1)
#define LN2_LOW BY_DTYPE(1.42860682030941723e-6f, 1.90821492927058770e-10)
#define LOG2_E ((real)1.44269504088896340736)
#define SQRT_HALF ((real)0.70710678118654752440)
#define INVERSE_SQRT_2PI ((real)0.39894228040143267794)

#define polynomial(x, fit) horner(x, fit, sizeof fit / sizeof *fit)
INLINE vec horner(vec x, const real *fit, int terms) {
    vec sum = splat(fit[0]);
    _Pragma("GCC unroll 32") for (int term = 1; term < terms; term++) sum = sum * x + fit[term];
    return sum;
}

/* 2^n, given n + BIASED_ROUNDER. */
#define BIASED_ROUNDER (ROUNDER + EXPONENT_BIAS)
INLINE vec power_of_two(vec rounded) { return (vec)((bits)rounded << FRACTION_BITS); }

/* e^x / 2^n = e^r, where r = x - n ln 2 is at most ln 2 / 2 in size. */
INLINE vec exp_reduced(vec x, vec n) {
    const vec r = (x - n * LN2_HIGH) - n * LN2_LOW;
    return (r * r * polynomial(r, EXP_FIT) + r) + 1;
}

INLINE vec exponential(vec x) {
    const real limit = BY_DTYPE(110, 750); /* beyond it the result is 0 or infinity anyway */
    x = choose(magnitude(x) > limit, with_sign_of(splat(limit), x), x);
    const vec n = (x * LOG2_E + ROUNDER) - ROUNDER;
    /* 2^n in two factors, as it can be out of range where the result is not. */
    const vec half = n * (real)0.5 + BIASED_ROUNDER;
    const vec rest = n - (half - BIASED_ROUNDER) + BIASED_ROUNDER;
    return exp_reduced(x, n) * power_of_two(half) * power_of_two(rest);
}

/* e^x for x <= 0. A subnormal result, which would slow all that follows, becomes 0. */
INLINE vec decay(vec x) {
    const vec rounded = x * LOG2_E + BIASED_ROUNDER;
    const vec result = exp_reduced(x, rounded - BIASED_ROUNDER) * power_of_two(rounded);
    return zero_where(x < BY_DTYPE(-87.33f, -708.39), result);
}

/* The f for which x = 2^n (1 + f), with 1 + f in [sqrt 1/2, sqrt 2). */
INLINE vec log_reduced(vec x, vec *n) {
    const bits subnormal = (bits)(x < SMALLEST_NORMAL), lowest = (bits)splat(SQRT_HALF);
    const bits moved = (bits)blend(subnormal, x * (real)0x1p60, x) + ((bits)splat(1) - lowest);
    *n = (vec)((moved >> FRACTION_BITS) + (bits)splat(ROUNDER)) - ROUNDER -
         blend(subnormal, splat(EXPONENT_BIAS + 60), splat(EXPONENT_BIAS));
    return (vec)((moved & (((word)1 << FRACTION_BITS) - 1)) + lowest) - 1;
}

/* log(1 + f) = 2 atanh(s), where s = f / (2 + f). */
INLINE vec logarithm(vec x) {
    vec n;
    const vec f = log_reduced(x, &n);
    const vec s = f / (2 + f), z = s * s, half_square = (real)0.5 * f * f;
    const vec small_terms = s * (half_square + z * polynomial(z, LOG_FIT)) + n * LN2_LOW;
    const vec result = n * LN2_HIGH + (f - (half_square - small_terms));
    const vec special = choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
    return choose((x > 0) & (x < (real)INFINITY), result, special);
}

INLINE vec hyperbolic_tangent(vec x) {
    const vec size = magnitude(x), z = x * x, e = decay(-2 * size);
    const vec near_zero = size + size * z * polynomial(z, TANH_FIT);
    return with_sign_of(choose(size < (real)0.625, near_zero, 1 - 2 * e / (1 + e)), x);
}

/* |x|, but no further than where the bell is exactly 0, its exponent's bits being all clear. */
#define BELL_END BY_DTYPE(13.27f, 37.66)
INLINE vec within_bell(vec x) { return smaller(splat(BELL_END), magnitude(x)); }

/* e^(-s^2 / 2) = 2^n 2^r. Finding r in one step loses less than rounding s^2 does. */
INLINE vec bell(vec s) {
    const vec square = s * s, rounded = square * (LOG2_E / -2) + BIASED_ROUNDER;
    const vec r = square * (LOG2_E / -2) - (rounded - BIASED_ROUNDER);
    return (r * polynomial(r, EXP2_FIT) + 1) * power_of_two(rounded);
}

/* P(X > s) / bell(s), for a normal X. Every coefficient is positive, so nothing cancels. */
INLINE vec tail_ratio(vec s) {
    return polynomial(s, TAIL_NUMERATOR_FIT) / polynomial(s, TAIL_DENOMINATOR_FIT);
}

INLINE vec error_function(vec x) {
    const vec size = magnitude(x), z = x * x;
    const vec near_zero = size + size * polynomial(z, ERF_FIT);
    const vec far = 1 - 2 * decay(-z) * tail_ratio(within_bell(x * (2 * SQRT_HALF)));
    return with_sign_of(choose(size < 1, near_zero, far), x);
}

/* x P(X < x) = max(x, 0) - |x| P(X > |x|) */
INLINE vec gelu(vec x) {
    const vec s = within_bell(x);
    return larger(x, splat(0)) - s * tail_ratio(s) * bell(s);
}

INLINE vec gelu_slope(vec x) {
    const vec s = within_bell(x), below_zero = (tail_ratio(s) - s * INVERSE_SQRT_2PI) * bell(s);
    return choose(x < 0, below_zero, 1 - below_zero);
}

/* x gate, and 0 where the gate has decayed to 0: that is the limit at an infinite x. */
INLINE vec gated(vec x, vec gate) { return zero_where(gate == 0, x * gate); }

INLINE vec sigmoid(vec x) {
    const vec e = decay(-magnitude(x));
    return choose(x < 0, e, splat(1)) / (1 + e);
}

INLINE vec sigmoid_slope(vec x) {
    const vec e = decay(-magnitude(x));
    return e / ((1 + e) * (1 + e));
}

INLINE vec silu(vec x) { return gated(x, sigmoid(x)); }
INLINE vec silu_slope(vec x) { return sigmoid(x) + gated(x, sigmoid_slope(x)); }

/* (1 + tanh u) / 2 = sigmoid(2u), and 2u = 2 sqrt(2 / pi) (x + 0.044715 x^3). */
#define GELU_LINEAR ((real)1.59576912160573071176)
#define GELU_CUBIC ((real)(1.59576912160573071176 * 0.044715))
INLINE vec gelu_argument(vec x) { return x * (GELU_LINEAR + GELU_CUBIC * x * x); }
INLINE vec gelu_tanh(vec x) { return gated(x, sigmoid(gelu_argument(x))); }

INLINE vec gelu_tanh_slope(vec x) {
    const vec u = gelu_argument(x);
    return sigmoid(u) + gated(x * (GELU_LINEAR + 3 * GELU_CUBIC * x * x), sigmoid_slope(u));
}

/* log(1 + x), with what rounding 1 + x lost put back by the logarithm's slope. */
INLINE vec log_of_one_plus(vec x) {
    const vec rounded = 1 + x, lost = x - (rounded - 1);
    const vec amends = zero_where((lost != lost) | (lost == 0), lost / rounded);
    return choose(x == 0, x, logarithm(rounded) + amends);
}

/* To the nearest whole number, and halves to the even one. Larger numbers are whole already. */
INLINE vec nearest_whole(vec x) {
    const real first_coarse = BY_DTYPE(0x1p23f, 0x1p52);
    const vec size = magnitude(x);
    return choose(size < first_coarse, with_sign_of((size + first_coarse) - first_coarse, x), x);
}

INLINE vec whole_below(vec x) {
    const vec nearest = nearest_whole(x);
    return choose(nearest > x, nearest - 1, nearest);
}

/* To a multiple of 1 / scale. What the scale would overflow has no such digits to lose. */
INLINE vec rounded_by(vec x, vec scale) {
    const vec scaled = x * scale;
    return choose(magnitude(scaled) < (real)INFINITY, nearest_whole(scaled) / scale, x);
}

/* pi / 2 in four parts, the first three so short that their products with n are exact. */
#define HALF_PI_1 BY_DTYPE(0x1.92p0f, 0x1.921fb544p0)
#define HALF_PI_2 BY_DTYPE(0x1.fb4p-12f, 0x1.0b4611a6p-34)
#define HALF_PI_3 BY_DTYPE(0x1.444p-24f, 0x1.3198a2ep-69)
#define HALF_PI_4 BY_DTYPE(0x1.68c234p-39f, 0x1.b839a252049c1p-104)
#define LARGEST_ANGLE BY_DTYPE(0x1p12f, 0x1p20)

/* sin(x + quarters pi / 2). With x = n pi / 2 + r, it is a sine or a cosine of r, by n's bits.
 * r is kept in two parts. A larger angle gives NaN, which leaves it to the C library. */
INLINE vec sine(vec x, const int quarters) {
    const vec rounded = x * (real)0.63661977236758134308 + ROUNDER, n = rounded - ROUNDER;
    const vec first = x - n * HALF_PI_1, second = first - n * HALF_PI_2;
    const vec third = second - n * HALF_PI_3;
    const vec lost = ((first - second) - n * HALF_PI_2) + ((second - third) - n * HALF_PI_3) -
                     n * HALF_PI_4;
    const vec r = third + lost, tail = (third - r) + lost;
    const vec z = r * r, half = z * (real)0.5, rough = 1 - half;
    const vec odd = r + (r * z * polynomial(z, SIN_FIT) + tail * rough);
    const vec even = rough + (((1 - rough) - half) + (z * z * polynomial(z, COS_FIT) - r * tail));
    const bits quarter = (bits)rounded + quarters, flips = (quarter & 2) << (8 * REAL_BYTES - 2);
    vec result = (vec)((bits)choose((quarter & 1) != 0, even, odd) ^ flips);
    if (quarters == 0) result = choose(x == 0, x, result);
    return choose(magnitude(x) > LARGEST_ANGLE, splat(NAN), result);
}
