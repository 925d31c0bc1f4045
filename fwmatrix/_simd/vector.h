/* The vector type, from REAL_BYTES and VECTOR_BYTES, and the loops that walk a row with it. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "table.h"

#if REAL_BYTES == 4
typedef float real;
typedef uint32_t word;
#define BY_DTYPE(for_float, for_double) for_float
#else
typedef double real;
typedef uint64_t word;
#define BY_DTYPE(for_float, for_double) for_double
#endif

#define LANES (VECTOR_BYTES / REAL_BYTES)
#define SMALLEST_NORMAL BY_DTYPE(FLT_MIN, DBL_MIN)
#define SIGN_BIT ((word)1 << (8 * REAL_BYTES - 1))

#define INLINE static inline __attribute__((always_inline))
#ifdef FW_CHECKED /* a sanitizer's checks in every copy would take minutes to compile */
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef word bits __attribute__((vector_size(VECTOR_BYTES)));
/* 16 bytes: the width at which every processor shuffles cheaply. */
typedef real narrow __attribute__((vector_size(16)));
#ifdef __clang__
/* Or of a b + c d, it may fuse one product in a loop and the other in its tail. */
#pragma clang fp contract(on)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (bits){__VA_ARGS__})
#endif

/* f(0, x), f(1, x) and so on, since a shuffle's lanes must be spelled out. */
#define TWO_LANES(f, x, i) f(i, x), f(i + 1, x)
#define FOUR_LANES(f, x, i) TWO_LANES(f, x, i), TWO_LANES(f, x, i + 2)
#define EIGHT_LANES(f, x, i) FOUR_LANES(f, x, i), FOUR_LANES(f, x, i + 4)
#if LANES == 2
#define EACH_LANE(f, x) TWO_LANES(f, x, 0)
#elif LANES == 4
#define EACH_LANE(f, x) FOUR_LANES(f, x, 0)
#elif LANES == 8
#define EACH_LANE(f, x) EIGHT_LANES(f, x, 0)
#else
#define EACH_LANE(f, x) EIGHT_LANES(f, x, 0), EIGHT_LANES(f, x, 8)
#endif
#define LANE_NUMBER(lane, x) (lane)
/* Of two vectors cut into runs of that many lanes: the even or the odd runs, from each in turn. */
#define EVEN_RUNS(lane, run) (((lane) & (run) ? LANES + (lane) - (run) : (lane)) % (2 * LANES))
#define ODD_RUNS(lane, run) (((lane) & (run) ? LANES + (lane) : (lane) + (run)) % (2 * LANES))

INLINE fw_size least(fw_size a, fw_size b) { return a < b ? a : b; }
INLINE bits first_lanes(fw_size count) {
    return (bits)((vec){EACH_LANE(LANE_NUMBER, 0)} < (real)count);
}

INLINE vec splat(real x) { return x - (vec){0}; } /* adding would turn -0 into +0 */

/* AVX-512 moves a part of a vector in one instruction, which vector extensions cannot ask for.
 * So does AVX2, but its store is slow on AMD's processors. */
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#include <immintrin.h>
#define MASKED(name) BY_DTYPE(_mm512_mask_##name##_ps, _mm512_mask_##name##_pd)
#elif VECTOR_BYTES == 32 && defined(__AVX2__) && !defined(FW_CHECKED)
#include <immintrin.h>
#define MASKED_LOAD BY_DTYPE(_mm256_maskload_ps, _mm256_maskload_pd)
#endif

/* The first `lanes` numbers at p; the other lanes hold fill. */
INLINE vec load_or(const real *p, fw_size lanes, real fill) {
    vec v;
    if (lanes == LANES) {
        memcpy(&v, p, sizeof v);
        return v;
    }
    v = splat(fill);
#ifdef MASKED
    v = MASKED(loadu)(v, (1u << lanes) - 1, p);
#elif defined(MASKED_LOAD)
    const bits wanted = first_lanes(lanes);
    v = (vec)((bits)MASKED_LOAD(p, (__m256i)wanted) | (~wanted & (bits)v));
#else
    UNROLL for (int lane = 0; lane < LANES - 1; lane++) {
        if (lane >= lanes) break;
        v[lane] = p[lane];
    }
#endif
    return v;
}

INLINE vec load(const real *p, fw_size lanes) { return load_or(p, lanes, 0); }

INLINE void store(real *p, fw_size lanes, vec v) {
    if (lanes == LANES) {
        memcpy(p, &v, sizeof v);
        return;
    }
#ifdef MASKED
    MASKED(storeu)(p, (1u << lanes) - 1, v);
#else
    UNROLL for (int lane = 0; lane < LANES - 1; lane++) {
        if (lane >= lanes) break;
        p[lane] = v[lane];
    }
#endif
}

/* Runs its body with `i` and `lanes` set, over whole vectors and then the tail. The tail goes
 * through the same vector code, so an element's result never depends on its place. */
