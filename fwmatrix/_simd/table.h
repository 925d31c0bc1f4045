/* What one instruction set offers for one dtype. Pointers are to float or to double, as the
 * table's itemsize says; strides are in bytes; a row without a stride is contiguous.
 * Nothing here checks its arguments, allocates, or touches memory outside the rows given. */
#ifndef FW_TABLE_H
#define FW_TABLE_H

#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t fw_size;

/* out = f(a) or f(a, b). A gradient's operands are (d_out, x). */
typedef enum {
    FW_NEGATE, FW_ABS, FW_SIGN, FW_SQRT, FW_EXP, FW_LOG, FW_TANH, FW_ERF,
    FW_RELU, FW_RELU2, FW_GELU, FW_GELU_TANH, FW_SIGMOID, FW_SILU, FW_SIN, FW_COS,
    FW_LOG1P, FW_FLOOR, FW_CEIL, FW_ROUND, FW_ROUND_BY,
    FW_ADD, FW_SUBTRACT, FW_MULTIPLY, FW_DIVIDE, FW_POWER, FW_MAXIMUM, FW_MINIMUM,
    FW_GREATER, FW_EQUAL, /* 1 or 0 */
    FW_TANH_GRAD,         /* of (d_out, the output) */
    FW_RELU2_GRAD, FW_RELU_GRAD, FW_GELU_GRAD, FW_GELU_TANH_GRAD, FW_SIGMOID_GRAD,
    FW_SILU_GRAD,
    FW_IS_GREATER, FW_IS_AT_LEAST, FW_IS_EQUAL, FW_IS_NAN, FW_IS_FINITE, /* out is bytes */
    FW_MAP_COUNT
} fw_map_op;

/* An operand that is `fixed` is one number, used n times. out may be a or b. */
typedef void (*fw_map)(fw_size n, const void *a, int a_fixed, const void *b, int b_fixed,
                       void *out);

/* Returns a row's loss, and writes weight times its gradient. */
typedef double (*fw_loss)(fw_size n, const void *x, fw_size target, double smoothing,
                          double weight, void *d_x);

enum {
    FW_TILE_ROWS = 6,       /* with 2 (4) vectors across, 12 of 16 (24 of 32) registers */
    FW_BAND_ROWS = 8,       /* the most rows in a band */
    FW_DOT_ROWS = 3,        /* a block of dots keeps its sums in 12 of 16 registers */
    FW_DOT_COLS = 4,
    FW_CARRY_ROW = 256,     /* bytes: whole panels at every level, and a block for few rows */
    FW_SPARSE_DEPTH = 64,   /* the bits in a mask */
    FW_SPARSE_VECTORS = 12, /* a row's sums, in 12 of 16 registers */
    FW_PANEL_BYTES = 64,    /* of a row that is eliminated in registers: a cache line */
    FW_TRIANGLE_ROWS = 16,  /* that are solved for in registers */
    FW_TINY_SIDE = 6,       /* beyond it, one system is solved sooner by its rows than in a lane */
    FW_SPAN = 256,          /* keys that share a softmax; a head's stay in L2 beside the next's */
    FW_SPAN_QUERIES = 12,   /* two tiles, or three groups of the softmax */
    FW_COMBINE_WIDTH = 1024, /* the most columns that one call of combine takes */
    FW_INT8_BLOCK = 128,     /* inputs that share a scale; converting their sums costs a tenth */
    FW_ROTATED_RUN = 64,     /* inputs that a Hadamard matrix mixes; it divides most widths */
    FW_INT4_RUN = 32,        /* weights that share a grid; their products' sum fits in 16 bits */
    FW_INT4_LINES = 9        /* for two runs: their nibbles, and then their grids */
};

typedef double fw_dots[FW_DOT_ROWS][FW_DOT_COLS];

/* One row of tiles: c = (carry + a b) + addend, for rows <= FW_TILE_ROWS.
 * b is cut into panels of tile_cols columns, and if b_depth is that of a packed panel, its rows
 * must be readable up to a whole number of vectors. All other edges are handled here. c is never
 * read, unless it is also the addend. */
