/* exp, log, tanh, erf and the activations, a vector at a time. */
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

/* x = 2^n (1 + f), with 1 + f in [sqrt 1/2, sqrt 2); log(1 + f) = 2 atanh(s), s = f / (2 + f). */
INLINE vec logarithm(vec x) {
    const bits subnormal = (bits)(x < SMALLEST_NORMAL), lowest = (bits)splat(SQRT_HALF);
    const bits moved = (bits)blend(subnormal, x * (real)0x1p60, x) + ((bits)splat(1) - lowest);
    const vec n = (vec)((moved >> FRACTION_BITS) + (bits)splat(ROUNDER)) - ROUNDER -
                  blend(subnormal, splat(EXPONENT_BIAS + 60), splat(EXPONENT_BIAS));
    const vec f = (vec)((moved & (((word)1 << FRACTION_BITS) - 1)) + lowest) - 1;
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

/* The C library's, lane by lane: its many special cases are the ones NumPy has. */
INLINE vec power(vec base, vec exponent) {
    for (int lane = 0; lane < LANES; lane++)
        base[lane] = BY_DTYPE(powf, pow)(base[lane], exponent[lane]);
    return base;
}

INLINE vec sine(vec x) { LANE_BY_LANE(vec, x, x, BY_DTYPE(sinf, sin)(a)); }
INLINE vec cosine(vec x) { LANE_BY_LANE(vec, x, x, BY_DTYPE(cosf, cos)(a)); }
