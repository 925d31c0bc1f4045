/* Comparisons, which write a byte for each element. As plain loops, compilers vectorise them with
 * each level's own way of narrowing. */

#define EACH_TEST(X)                                                                             \
    X(FW_IS_GREATER, a > b)                                                                      \
    X(FW_IS_AT_LEAST, a >= b)                                                                    \
    X(FW_IS_EQUAL, a == b)                                                                       \
    X(FW_IS_NAN, a != a)                                                                         \
    X(FW_IS_FINITE, BY_DTYPE(fabsf, fabs)(a) < (real)INFINITY)

#define TEST_LOOP(a_value, b_value, expression)                                                  \
    for (fw_size i = 0; i < n; i++) {                                                            \
        const real a = a_value, b = b_value;                                                     \
        (void)b;                                                                                 \
        out[i] = expression;                                                                     \
    }

#define DEFINE_TEST(op, expression)                                                              \
    static void map_##op(fw_size n, const void *a_row, int a_fixed, const void *b_row,           \
                         int b_fixed, void *out_row) {                                           \
        const real *as = a_row, *bs = b_row, a_first = *as, b_first = *bs;                       \
        uint8_t *restrict out = out_row;                                                         \
        if (a_fixed && b_fixed) TEST_LOOP(a_first, b_first, expression)                          \
        else if (a_fixed) TEST_LOOP(a_first, bs[i], expression)                                  \
        else if (b_fixed) TEST_LOOP(as[i], b_first, expression)                                  \
        else TEST_LOOP(as[i], bs[i], expression)                                                 \
    }

EACH_TEST(DEFINE_TEST)
