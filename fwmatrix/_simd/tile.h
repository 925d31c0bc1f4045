/* The matrix product's register tile. See fw_strip. */

#define TILE_COLS (TILE_VECTORS * LANES)
#define PANEL_ROW (TILE_VECTORS * VECTOR_BYTES)
#define CACHE_LINE 64

/* The first three are constants wherever this is inlined, so the sums stay in registers. */
INLINE void accumulate(const int rows, const int vectors, const int streams, const fw_strip *s,
                       fw_size a_row, fw_size a_depth, const char *b, fw_size b_depth,
                       fw_size last_lanes, vec sums[][TILE_VECTORS]) {
    const fw_size stream = streams ? s->depth * PANEL_ROW / streams : 0, step = s->ahead_step;
    const char *a = s->a;
    uintptr_t ahead = (uintptr_t)b + s->b_ahead;
    /* Unrolled by hand, it would make GCC move the sums from register to register. */
    _Pragma("GCC unroll 4") for (fw_size p = s->depth; p > 0; p--, a += a_depth, b += b_depth) {
        vec across[TILE_VECTORS];
        UNROLL for (int i = 0; i < streams; i++)
            __builtin_prefetch((const void *)(ahead + i * stream), 0, 2);
        ahead += step;
        UNROLL for (int v = 0; v < vectors; v++)
            across[v] = load((const real *)b + v * LANES, v < vectors - 1 ? LANES : last_lanes);
        UNROLL for (int r = 0; r < rows; r++) {
            const vec down = splat(*(const real *)(a + r * a_row));
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += down * across[v];
        }
    }
}

INLINE vec half_of(vec pairs, const int upper) {
    return (vec)(upper ? (bits)pairs & 0xffff0000 : (bits)pairs << 16);
}

/* One step of depth, from the lower or the upper halves of a line of bfloat16. */
INLINE void add_halves(const int rows, const int vectors, const int upper, const char *a,
                       fw_size a_row, const char *b, vec sums[][TILE_VECTORS]) {
    vec across[TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++)
        across[v] = half_of(load((const real *)b + v * LANES, LANES), upper);
    UNROLL for (int r = 0; r < rows; r++) {
        const vec down = splat(((const real *)(a + r * a_row))[upper]);
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += down * across[v];
    }
}

/* `accumulate` for bfloat16, in the same order. The rows of a are contiguous. */
INLINE void accumulate_halves(const int rows, const int vectors, const int streams,
                              const fw_strip *s, const char *b, vec sums[][TILE_VECTORS]) {
    const fw_size stream = s->depth * PANEL_ROW / (2 * streams), step = 2 * s->ahead_step;
    const fw_size a_row = s->a_row;
    const char *a = s->a;
    uintptr_t ahead = (uintptr_t)b + (s->streams ? s->b_ahead : 0);
    for (fw_size p = s->depth / 2; p > 0; p--, a += 2 * REAL_BYTES, b += PANEL_ROW, ahead += step) {
        UNROLL for (int i = 0; i < streams; i++)
            __builtin_prefetch((const void *)(ahead + i * stream), 0, 2);
        add_halves(rows, vectors, 0, a, a_row, b, sums);
        __asm__("" : "+r"(b)); /* loading the line again needs fewer registers than keeping it */
        add_halves(rows, vectors, 1, a, a_row, b, sums);
    }
    if (s->depth % 2) add_halves(rows, vectors, 0, a, a_row, b, sums);
}

/* Writes the last vector of each row, where it is not a whole one. */
static void store_edge(const fw_strip *s, const vec *edge, fw_size col, fw_size lanes) {
    for (fw_size r = 0; r < s->rows; r++) {
        vec sum = edge[r];
        if (s->addend) sum += load((const real *)(s->addend + r * s->addend_row) + col, lanes);
        store((real *)(s->c + r * s->c_row) + col, lanes, sum);
    }
}