#define EACH_VECTOR_FROM(first, n, ...)                                                          \
    do {                                                                                         \
        fw_size i = (first);                                                                     \
        for (; i + LANES <= (n); i += LANES) {                                                   \
            const fw_size lanes = LANES;                                                         \
            __VA_ARGS__;                                                                         \
        }                                                                                        \
        if (i < (n)) {                                                                           \
            const fw_size lanes = (n) - i;                                                       \
            __VA_ARGS__;                                                                         \
        }                                                                                        \
    } while (0)
#define EACH_VECTOR(n, ...) EACH_VECTOR_FROM(0, n, __VA_ARGS__)

/* The same, with `chain` cycling through four accumulators to hide the latency of an add. */
#define EACH_VECTOR_CHAINED(n, ...)                                                              \
    do {                                                                                         \
        fw_size done = 0;                                                                        \
        for (; done + 4 * LANES <= (n); done += 4 * LANES) {                                     \
            UNROLL for (int chain = 0; chain < 4; chain++) {                                     \
                const fw_size i = done + chain * LANES, lanes = LANES;                           \
                __VA_ARGS__;                                                                     \
            }                                                                                    \
        }                                                                                        \
        const int chain = 0;                                                                     \
        EACH_VECTOR_FROM(done, n, __VA_ARGS__);                                                  \
    } while (0)

#define choose(test, yes, no) blend((bits)(test), yes, no)
INLINE vec blend(bits mask, vec yes, vec no) {
    return (vec)((mask & (bits)yes) | (~mask & (bits)no));
}

#define zero_where(test, x) ((vec)(~(bits)(test) & (bits)(x)))

INLINE vec magnitude(vec x) { return (vec)((bits)x & ~SIGN_BIT); }
INLINE vec with_sign_of(vec positive, vec x) { return (vec)((bits)positive | ((bits)x & SIGN_BIT)); }

/* A NaN on either side wins. */
INLINE vec maximum(vec a, vec b) { return choose((a > b) | (a != a), a, b); }
INLINE vec minimum(vec a, vec b) { return choose((a < b) | (a != a), a, b); }

/* Left as a loop, compilers make it one vector instruction. */
#define LANE_BY_LANE(type, x, y, expression)                                                     \
    enum { COUNT = sizeof(type) / REAL_BYTES };                                                  \
    union { type whole; real each[COUNT]; } as = {x}, bs = {y};                                  \
    _Pragma("GCC unroll 1") for (int lane = 0; lane < COUNT; lane++) {                           \
        const real a = as.each[lane], b = bs.each[lane];                                         \
        (void)b;                                                                                 \
        as.each[lane] = expression;                                                              \
    }                                                                                            \
    return as.whole

INLINE vec square_root(vec x) { LANE_BY_LANE(vec, x, x, BY_DTYPE(sqrtf, sqrt)(a)); }

/* Quicker than maximum and minimum. If either side is NaN, they give the second. */
INLINE vec larger(vec x, vec y) { LANE_BY_LANE(vec, x, y, a > b ? a : b); }
INLINE vec smaller(vec x, vec y) { LANE_BY_LANE(vec, x, y, a < b ? a : b); }

/* a b + c, rounded alike wherever it stands. Left to itself, GCC may choose not to fuse a loop's
 * only sum on x86. */
#ifdef __FMA__
#include <immintrin.h>
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#define fused BY_DTYPE(_mm512_fmadd_ps, _mm512_fmadd_pd)
#elif VECTOR_BYTES == 32
#define fused BY_DTYPE(_mm256_fmadd_ps, _mm256_fmadd_pd)
#endif
#endif
#ifndef fused
INLINE vec fused(vec a, vec b, vec c) { return a * b + c; }
#endif

/* Or GCC loads an operand again for each use, or reorders a long sum of integers and runs out of
 * registers. */
#if defined(__x86_64__) && !defined(FW_CHECKED)
#define KEEP_IN_REGISTER(x) __asm__ volatile("" : "+v"(x))
#else
#define KEEP_IN_REGISTER(x)
#endif

/* a b - c, where c is near a b, and so the product's rounding would be much of the answer. */
INLINE vec product_less(vec a, vec b, vec c) {
#if defined(__FMA__) || defined(__aarch64__)
    union { vec whole; real each[LANES]; } x = {a}, y = {b}, z = {c};
    _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++)
        z.each[lane] = BY_DTYPE(fmaf, fma)(x.each[lane], y.each[lane], -z.each[lane]);
    return z.whole;
#else /* heads of half the bits have an exact product */
    const word head = ~(word)0 << BY_DTYPE(12, 27);
    const vec a_head = (vec)((bits)a & head), b_head = (vec)((bits)b & head);
    return ((a_head * b_head - c) + a_head * (b - b_head)) + (a - a_head) * b;
#endif
}

INLINE real add_lanes(vec v) {
    const union { vec whole; narrow parts[VECTOR_BYTES / 16]; } split = {v};
    narrow sum = split.parts[0];
    UNROLL for (int part = 1; part < VECTOR_BYTES / 16; part++) sum += split.parts[part];
    return BY_DTYPE((sum[0] + sum[2]) + (sum[1] + sum[3]), sum[0] + sum[1]);
}

INLINE real add_chains(const vec chains[4]) {
    return add_lanes((chains[0] + chains[1]) + (chains[2] + chains[3]));
}
