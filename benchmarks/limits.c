/* Loops that do nothing but what the hardware is limited in. Built for this machine alone. */
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX2__)
#define BYTES 32
#else
#define BYTES 16
#endif
#define CHAINS 12 /* more than the latency times the number of units */
#define EACH_CHAIN _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++)

typedef float floats __attribute__((vector_size(BYTES)));
typedef int32_t ints __attribute__((vector_size(BYTES)));
volatile float sink;

/* Each returns the operations or the bytes that it got through. */
double float_operations(int64_t rounds) {
    floats sums[CHAINS], x = sink + (floats){0};
    EACH_CHAIN sums[i] = (float)i + x;
    for (int64_t round = 0; round < rounds; round++) EACH_CHAIN sums[i] = sums[i] * x + 1;
    EACH_CHAIN x += sums[i];
    sink = 0 * x[0];
    return 2.0 * rounds * CHAINS * BYTES / 4;
}

/* Without VNNI, a vector of bytes takes two multiplies and an add. */
double int8_operations(int64_t rounds) {
#ifdef __AVX2__
    ints sums[CHAINS] = {{0}}, x = {1};
    for (int64_t round = 0; round < rounds; round++) EACH_CHAIN {
#ifdef __AVX512VNNI__
        __asm__ volatile("vpdpbusd %1, %1, %0" : "+v"(sums[i]) : "v"(x));
#else
        ints pairs;
        __asm__ volatile("vpmaddubsw %2, %2, %1; vpmaddwd %2, %1, %1; vpaddd %1, %0, %0"
                         : "+v"(sums[i]), "=&v"(pairs) : "v"(x));
#endif
    }
    return 2.0 * rounds * CHAINS * BYTES;
#else
    return 2 * float_operations(rounds);
#endif
}

/* Four streams, which the prefetchers follow better than one. */
double bytes_read(const char *memory, int64_t size) {
    ints total = {0}, each;
    for (int64_t at = 0; at < size / 4; at += BYTES)
        for (int stream = 0; stream < 4; stream++) {
            memcpy(&each, memory + stream * (size / 4) + at, BYTES);
            total += each;
        }
    sink = 0 * (float)total[0];
    return size;
}
