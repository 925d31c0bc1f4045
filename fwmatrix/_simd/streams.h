/* One row times packed weights waits on memory, which delivers half as much again to a few long
 * streams as to one. So the panels are cut into runs, and a tile takes a panel from each. */

#define STREAMS 4
#define STREAM_LEAD 1536 /* bytes by which the prefetch is ahead */

/* The columns in each run but the last. */
INLINE fw_size stream_cols(fw_size cols) {
    return ((cols - 1) / (STREAMS * TILE_COLS) + 1) * TILE_COLS;
}

/* Into the L2 cache. The hint for data that is read only once costs a fifth on a Zen 4. */
INLINE void fetch_stream(const char *line) {
    UNROLL for (int byte = 0; byte < PANEL_ROW; byte += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)line + STREAM_LEAD + byte), 0, 2);
}

#define EACH_STREAM(count)                                                                       \
    UNROLL for (int r = 0; r < count; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)

/* Each sum runs in the tile's order, a block of depth at a time, and so has the tile's bits. */
INLINE void row_tile(const int count, const int halves, const fw_strip *s, fw_size block_depth,
                     fw_size col, fw_size apart) {
    const fw_size gap = apart / TILE_COLS * s->b_panel, depth = s->depth, cols = s->cols;
    const char *b = s->b + col / TILE_COLS * s->b_panel;
    const real *a = (const real *)s->a, *addend = (const real *)s->addend;
    real *c = (real *)s->c;
    for (fw_size p = 0; p < depth; addend = c) {
        const fw_size stop = least(p + block_depth, depth);
        vec sums[STREAMS][TILE_VECTORS] = {{{0}}};
        for (; p < stop; p += 1 + halves, b += PANEL_ROW) {
            const vec first = splat(a[p]), second = splat(halves && p + 1 < stop ? a[p + 1] : 0);
            UNROLL for (int r = 0; r < count; r++) fetch_stream(b + r * gap);
            EACH_STREAM(count) {
                const vec w = load((const real *)(b + r * gap) + v * LANES, LANES);
                sums[r][v] += first * (halves ? half_of(w, 0) : w);
                if (halves) sums[r][v] += second * half_of(w, 1);
            }
        }
        EACH_STREAM(count) {
            const fw_size j = col + r * apart + v * LANES, lanes = least(cols - j, LANES);
            if (lanes <= 0) continue;
            store(c + j, lanes, addend ? sums[r][v] + load(addend + j, lanes) : sums[r][v]);
        }
    }
}

static void packed_row(const fw_strip *s, fw_size block_depth) {
#define ROW_TILE(count)                                                                          \
    case count:                                                                                  \
        if (REAL_BYTES == 4 && s->b_is_bfloat16) row_tile(count, 1, s, block_depth, col, apart); \
        else row_tile(count, 0, s, block_depth, col, apart);                                     \
        break;
    const fw_size apart = stream_cols(s->cols);
    for (fw_size col = 0; col < apart; col += TILE_COLS)
        switch ((s->cols - 1 - col) / apart + 1) { ROW_TILE(1) ROW_TILE(2) ROW_TILE(3) ROW_TILE(4) }
}
