/* Products of rounded rows with int8 or int4 weights. See fw_integer_strip. */

/* A tile has a row of sums for each of its rows of a; or if they are `apart`, for each of its
 * STREAMS. All four are constants wherever a tile is inlined, so the sums stay in registers. */
typedef struct {
    int rows, vectors, is_int4, apart;
} tile_form;

/* The rows of a tile of full height. Without a dot product there are 16 registers, and six rows of
 * int4's runs would leave too few of them for the nibbles. */
#define TALL_ROWS(is_int4) ((is_int4) && !HAS_DOT ? 4 : FW_TILE_ROWS)

/* Where a tile is in its operands, and in what it prefetches. */
typedef struct {
    const fw_int8_block *a;
    const char *b;
    fw_size gap; /* between streams, in bytes */
    uintptr_t ahead;
    size_t step, line;
} cursor;

typedef ints tile_sums[FW_TILE_ROWS][TILE_VECTORS];

#define EACH_SUM(t)                                                                              \
    UNROLL for (int r = 0; r < t.rows; r++) UNROLL for (int v = 0; v < t.vectors; v++)

INLINE const fw_int8_block *block_of(tile_form t, const cursor *at, int r) {
    return at->a + (t.apart ? 0 : r);
}

INLINE ints weights_of(tile_form t, const cursor *at, fw_size line, int r, int v) {
    const char *b = at->b + line * PANEL_ROW + (t.apart ? r * at->gap : 0);
    return (ints)load((const real *)b + v * LANES, LANES);
}

/* Called once for each line. A tile of full height prefetches what its strip names, as two
 * streams, and a lower one the next panel. */
INLINE void fetch(tile_form t, cursor *at, fw_size line) {
    if (t.apart) {
        UNROLL for (int r = 0; r < t.rows; r++) fetch_stream(at->b + line * PANEL_ROW + r * at->gap);
    } else if (t.rows == TALL_ROWS(t.is_int4)) {
        __builtin_prefetch((const void *)(at->ahead += at->step), 0, 2);
        __builtin_prefetch((const void *)(at->ahead + at->gap), 0, 2);
    } else {
        const size_t offset = at->line % STREAMS * at->step + at->line / STREAMS * PANEL_ROW;
        UNROLL for (int byte = 0; byte < PANEL_ROW; byte += CACHE_LINE)
            __builtin_prefetch((const void *)(at->ahead + offset + byte), 0, 2);
        at->line++;
    }
}

/* sums = each row's block times the next `count` int8 weights. */
INLINE void int8_sums(tile_form t, tile_sums sums, cursor *at, fw_size count) {
    const int32_t to_signed = WEIGHT_OFFSET ? 0 : (int32_t)0x80808080;
    const fw_size lines = (count + 3) / 4;
    EACH_SUM(t) sums[r][v] = block_of(t, at, r)->excess + (ints){0};
    _Pragma("GCC unroll 2") for (fw_size line = 0; line < lines; line++) {
        fetch(t, at, line);
        EACH_SUM(t) sums[r][v] = add_products(sums[r][v], weights_of(t, at, line, r, v) ^ to_signed,
                                              block_of(t, at, r)->values + 4 * line);
    }
    UNROLL for (int r = 0; r < t.rows; r++)
        for (uint32_t left = block_of(t, at, r)->spilled; !HAS_DOT && left; left &= left - 1) {
            const int line = __builtin_ctz(left);
            UNROLL for (int v = 0; v < t.vectors; v++)
                sums[r][v] = add_products(sums[r][v], weights_of(t, at, line, r, v),
                                          block_of(t, at, r)->rest + 4 * line);
        }
    at->b += lines * PANEL_ROW;
}

/* sums += 16 step a . (nibbles - CENTRE), for one of the two runs whose values are from `first` on. */
INLINE void add_run(tile_form t, tile_sums sums, cursor *at, fw_size first, const int run) {
    tile_sums runs;
    EACH_SUM(t)
        runs[r][v] = (CENTRE ? block_of(t, at, r)->starts[first / FW_INT4_RUN + run] : 0) + (ints){0};
    UNROLL for (int p = run * FW_INT4_RUN; p < (run + 1) * FW_INT4_RUN; p += 4) {
        if (p % 8 == 0) fetch(t, at, p / 8);
        EACH_SUM(t) {
            const ints nibbles = weights_of(t, at, p / 8, r, v) >> p % 8 & 0x0f0f0f0f;
            const int8_t *four = block_of(t, at, r)->values + first + p;
            runs[r][v] = add_small_products(runs[r][v], nibbles, four);
            KEEP_IN_REGISTER(runs[r][v]);
        }
    }
    EACH_SUM(t) {
        const ints steps = weights_of(t, at, FW_INT4_LINES - 1, r, v) >> 16 * run & 127;
        sums[r][v] = add_run_times(sums[r][v], runs[r][v], steps << 4);
    }
}

/* The same as int8_sums, for int4. */
INLINE void int4_sums(tile_form t, tile_sums sums, cursor *at, fw_size count) {
    EACH_SUM(t) sums[r][v] = (ints){0};
    for (fw_size p = 0; p < count; p += 2 * FW_INT4_RUN, at->b += FW_INT4_LINES * PANEL_ROW) {
        add_run(t, sums, at, p, 0);
        add_run(t, sums, at, p, 1);
        fetch(t, at, FW_INT4_LINES - 1);
        EACH_SUM(t) { /* plus step (16 CENTRE - zero) sum(a), for both runs */
            const unsigned_shorts grids =
                (unsigned_shorts)weights_of(t, at, FW_INT4_LINES - 1, r, v);
            const ints of_a = in_each_lane(block_of(t, at, r)->runs + p / FW_INT4_RUN);
            const unsigned_shorts offsets = (grids & 127) * (16 * CENTRE - (grids >> 8));
            sums[r][v] = add_dot_of_shorts(sums[r][v], (shorts)offsets, (shorts)of_a);
        }
    }
}