typedef struct {
    fw_size rows, cols, depth;
    const char *a;
    fw_size a_row, a_depth;
    const char *a_next; /* the next strip's rows of a, to prefetch; or NULL */
    const char *b;
    fw_size b_depth, b_panel;
    /* The panel at b + b_ahead, which may be anywhere, is prefetched as 0, 1, 2 or 4 streams. Each
     * moves on by ahead_step bytes for a step of depth. Memory delivers more to several. */
    fw_size b_ahead, ahead_step, streams;
    char *c;
    fw_size c_row;
    const char *addend; /* or NULL */
    fw_size addend_row; /* 0 for a bias */
    const char *carry;  /* sums to carry on from, in rows of FW_CARRY_ROW bytes; or NULL */
    const char *wanted; /* rows as wide as c's that are needed next, to prefetch; or NULL */
    fw_size wanted_row;
    /* If so, b is packed, and a lane holds two steps of depth, the first in its lower half. */
    int b_is_bfloat16;
} fw_strip;

/* For any number of rows: sums (+)= a b, over the places of a that each row's mask names. If c is
 * given, c = sums + addend is written instead. The rows of a are contiguous; those of b and sums
 * are packed, each cols rounded up to whole vectors, at most FW_SPARSE_VECTORS of them. */
typedef struct {
    fw_size rows, cols;
    const char *a;
    fw_size a_row;
    const uint64_t *masks;
    const char *b;
    char *sums;
    int resumes; /* whether to carry on from the sums */
    char *c;
    fw_size c_row;
    const char *addend; /* or NULL */
    fw_size addend_row;
    uintptr_t ahead; /* the next slice of a, which may be anywhere, to prefetch; or 0 */
    fw_size ahead_row;
} fw_sparse_strip;

/* A few rows of n numbers, and the results for them. Each stage of the work goes through all the
 * rows, since a short row on its own would keep the processor waiting for its sums. */
typedef struct {
    fw_size rows, n;
    const char *x;
    fw_size x_row;
    char *out;
    fw_size out_row;
} fw_band;

/* Memory, which may be anywhere, to prefetch. */
typedef struct {
    uintptr_t start;
    size_t bytes;
} fw_region;

/* Some keys' part of a softmax's denominator is total e^(scale top). No keys are (-infinity, 0). */
typedef struct {
    double top, total;
} fw_share;

/* One head of one query. `out` is the softmax's mean of the values so far, unless their share's
 * total is 0. */
typedef struct {
    const char *q;
    char *out;
    fw_share *share;
    fw_size first, stop; /* the keys of the span that it sees */
} fw_query;

/* A few queries, and a span of up to FW_SPAN keys, of which they see those from first to stop.
 * With w numbers in FW_PANEL_BYTES, feature p of key j is keys[j / w][p][j % w], and that of its
 * value is number p % w at values + (j - first) value_row + p / w value_line. Both must be readable
 * up to a whole number of vectors. */
typedef struct {
    fw_size rows, first, stop, key_size, value_size;
    fw_query queries[FW_SPAN_QUERIES];
    const char *keys, *values;
    fw_size value_row, value_line;
    double scale;
    char *scores; /* rows of FW_SPAN numbers */
    char *sums;   /* room for each query's values, in whole vectors */
    fw_share shares[FW_SPAN_QUERIES];
    fw_region while_scoring, while_mixing;
} fw_span;

/* FW_PANEL_BYTES of each row of a matrix, from its diagonal down. The rows are padded with zeros
 * to a_row bytes, a multiple of that. The first `cols` columns are to be eliminated. */
typedef struct {
    fw_size rows, cols, first_col;
    char *a;
    fw_size a_row;
    fw_size *order; /* which row of the matrix each was at first */
} fw_panel;

/* What one factorisation shows. The determinant is fraction 2^power, which cannot overflow. */
typedef struct {
    double bound; /* on the condition number */
    double fraction, power;
    double spread; /* how many times the largest scales of rows and columns exceed the smallest */
} fw_verdict;

/* x = inverse(a) b, for `count` <= lanes systems of n <= FW_TINY_SIDE contiguous rows; or with no
 * columns, their determinants. The bound is NaN for a system that needs more than this. */
typedef struct {
    fw_size count, n, cols;
    const char *a;
    fw_size a_sheet, a_row;
    const char *b;
    fw_size b_sheet, b_row;
    char *x;
    fw_size x_sheet, x_row;
    fw_verdict *verdicts;
} fw_systems;