INLINE void tile(const int rows, const int vectors, const fw_strip *s, const char *b,
                 fw_size col, fw_size last_lanes) {
    const fw_size c_row = s->c_row;
    char *c = s->c + col * REAL_BYTES;
    vec sums[FW_TILE_ROWS][TILE_VECTORS];

    if (s->carry) {
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = load((const real *)(s->carry + r * FW_CARRY_ROW) + col + v * LANES, LANES);
    } else UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
        UNROLL for (int byte = 0; byte < vectors * VECTOR_BYTES; byte += CACHE_LINE)
            __builtin_prefetch(c + r * c_row + byte, 1);
    }

    /* The usual strides are spelled out, as constants cost no instructions. */
    const int panel = vectors == TILE_VECTORS && s->b_depth == PANEL_ROW;
    const int in_rows = panel && s->a_depth == REAL_BYTES, whole = rows == FW_TILE_ROWS;
    if (REAL_BYTES == 4 && s->b_is_bfloat16 && s->streams == 4)
        accumulate_halves(rows, vectors, 4, s, b, sums);
    else if (REAL_BYTES == 4 && s->b_is_bfloat16)
        accumulate_halves(rows, vectors, 1, s, b, sums);
    else if (in_rows && s->streams == 4)
        accumulate(rows, vectors, 4, s, s->a_row, REAL_BYTES, b, PANEL_ROW, LANES, sums);
    else if (in_rows && s->streams == 2)
        accumulate(rows, vectors, 2, s, s->a_row, REAL_BYTES, b, PANEL_ROW, LANES, sums);
    else if (in_rows && s->streams == 1)
        accumulate(rows, vectors, 1, s, s->a_row, REAL_BYTES, b, PANEL_ROW, LANES, sums);
    else if (in_rows && whole)
        accumulate(rows, vectors, 0, s, s->a_row, REAL_BYTES, b, PANEL_ROW, LANES, sums);
    else if (panel && whole && s->a_row == REAL_BYTES && s->a_depth == rows * REAL_BYTES)
        accumulate(rows, vectors, 0, s, REAL_BYTES, rows * REAL_BYTES, b, PANEL_ROW, LANES, sums);
    else if (last_lanes < LANES && s->b_depth != PANEL_ROW)
        accumulate(rows, vectors, 0, s, s->a_row, s->a_depth, b, s->b_depth, last_lanes, sums);
    else
        accumulate(rows, vectors, 0, s, s->a_row, s->a_depth, b, s->b_depth, LANES, sums);

    const char *addend = s->addend;
    const fw_size addend_row = s->addend_row;
    vec edge[FW_TILE_ROWS];
    UNROLL for (int v = 0; v < vectors; v++) {
        const fw_size i = col + v * LANES;
        if (v == vectors - 1 && last_lanes < LANES) {
            UNROLL for (int r = 0; r < rows; r++) edge[r] = sums[r][v];
            store_edge(s, edge, i, last_lanes);
            return;
        }
        if (addend) UNROLL for (int r = 0; r < rows; r++)
            sums[r][v] += load((const real *)(addend + r * addend_row) + i, LANES);
        UNROLL for (int r = 0; r < rows; r++)
            store((real *)(c + r * c_row) + v * LANES, LANES, sums[r][v]);
    }
}

/* A function for each shape: inlined into one, they would run short of registers. */
#define DEFINE_TILE(rows, vectors)                                                               \
    static void tile_##rows##_by_##vectors(const fw_strip *s, const char *b, fw_size col,        \
                                           fw_size last_lanes) {                                 \
        tile(rows, vectors, s, b, col, last_lanes);                                              \
    }
#define TILE_ENTRY(rows, vectors) [vectors - 1][rows - 1] = tile_##rows##_by_##vectors,
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v)
#if TILE_VECTORS == 4
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

EACH_SHAPE(DEFINE_TILE)
static void (*const TILES[TILE_VECTORS][FW_TILE_ROWS])(const fw_strip *, const char *, fw_size,
                                                      fw_size) = {EACH_SHAPE(TILE_ENTRY)};

static void strip(const fw_strip *s) {
    const char *b = s->b;
    /* The next rows of a arrive a few lines with each tile, rather than stall its first. */
    const fw_size next_bytes = s->a_next ? s->depth * REAL_BYTES : 0;
    fw_size fetched = 0;
    for (fw_size col = 0; col < s->cols; col += TILE_COLS, b += s->b_panel) {
        for (int line = 0; line < TILE_VECTORS * VECTOR_BYTES / 32 && fetched < next_bytes; line++) {
            UNROLL for (int r = 0; r < FW_TILE_ROWS; r++)
                __builtin_prefetch(s->a_next + r * s->a_row + fetched, 0, 2);
            fetched += CACHE_LINE;
        }
        if (s->wanted) UNROLL for (int r = 0; r < FW_TILE_ROWS; r++)
            UNROLL for (int byte = 0; byte < PANEL_ROW; byte += CACHE_LINE)
                __builtin_prefetch(s->wanted + r * s->wanted_row + col * REAL_BYTES + byte, 0, 2);
        const fw_size cols = s->cols - col < TILE_COLS ? s->cols - col : TILE_COLS;
        const fw_size vectors = (cols + LANES - 1) / LANES, last = cols - (vectors - 1) * LANES;
        TILES[vectors - 1][s->rows - 1](s, b, col, last);
    }
}

/* One row of c. Each sum runs in the tile's order, and so has the tile's bits. */
INLINE void row_in_place(const fw_size depth, fw_size cols, const char *a, fw_size a_depth,
                         const char *b, fw_size b_depth, real *restrict c) {
    EACH_VECTOR(cols, {
        vec sum = {0};
        _Pragma("GCC unroll 8") for (fw_size p = 0; p < depth; p++)
            sum += splat(*(const real *)(a + p * a_depth)) *
                   load((const real *)(b + p * b_depth) + i, lanes);
        store(c + i, lanes, sum);
    });
}

/* A product too small or too shallow to repay packing b, whose rows it reads in place and never
 * past their end. A constant depth keeps a's row in registers. */
static void tiny(const fw_strip *strip) {
    const fw_strip s = *strip;
#define EACH_ROW_AT(depth)                                                                       \
    for (fw_size r = 0; r < s.rows; r++)                                                         \
    row_in_place(depth, s.cols, s.a + r * s.a_row, s.a_depth, s.b, s.b_depth,                    \
                 (real *)(s.c + r * s.c_row))
    switch (s.depth) {
    case 1: EACH_ROW_AT(1); break;
    case 2: EACH_ROW_AT(2); break;
    case 3: EACH_ROW_AT(3); break;
    case 4: EACH_ROW_AT(4); break;
    case 5: EACH_ROW_AT(5); break;
    case 6: EACH_ROW_AT(6); break;
    case 7: EACH_ROW_AT(7); break;
    case 8: EACH_ROW_AT(8); break;
    default: EACH_ROW_AT(s.depth);
    }
}