/* Streams are `apart` columns from one another. A tall tile moves `ahead` on by `step` a line. */
INLINE void integer_tile(tile_form t, const fw_integer_strip *s, fw_size row, fw_size col,
                         fw_size apart, uintptr_t *ahead, size_t step) {
    const fw_size panel = PANEL_ROW * s->lines, c_row = t.apart ? apart * REAL_BYTES : s->c_row;
    const char *b = s->b + col / TILE_COLS * panel + col % TILE_COLS * 4;
    char *c = s->c + row * s->c_row + col * REAL_BYTES;
    cursor at = {NULL, b, apart / TILE_COLS * panel, (uintptr_t)b + panel, panel / STREAMS, 0};
    if (ahead) at.ahead = *ahead, at.step = step, at.gap = s->ahead_bytes / 2;
    vec totals[FW_TILE_ROWS][TILE_VECTORS];
    EACH_SUM(t) {
        totals[r][v] = splat(0);
        if (v * VECTOR_BYTES % CACHE_LINE == 0)
            __builtin_prefetch(c + r * c_row + v * VECTOR_BYTES, 1);
    }

    for (fw_size left = s->depth, block = row; left > 0; left -= FW_INT8_BLOCK, block += s->a_step) {
        tile_sums sums;
        at.a = s->a + block;
        if (t.is_int4) int4_sums(t, sums, &at, least(left, FW_INT8_BLOCK));
        else int8_sums(t, sums, &at, least(left, FW_INT8_BLOCK));
        EACH_SUM(t)
            totals[r][v] += __builtin_convertvector(sums[r][v], vec) * block_of(t, &at, r)->scale;
    }
    if (ahead) *ahead = at.ahead;

    const fw_integer_strip own = *s; /* which the stores cannot change */
    EACH_SUM(t) {
        const fw_size j = col + v * LANES + (t.apart ? r * apart : 0);
        const fw_size lanes = least(own.cols - j, LANES);
        if (lanes <= 0) continue;
        const vec bias = own.bias ? load(own.bias + j, lanes) : splat(0);
        const float offset = own.offsets[row + (t.apart ? 0 : r)];
        store((real *)(c + r * c_row) + v * LANES, lanes,
              totals[r][v] * (load(own.scales + j, lanes) * HEADROOM) + offset + bias);
    }
}

/* Across a tile of full height. With 32 registers, that leaves room for the totals too. */
#define TALL_VECTORS 2

INLINE void tall_tiles(const int is_int4, const fw_integer_strip *s, fw_size rows) {
    const tile_form t = {TALL_ROWS(is_int4), TALL_VECTORS, is_int4, 0};
    const fw_size width = TALL_VECTORS * LANES;
    const fw_size tiles = rows / t.rows * ((s->cols - 1) / width + 1);
    const size_t step = least(s->ahead_bytes / (2 * tiles * s->lines) + 1, CACHE_LINE);
    uintptr_t ahead = (uintptr_t)s->ahead;
    for (fw_size col = 0; col < s->cols; col += width)
        for (fw_size row = 0; row < rows; row += t.rows)
            integer_tile(t, s, row, col, 0, &ahead, step);
}

#define LOW_TILE(rows, is_apart)                                                                 \
    case rows:                                                                                   \
        if (is_apart || rows < TALL_ROWS(is_int4))                                               \
            integer_tile((tile_form){rows, TILE_VECTORS, is_int4, is_apart}, s, row, col, apart, \
                         NULL, 0);                                                               \
        break;

/* The rows from `row` on, which are fewer than a tile's. */
INLINE void low_tiles(const int is_int4, const fw_integer_strip *s, fw_size row) {
    const fw_size rows = s->rows - row, apart = rows == 1 ? stream_cols(s->cols) : s->cols;
    for (fw_size col = 0; col < apart; col += TILE_COLS) {
        if (rows > 1) switch (rows) { LOW_TILE(2, 0) LOW_TILE(3, 0) LOW_TILE(4, 0) LOW_TILE(5, 0) }
        else switch ((s->cols - 1 - col) / apart + 1) {
            LOW_TILE(1, 1) LOW_TILE(2, 1) LOW_TILE(3, 1) LOW_TILE(4, 1)
        }
    }
}

/* Inlined into one function, the tiles would run short of registers. */
#define DEFINE_STRIP(name, is_int4)                                                              \
    static __attribute__((noinline)) void name##_tall(const fw_integer_strip *s, fw_size rows) { \
        tall_tiles(is_int4, s, rows);                                                            \
    }                                                                                            \
    static void name(const fw_integer_strip *s) {                                                \
        const fw_size tall = s->rows - s->rows % TALL_ROWS(is_int4);                             \
        if (tall) name##_tall(s, tall);                                                          \
        if (tall < s->rows) low_tiles(is_int4, s, tall);                                         \
    }

DEFINE_STRIP(int8_strip, 0)
DEFINE_STRIP(int4_strip, 1)