/* Some of a row's numbers, as scale times (values + rest). */
typedef struct {
    float scale;
    int32_t excess;   /* -128 sum(values + rest), which undoes the weights' offset */
    uint32_t spilled; /* a bit for each group of four that has a rest */
    int16_t runs[FW_INT8_BLOCK / FW_INT4_RUN]; /* for int4: the values' sums */
    int8_t values[FW_INT8_BLOCK];
    union {
        int8_t rest[FW_INT8_BLOCK];
        int32_t starts[FW_INT8_BLOCK / FW_INT4_RUN]; /* int4 has no rest, but -CENTRE runs */
    };
} fw_int8_block;

/* c[r][j] = (a[r] . b[j]) scales[j] + offsets[r] + bias[j], for any number of rows.
 * b[j / tile_cols][line][j % tile_cols] is four bytes of column j, in the order of
 * docs/file-format.md: for int8, four weights plus 128. The last panel must be readable in full. */
typedef struct {
    fw_size rows, cols, depth, lines;
    const fw_int8_block *a; /* a[p / FW_INT8_BLOCK * a_step + r] holds (r, p) */
    fw_size a_step;
    const char *b;
    const float *scales, *offsets, *bias; /* bias may be NULL */
    char *c;
    fw_size c_row;
    const char *ahead; /* memory, which may be anywhere, to prefetch meanwhile */
    fw_size ahead_bytes;
} fw_integer_strip;

/* Rounds `cols` columns, at most a vector's lanes, to q scales.
 *
 * `feedback` is NULL, or (depth, depth). Row p is then rounded as if it had gained feedback[i][p]
 * times the error of each row i before it, and its miss counts feedback[p][p] times in the choice
 * of int4's grids. */
typedef struct {
    fw_size depth, cols;
    int is_int4;
    float *columns; /* (depth, lanes), aligned as a vector; it is overwritten */
    const float *feedback;
    char *panel; /* the first column's place in the first line */
    float *scales;
} fw_rounding;

typedef struct {
    double keep;  /* 1 - lr weight_decay */
    double rate;  /* Adam: lr / (1 - beta1^t); SGD: lr */
    double beta1; /* SGD: the momentum */
    double beta2, eps;
    double unbias;     /* 1 / sqrt(1 - beta2^t) */
    double grad_scale; /* clipping */
} fw_update;

