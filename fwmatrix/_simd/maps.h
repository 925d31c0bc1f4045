/* Element-wise operations, each one expression in the vectors a and b. */

/* MinGW's own sine and cosine are the x87's, which are wrong for a large angle. */
#ifdef _WIN32
__declspec(dllimport) double library_sin(double) __asm__("sin");
__declspec(dllimport) double library_cos(double) __asm__("cos");
#else
#define library_sin sin
#define library_cos cos
#endif

#define EACH_MAP(X)                                                                              \
    X(FW_NEGATE, -a)                                                                             \
    X(FW_ABS, magnitude(a))                                                                      \
    X(FW_SIGN, choose(a != a, a, zero_where(a == 0, with_sign_of(splat(1), a))))                 \
    X(FW_SQRT, square_root(a))                                                                   \
    X(FW_EXP, exponential(a))                                                                    \
    X(FW_LOG, logarithm(a))                                                                      \
    X(FW_TANH, hyperbolic_tangent(a))                                                            \
    X(FW_ERF, error_function(a))                                                                 \
    X(FW_RELU, zero_where(a <= 0, a))                                                            \
    X(FW_RELU2, zero_where(a <= 0, a * a))                                                       \
    X(FW_GELU, gelu(a))                                                                          \
    X(FW_GELU_TANH, gelu_tanh(a))                                                                \
    X(FW_SIGMOID, sigmoid(a))                                                                    \
    X(FW_SILU, silu(a))                                                                          \
    X(FW_SIN, sine(a, 0))                                                                        \
    X(FW_COS, sine(a, 1))                                                                        \
    X(FW_LOG1P, log_of_one_plus(a))                                                              \
    X(FW_FLOOR, whole_below(a))                                                                  \
    X(FW_CEIL, -whole_below(-a))                                                                 \
    X(FW_ROUND, nearest_whole(a))                                                                \
    X(FW_ROUND_BY, rounded_by(a, b))                                                             \
    X(FW_ADD, a + b)                                                                             \
    X(FW_SUBTRACT, a - b)                                                                        \
    X(FW_MULTIPLY, a * b)                                                                        \
    X(FW_DIVIDE, a / b)                                                                          \
    X(FW_POWER, power(a, b))                                                                     \
    X(FW_MAXIMUM, maximum(a, b))                                                                 \
    X(FW_MINIMUM, minimum(a, b))                                                                 \
    X(FW_GREATER, zero_where(~(a > b), splat(1)))                                                \
    X(FW_EQUAL, zero_where(a != b, splat(1)))                                                    \
    X(FW_TANH_GRAD, a * ((1 - b) * (1 + b)))                                                     \
    X(FW_RELU2_GRAD, zero_where(b <= 0, 2 * a * b))                                              \
    X(FW_RELU_GRAD, zero_where(b <= 0, a))                                                       \
    X(FW_GELU_GRAD, a * gelu_slope(b))                                                           \
    X(FW_GELU_TANH_GRAD, a * gelu_tanh_slope(b))                                                 \
    X(FW_SIGMOID_GRAD, a * sigmoid_slope(b))                                                     \
    X(FW_SILU_GRAD, a * silu_slope(b))

/* exp and its like are one long chain of dependent steps, so several vectors go side by side.
 * GCC interleaves them only if asked; before version 12, asking would drop the other flags. */
#define SIDE_BY_SIDE 4
#if __GNUC__ < 12 || defined(FW_CHECKED)
#define INTERLEAVED
#elif VECTOR_BYTES == 64 /* with 32 registers, sparing them would only undo the interleaving */
#define INTERLEAVED __attribute__((optimize("schedule-insns")))
#else
#define INTERLEAVED __attribute__((optimize("schedule-insns", "sched-pressure")))
#endif

/* A few functions give NaN for their rare cases, and the C library then does those lanes. */
static __attribute__((noinline)) void by_library(fw_map_op op, const real *a, const real *b,
                                                 fw_size lanes, vec *results) {
    for (int lane = 0; lane < lanes; lane++)
        if (isnan((*results)[lane]))
            (*results)[lane] = op == FW_SIN   ? library_sin(a[lane])
                               : op == FW_COS ? library_cos(a[lane])
                                              : BY_DTYPE(powf, pow)(a[lane], b[lane]);
}
#define NEEDS_LIBRARY(op, v)                                                                     \
    ((op == FW_SIN || op == FW_COS || op == FW_POWER) && isnan(add_lanes(v)))

/* A fixed operand is read from one vector of copies, its index masked to 0. */
#define DEFINE_MAP(op, expression)                                                               \
    INLINE vec apply_##op(const real *as, const real *bs, fw_size lanes) {                       \
        const vec a = load(as, lanes), b = load(bs, lanes);                                      \
        (void)b;                                                                                 \
        return expression;                                                                       \
    }                                                                                            \
    INTERLEAVED static void map_##op(fw_size n, const void *a_row, int a_fixed,                  \
                                     const void *b_row, int b_fixed, void *out_row) {            \
        const vec a_copies = splat(*(const real *)a_row), b_copies = splat(*(const real *)b_row); \
        const real *as = a_fixed ? (const real *)&a_copies : a_row;                              \
        const real *bs = b_fixed ? (const real *)&b_copies : b_row;                              \
        const fw_size a_mask = a_fixed ? 0 : -1, b_mask = b_fixed ? 0 : -1;                      \
        real *out = out_row;                                                                     \
        fw_size done = 0;                                                                        \
        for (; done + SIDE_BY_SIDE * LANES <= n; done += SIDE_BY_SIDE * LANES) {                 \
            vec results[SIDE_BY_SIDE];                                                           \
            UNROLL for (fw_size v = 0; v < SIDE_BY_SIDE; v++) {                                  \
                const fw_size i = done + v * LANES;                                              \
                results[v] = apply_##op(as + (i & a_mask), bs + (i & b_mask), LANES);            \
            }                                                                                    \
            if (NEEDS_LIBRARY(op, (results[0] + results[1]) + (results[2] + results[3]))) break; \
            UNROLL for (int v = 0; v < SIDE_BY_SIDE; v++)                                        \
                store(out + done + v * LANES, LANES, results[v]);                                \
        }                                                                                        \
        EACH_VECTOR_FROM(done, n, {                                                              \
            vec result = apply_##op(as + (i & a_mask), bs + (i & b_mask), lanes);                \
            if (NEEDS_LIBRARY(op, result))                                                       \
                by_library(op, as + (i & a_mask), bs + (i & b_mask), lanes, &result);            \
            store(out + i, lanes, result);                                                       \
        });                                                                                      \
    }

EACH_MAP(DEFINE_MAP)
