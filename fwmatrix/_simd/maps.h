/* Element-wise operations, each one expression in the vectors a and b. */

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
    X(FW_GELU, gelu(a))                                                                          \
    X(FW_GELU_TANH, gelu_tanh(a))                                                                \
    X(FW_SIGMOID, sigmoid(a))                                                                    \
    X(FW_SILU, silu(a))                                                                          \
    X(FW_ADD, a + b)                                                                             \
    X(FW_SUBTRACT, a - b)                                                                        \
    X(FW_MULTIPLY, a * b)                                                                        \
    X(FW_DIVIDE, a / b)                                                                          \
    X(FW_POWER, power(a, b))                                                                     \
    X(FW_MAXIMUM, maximum(a, b))                                                                 \
    X(FW_MINIMUM, minimum(a, b))                                                                 \
    X(FW_RELU_GRAD, zero_where(b <= 0, a))                                                       \
    X(FW_GELU_GRAD, a * gelu_slope(b))                                                           \
    X(FW_GELU_TANH_GRAD, a * gelu_tanh_slope(b))                                                 \
    X(FW_SIGMOID_GRAD, a * sigmoid_slope(b))                                                     \
    X(FW_SILU_GRAD, a * silu_slope(b))

/* A fixed operand is read from one vector of copies, its index masked to 0. */
#define DEFINE_MAP(op, expression)                                                               \
    static void map_##op(fw_size n, const void *a_row, int a_fixed, const void *b_row,           \
                         int b_fixed, void *out) {                                               \
        const vec a_copies = splat(*(const real *)a_row), b_copies = splat(*(const real *)b_row); \
        const real *as = a_fixed ? (const real *)&a_copies : a_row;                              \
        const real *bs = b_fixed ? (const real *)&b_copies : b_row;                              \
        const fw_size a_mask = a_fixed ? 0 : -1, b_mask = b_fixed ? 0 : -1;                      \
        EACH_VECTOR(n, {                                                                         \
            const vec a = load(as + (i & a_mask), lanes), b = load(bs + (i & b_mask), lanes);    \
            (void)b;                                                                             \
            store((real *)out + i, lanes, expression);                                           \
        });                                                                                      \
    }

EACH_MAP(DEFINE_MAP)