typedef struct {
    fw_size itemsize, lanes, tile_cols;
    fw_map map[FW_MAP_COUNT];

    void (*strip)(const fw_strip *strip);
    /* `strip` for one row, at any depth, with b packed, and readable to the end of its panel. */
    void (*packed_row)(const fw_strip *strip, fw_size block_depth);
    /* c = a b for any number of rows, with b's rows contiguous, unpacked and unpadded. */
    void (*tiny)(const fw_strip *strip);
    /* out[j / width][p][j % width] = source[p][j]; a last part of a vector is filled with zeros. */
    void (*pack)(fw_size depth, fw_size count, fw_size width, const char *source,
                 fw_size depth_stride, fw_size count_stride, void *out);
    /* Bit p of masks[r] says that x[r][p] is not zero, for any rows and n <= FW_SPARSE_DEPTH. */
    void (*mark_nonzeros)(const fw_band *band, uint64_t *masks);
    void (*sparse_strip)(const fw_sparse_strip *strip);

    /* These five are for float32 only. `hadamard` rotates whole runs, in place. */
    void (*hadamard)(fw_size n, float *x);
    void (*round_columns)(const fw_rounding *rounding);
    /* x factors, with its first numbers rotated, is rounded into out[0], out[step] and so on. */
    void (*quantize)(fw_size n, fw_size rotated, const float *x, const float *factors,
                     fw_int8_block *out, fw_size step, int for_int4);
    void (*int8_strip)(const fw_integer_strip *strip);
    void (*int4_strip)(const fw_integer_strip *strip);

    double (*sum)(fw_size n, const void *x);
    double (*dot)(fw_size n, const void *x, const void *y);
    double (*squares)(fw_size n, const void *x); /* their sum, always in float64 */
    /* totals[r][j] = x[r] . y[j], for as many rows as fit it. */
    void (*dots)(const fw_band *x, const fw_band *y, fw_dots totals);
    double (*largest)(fw_size n, const void *x); /* these three: n > 0, and NaN wins */
    double (*smallest)(fw_size n, const void *x);
    fw_size (*find)(fw_size n, const void *x, double value);
    /* out = sum over j < count of weights[j] source[ids[j]]; NULL means 1, and j itself. */
    void (*combine)(fw_size n, fw_size count, const char *source, fw_size stride,
                    const fw_size *ids, const void *weights, void *out);

    /* Attention's steps: scores = q k'; then scores = e^(scale (scores - top)), and their shares;
     * then each query's out and share take in the span. The first two may be followed by changes
     * to the scores that a query sees. */
    void (*score_span)(const fw_span *span);
    void (*weigh_span)(fw_span *span);
    void (*mix_span)(const fw_span *span);
    /* `out` and `whole` take in a span whose mean was found apart, with mix_span's bits. */
    void (*join_span)(fw_size n, const void *mean, const fw_share *share, double scale, void *out,
                      fw_share *whole);

    /* out = softmax(scale x), for scale > 0, over the first seen + r places of row r; any others
     * get 0. out may be x. The gradient's band goes from the probabilities to d_x, which may be
     * d_out. */
    void (*softmax)(const fw_band *band, fw_size seen, double scale);
    void (*softmax_grad)(const fw_band *band, const char *d_out, fw_size d_out_row, double scale);
    fw_loss loss_of_logits, loss_of_probs;

    /* Unless it is `centred`, the mean is taken to be 0, which makes it the RMS norm. */
    void (*layer_norm)(const fw_band *band, const void *gamma, const void *beta, double eps,
                       int centred);
    /* Writes d_x as the band's out, and adds to d_gamma and d_beta. */
    void (*layer_norm_grad)(const fw_band *band, const char *d_out, fw_size d_out_row,
                            const void *gamma, double eps, int centred, void *d_gamma,
                            void *d_beta);

    /* Turns each head of 2 `half` numbers, or with a direction of -1 turns it back. `angles` has a
     * sine and a cosine in turn. */
    void (*rotate)(fw_size heads, fw_size half, const void *angles, int direction, const void *x,
                   void *out);

    /* The 4 n gates are replaced by their activations, which the gradient takes. It replaces d_c
     * by the gradient of c_before. */
    void (*lstm_cell)(fw_size n, void *gates, const void *c_before, void *c, void *h);
    void (*lstm_cell_grad)(fw_size n, const void *gates, const void *c_before, const void *c,
                           const void *d_h, void *d_c, void *d_gates);

    /* Element i is scaled if hash(key, i) >= threshold, and zero otherwise. n < 2^32. */
    void (*dropout)(fw_size n, const void *x, uint64_t key, uint32_t threshold, double scale,
                    void *out);

    void (*adam)(fw_size n, const fw_update *update, void *w, const void *dw, void *m, void *v);
    /* velocity may be NULL. */
    void (*sgd)(fw_size n, const fw_update *update, void *w, const void *dw, void *velocity);

    /* Leaves -L below the diagonal and U from it up, and returns the number of rows swapped. */
    fw_size (*lu_panel)(const fw_panel *panel);
    /* The lower triangle becomes -L. A pivot that is not positive leaves 0 or NaN. */
    void (*cholesky_panel)(const fw_panel *panel);
    /* out = -inverse(t) x, for a lower triangle t of up to FW_TRIANGLE_ROWS, whose diagonal is -1
     * if it `is_unit`. */
    void (*substitute)(const fw_band *band, const char *t, fw_size t_row, fw_size t_col,
                       int is_unit);

    /* For float64 only, on any number of rows. `Padded` rows have zeros to a whole panel.
     *
     * Finds the powers of two that bring the largest element of each row, then of each column,
     * into [1, 2); the latter are padded. Returns how many times the largest factors exceed the
     * smallest, or infinity if one would be extreme. */
    double (*equilibrate)(const fw_band *band, double *row_factors, double *col_factors);
    /* Padded out[r] = x[order[r]] times its factors; col_factors may be NULL. Returns 0 if an
     * element has come near to underflow. */
    int (*scale_in)(const fw_band *band, const fw_size *order, const double *row_factors,
                    const double *col_factors);
    /* out[r] = -padded x[r] row_factors[r]. Returns whether all of it is finite. */
    int (*scale_out)(const fw_band *band, const double *row_factors);
    /* The largest sum of the squares of a padded row; infinity for NaN. */
    double (*longest_row)(const fw_band *band);
    /* c = addend + a b, in about twice the precision, with b unpacked. What is within `tolerance`
     * of |a| |b| becomes 0. Returns whether all of it did. */
    int (*residual)(const fw_strip *strip, double tolerance);
    /* Padded out += x, a step of refinement. Returns whether it was too small to need a check. */
    int (*take_step)(const fw_band *band, int is_first);
    void (*tiny_systems)(const fw_systems *systems);
} fw_table;

#endif
