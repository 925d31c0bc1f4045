#include "levels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define HAS_DOTPROD ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
#elif defined(__APPLE__) /* all of its own processors do */
#define HAS_DOTPROD 1
#else
#define HAS_DOTPROD 0
#endif

#define TABLES(level) &fw_##level##_float32, &fw_##level##_float64

extern const fw_table fw_baseline_float32, fw_baseline_float64;
extern const fw_table fw_avx2_float32, fw_avx2_float64, fw_avx512_float32, fw_avx512_float64;
extern const fw_table fw_avx512vnni_float32, fw_dotprod_float32;

void fw_list_levels(fw_level levels[FW_LEVEL_COUNT]) {
    levels[0] = (fw_level){"baseline", 1, TABLES(baseline)};
#if defined(__x86_64__)
    /* These also ask whether the operating system saves the wider registers. */
    __builtin_cpu_init();
    const int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    int avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                 __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    int vnni = avx512 && __builtin_cpu_supports("avx512vnni");
#ifdef FW_PORTABLE_AVX512 /* its vector width and tiles, built without its instructions */
    avx512 = vnni = 1;
#endif
    levels[1] = (fw_level){"avx2", avx2, TABLES(avx2)};
    levels[2] = (fw_level){"avx512", avx512, TABLES(avx512)};
    levels[3] = (fw_level){"avx512vnni", vnni, &fw_avx512vnni_float32, &fw_avx512_float64};
#else
    levels[1] = (fw_level){"avx2", 0, NULL, NULL};
    levels[2] = (fw_level){"avx512", 0, NULL, NULL};
    levels[3] = (fw_level){"avx512vnni", 0, NULL, NULL};
#endif
#if defined(__aarch64__)
    levels[4] = (fw_level){"dotprod", HAS_DOTPROD, &fw_dotprod_float32, &fw_baseline_float64};
#else
    levels[4] = (fw_level){"dotprod", 0, NULL, NULL};
#endif
}
