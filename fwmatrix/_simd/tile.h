/* The matrix product's register tile. See fw_strip. */

#define TILE_COLS (TILE_VECTORS * LANES)
#define CACHE_LINE 64

#define STREAMS 4 /* memory delivers more to several streams of reads than to one */

/* rows and vectors are constants wherever these are inlined, so the sums stay in registers. */
INLINE void add_outer_product(const int rows, const int vectors, const char *a, fw_size a_row,
                              const char *b, vec sums[][TILE_VECTORS]) {
    vec across[TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) across[v] = load((const real *)b + v * LANES, LANES);
    UNROLL for (int r = 0; r < rows; r++) {
        const vec down = splat(*(const real *)(a + r * a_row));
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += down * across[v];
    }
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
    const fw_size a_row = s->a_row, a_depth = s->a_depth, b_depth = s->b_depth;
    const fw_size c_row = s->c_row, addend_row = s->addend_row;
    const char *a = s->a, *addend = s->addend;
    char *c = s->c + col * REAL_BYTES;
    vec sums[FW_TILE_ROWS][TILE_VECTORS];

    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
        UNROLL for (int byte = 0; byte < vectors * VECTOR_BYTES; byte += CACHE_LINE)
            __builtin_prefetch(c + r * c_row + byte, 1);
    }

    fw_size p = s->depth;
    if (s->ahead_bytes) {
        const fw_size step = s->ahead_bytes, stream = p / STREAMS * b_depth;
        uintptr_t ahead = (uintptr_t)b + s->b_ahead;
        for (; p >= STREAMS; p -= STREAMS, ahead += step)
            for (int i = 0; i < STREAMS; i++, a += a_depth, b += b_depth) {
                for (fw_size byte = 0; byte < step; byte += CACHE_LINE)
                    __builtin_prefetch((const void *)(ahead + i * stream + byte), 0, 2);
                add_outer_product(rows, vectors, a, a_row, b, sums);
            }
    }
    _Pragma("GCC unroll 2") for (; p > 0; p--, a += a_depth, b += b_depth)
        add_outer_product(rows, vectors, a, a_row, b, sums);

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

/* The tile for the strip's height: one copy of the loop for each shape. */
INLINE void tile_of_width(const int vectors, const fw_strip *s, const char *b, fw_size col,
                          fw_size last_lanes) {
    switch (s->rows) {
    case 1: tile(1, vectors, s, b, col, last_lanes); break;
    case 2: tile(2, vectors, s, b, col, last_lanes); break;
    case 3: tile(3, vectors, s, b, col, last_lanes); break;
    case 4: tile(4, vectors, s, b, col, last_lanes); break;
    case 5: tile(5, vectors, s, b, col, last_lanes); break;
    default: tile(6, vectors, s, b, col, last_lanes);
    }
}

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
        const fw_size cols = s->cols - col < TILE_COLS ? s->cols - col : TILE_COLS;
        const fw_size vectors = (cols + LANES - 1) / LANES, last = cols - (vectors - 1) * LANES;
        if (vectors == TILE_VECTORS) tile_of_width(TILE_VECTORS, s, b, col, last);
#if TILE_VECTORS == 4
        else if (vectors == 3) tile_of_width(3, s, b, col, last);
        else if (vectors == 2) tile_of_width(2, s, b, col, last);
#endif
        else tile_of_width(1, s, b, col, last);
    }
}

/* A product too small to repay packing b, whose rows it reads in place and never past their end.
 * Each sum runs in the tile's order, and so has the tile's bits. */
static void tiny(const fw_strip *s) {
    const fw_size cols = s->cols, depth = s->depth, a_depth = s->a_depth, b_depth = s->b_depth;
    for (fw_size r = 0; r < s->rows; r++) {
        const char *a = s->a + r * s->a_row;
        real *c = (real *)(s->c + r * s->c_row);
        fw_size col = 0;
        for (; col + NARROW_LANES <= cols; col += NARROW_LANES) {
            const char *b = s->b + col * REAL_BYTES;
            narrow sum = {0};
            for (fw_size p = 0; p < depth; p++)
                sum += *(const real *)(a + p * a_depth) * load_narrow(b + p * b_depth);
            memcpy(c + col, &sum, sizeof sum);
        }
        for (; col < cols; col++) {
            narrow sum = {0};
            for (fw_size p = 0; p < depth; p++)
                sum += *(const real *)(a + p * a_depth) *
                       (narrow){((const real *)(s->b + p * b_depth))[col]};
            c[col] = sum[0];
        }
    }
}
