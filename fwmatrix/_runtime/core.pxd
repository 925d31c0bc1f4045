from libc.stdint cimport uint32_t, uint64_t, uintptr_t


cdef extern from "fwmatrix/_simd/table.h" nogil:
    ctypedef Py_ssize_t fw_size

    ctypedef enum fw_map_op:
        FW_NEGATE, FW_ABS, FW_SIGN, FW_SQRT, FW_EXP, FW_LOG, FW_TANH, FW_ERF
        FW_RELU, FW_RELU2, FW_GELU, FW_GELU_TANH, FW_SIGMOID, FW_SILU, FW_SIN, FW_COS
        FW_LOG1P, FW_FLOOR, FW_CEIL, FW_ROUND, FW_ROUND_BY
        FW_ADD, FW_SUBTRACT, FW_MULTIPLY, FW_DIVIDE, FW_POWER, FW_MAXIMUM, FW_MINIMUM
        FW_GREATER, FW_EQUAL, FW_TANH_GRAD, FW_RELU2_GRAD
        FW_RELU_GRAD, FW_GELU_GRAD, FW_GELU_TANH_GRAD, FW_SIGMOID_GRAD, FW_SILU_GRAD
        FW_IS_GREATER, FW_IS_AT_LEAST, FW_IS_EQUAL, FW_IS_NAN, FW_IS_FINITE

    enum:
        FW_TILE_ROWS, FW_BAND_ROWS, FW_CARRY_ROW, FW_COMBINE_WIDTH, FW_INT8_BLOCK, FW_INT4_RUN
        FW_INT4_LINES, FW_ROTATED_RUN, FW_SPAN, FW_SPAN_QUERIES
        FW_DOT_ROWS, FW_DOT_COLS, FW_SPARSE_DEPTH, FW_PANEL_BYTES, FW_TRIANGLE_ROWS, FW_TINY_SIDE

    ctypedef void (*fw_map)(fw_size, const void*, int, const void*, int, void*) noexcept nogil
    ctypedef double (*fw_loss)(fw_size, const void*, fw_size, double, double, void*) noexcept nogil

    ctypedef struct fw_strip:
        fw_size rows, cols, depth
        const char* a
        fw_size a_row, a_depth
        const char* a_next
        const char* b
        fw_size b_depth, b_panel, b_ahead, ahead_step, streams
        char* c
        fw_size c_row
        const char* addend
        fw_size addend_row
        const char* carry
        const char* wanted
        fw_size wanted_row
        bint b_is_bfloat16

    ctypedef struct fw_sparse_strip:
        fw_size rows, cols
        const char* a
        fw_size a_row
        const uint64_t* masks
        const char* b
        char* sums
        bint resumes
        char* c
        fw_size c_row
        const char* addend
        fw_size addend_row
        uintptr_t ahead
        fw_size ahead_row

    ctypedef struct fw_band:
        fw_size rows, n
        const char* x
        fw_size x_row
        char* out
        fw_size out_row

    ctypedef struct fw_region:
        uintptr_t start
        size_t bytes

    ctypedef struct fw_share:
        double top, total

    ctypedef struct fw_query:
        const char* q
        char* out
        fw_share* share
        fw_size first, stop

    ctypedef struct fw_span:
        fw_size rows, first, stop, key_size, value_size
        fw_query[FW_SPAN_QUERIES] queries
        const char* keys
        const char* values
        fw_size value_row, value_line
        double scale
        char* scores
        char* sums
        fw_region while_scoring, while_mixing

    ctypedef struct fw_panel:
        fw_size rows, cols, first_col
        char* a
        fw_size a_row
        fw_size* order

    ctypedef struct fw_verdict:
        double bound, fraction, power, spread

    ctypedef struct fw_systems:
        fw_size count, n, cols
        const char* a
        fw_size a_sheet, a_row
        const char* b
        fw_size b_sheet, b_row
        char* x
        fw_size x_sheet, x_row
        fw_verdict* verdicts

    ctypedef struct fw_int8_block:
        pass

    ctypedef struct fw_rounding:
        fw_size depth, cols
        bint is_int4
        float* columns
        const float* feedback
        char* panel
        float* scales

    ctypedef struct fw_integer_strip:
        fw_size rows, cols, depth, lines
        const fw_int8_block* a
        fw_size a_step
        const char* b
        const float* scales
        const float* offsets
        const float* bias
        char* c
        fw_size c_row
        const char* ahead
        fw_size ahead_bytes

    ctypedef struct fw_update:
        double keep, rate, beta1, beta2, eps, unbias, grad_scale

    ctypedef struct fw_table:
        fw_size itemsize, lanes, tile_cols
        fw_map* map
        void (*strip)(const fw_strip*) noexcept nogil
        void (*packed_row)(const fw_strip*, fw_size) noexcept nogil
        void (*tiny)(const fw_strip*) noexcept nogil
        void (*pack)(fw_size, fw_size, fw_size, const char*, fw_size, fw_size, void*) noexcept nogil
        void (*mark_nonzeros)(const fw_band*, uint64_t*) noexcept nogil
        void (*sparse_strip)(const fw_sparse_strip*) noexcept nogil
        void (*hadamard)(fw_size, float*) noexcept nogil
        void (*round_columns)(const fw_rounding*) noexcept nogil
        void (*quantize)(
            fw_size, fw_size, const float*, const float*, fw_int8_block*, fw_size, bint
        ) noexcept nogil
        void (*int8_strip)(const fw_integer_strip*) noexcept nogil
        void (*int4_strip)(const fw_integer_strip*) noexcept nogil
        double (*sum)(fw_size, const void*) noexcept nogil
        double (*dot)(fw_size, const void*, const void*) noexcept nogil
        double (*squares)(fw_size, const void*) noexcept nogil
        void (*dots)(const fw_band*, const fw_band*, double[][FW_DOT_COLS]) noexcept nogil
        double (*largest)(fw_size, const void*) noexcept nogil
        double (*smallest)(fw_size, const void*) noexcept nogil
        fw_size (*find)(fw_size, const void*, double) noexcept nogil
        void (*combine)(
            fw_size, fw_size, const char*, fw_size, const fw_size*, const void*, void*
        ) noexcept nogil
        void (*score_span)(const fw_span*) noexcept nogil
        void (*weigh_span)(fw_span*) noexcept nogil
        void (*mix_span)(const fw_span*) noexcept nogil
        void (*join_span)(
            fw_size, const void*, const fw_share*, double, void*, fw_share*
        ) noexcept nogil
        void (*softmax)(const fw_band*, fw_size, double) noexcept nogil
        void (*softmax_grad)(const fw_band*, const char*, fw_size, double) noexcept nogil
        fw_loss loss_of_logits, loss_of_probs
        void (*layer_norm)(const fw_band*, const void*, const void*, double, bint) noexcept nogil
        void (*layer_norm_grad)(
            const fw_band*, const char*, fw_size, const void*, double, bint, void*, void*
        ) noexcept nogil
        void (*rotate)(fw_size, fw_size, const void*, int, const void*, void*) noexcept nogil
        void (*lstm_cell)(fw_size, void*, const void*, void*, void*) noexcept nogil
        void (*lstm_cell_grad)(
            fw_size, const void*, const void*, const void*, const void*, void*, void*
        ) noexcept nogil
        void (*dropout)(fw_size, const void*, uint64_t, uint32_t, double, void*) noexcept nogil
        void (*adam)(fw_size, const fw_update*, void*, const void*, void*, void*) noexcept nogil
        void (*sgd)(fw_size, const fw_update*, void*, const void*, void*) noexcept nogil
        fw_size (*lu_panel)(const fw_panel*) noexcept nogil
        void (*cholesky_panel)(const fw_panel*) noexcept nogil
        void (*substitute)(const fw_band*, const char*, fw_size, fw_size, bint) noexcept nogil
        double (*equilibrate)(const fw_band*, double*, double*) noexcept nogil
        bint (*scale_in)(
            const fw_band*, const fw_size*, const double*, const double*
        ) noexcept nogil
        bint (*scale_out)(const fw_band*, const double*) noexcept nogil
        double (*longest_row)(const fw_band*) noexcept nogil
        bint (*residual)(const fw_strip*, double) noexcept nogil
        bint (*take_step)(const fw_band*, bint) noexcept nogil
        void (*tiny_systems)(const fw_systems*) noexcept nogil


# Does items start to stop - 1 of a job. Returns 0, or 1 if it ran out of memory.
ctypedef int (*Task)(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil

cdef enum:
    # Scratch slots: a task holds its own work, such as attention's scores, while the product packs.
    PACKING, OWN_WORK

cdef enum:
    # The cycles of work that repay handing them to a thread that is awake, and waking one.
    SHARE_CYCLES = 4096
    CHUNK_CYCLES = 16384

cdef const fw_table* table_for(Py_ssize_t itemsize) noexcept nogil
cdef int threads_for(double cycles) noexcept nogil
cdef int share(Task task, const void* job, Py_ssize_t count, double cycles) noexcept nogil
cdef int run(Task task, const void* job, Py_ssize_t count, double cycles) except -1
cdef void note_weights(const void* start, size_t size) noexcept
cdef char* scratch(int slot, size_t size) noexcept nogil
cdef char* allocate(size_t size) noexcept
cdef void release(void* block, size_t size) noexcept
