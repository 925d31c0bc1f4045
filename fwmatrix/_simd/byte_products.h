/* Products of bytes, in each instruction set's own way. A lane of w holds four unsigned bytes. */

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(DOTPROD)
#include <arm_neon.h>
#endif

typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(VECTOR_BYTES)));

/* Whether one instruction adds four products in 32 bits. Otherwise pairs are added in 16. */
#if defined(VNNI) || defined(DOTPROD)
#define HAS_DOT 1
#else
#define HAS_DOT 0
#endif

/* Arm's multiplies two signed bytes, so there a weight's offset is taken off as it is loaded. */
#ifdef DOTPROD
#define WEIGHT_OFFSET 0
#else
#define WEIGHT_OFFSET 128
#endif

INLINE ints in_each_lane(const void *four_bytes) {
    int32_t each;
    memcpy(&each, four_bytes, sizeof each);
    return each + (ints){0};
}

/* In each lane, the dot product of x's two numbers with y's. */
INLINE ints dot_of_shorts(shorts x, shorts y) {
#if VECTOR_BYTES == 64 && defined(__AVX512BW__)
    return (ints)_mm512_madd_epi16((__m512i)x, (__m512i)y);
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
    return (ints)_mm256_madd_epi16((__m256i)x, (__m256i)y);
#elif VECTOR_BYTES == 16 && defined(__x86_64__)
    return (ints)_mm_madd_epi16((__m128i)x, (__m128i)y);
#else
    const ints x_low = (ints)((bits)x << 16) >> 16, y_low = (ints)((bits)y << 16) >> 16;
    return x_low * y_low + ((ints)x >> 16) * ((ints)y >> 16);
#endif
}

/* The sums of neighbouring products with four signed bytes, which must fit in 16 bits. */
INLINE shorts pair_products(ints w, const int8_t *four) {
    const ints a = in_each_lane(four);
#if VECTOR_BYTES == 64 && defined(__AVX512BW__)
    return (shorts)_mm512_maddubs_epi16((__m512i)w, (__m512i)a);
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
    return (shorts)_mm256_maddubs_epi16((__m256i)w, (__m256i)a);
#else
    const unsigned_shorts bytes = (unsigned_shorts)w;
    const unsigned_shorts even = (unsigned_shorts)((shorts)((unsigned_shorts)a << 8) >> 8);
    return (shorts)((bytes & 255) * even + (bytes >> 8) * (unsigned_shorts)((shorts)a >> 8));
#endif
}

/* In each lane, sum + the dot product with four signed bytes. */
INLINE ints add_products(ints sum, ints w, const int8_t *four) {
#if defined(DOTPROD)
    return (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)w, (int8x16_t)in_each_lane(four));
#elif defined(VNNI) && defined(FW_PORTABLE_AVX512)
    UNROLL for (int i = 0; i < 4; i++) sum += (w >> 8 * i & 255) * four[i];
    return sum;
#elif defined(VNNI) /* given the intrinsic, GCC 12 copies every sum to another register and back */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(in_each_lane(four)));
    return sum;
#else
    return sum + dot_of_shorts(pair_products(w, four), 1 + (shorts){0});
#endif
}

/* The same for weights below 16. A run of 32 of their products can stay in the halves of a lane. */
INLINE ints add_small_products(ints run, ints w, const int8_t *four) {
    return HAS_DOT ? add_products(run, w, four) : (ints)((shorts)run + pair_products(w, four));
}

INLINE ints add_dot_of_shorts(ints sum, shorts x, shorts y) {
#if defined(VNNI) && !defined(FW_PORTABLE_AVX512)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
    return sum;
#else
    return sum + dot_of_shorts(x, y);
#endif
}

/* With VNNI, a run is summed as if each nibble were less by this. The sum then fits in 16 bits, and
 * one instruction scales and adds it. */
#ifdef VNNI
#define CENTRE 8
#else
#define CENTRE 0
#endif

/* sum + a run's sum times a factor of up to 15 bits. */
INLINE ints add_run_times(ints sum, ints run, ints factor) {
    if (HAS_DOT && !CENTRE) return sum + run * factor;
    return add_dot_of_shorts(sum, (shorts)run, (shorts)(HAS_DOT ? factor : factor | factor << 16));
}
