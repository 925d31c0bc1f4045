/* Copies a block of an operand into panels that the tile reads from start to end. */

/* Rows that are `run` apart trade runs of that many lanes: the odd ones of the upper row for the
 * even ones of the lower. Doing so for each power of two transposes the square. */
#define TRADE(rows, run)                                                                         \
    UNROLL for (int r = 0; r + run < LANES; r++) if (!(r & run)) {                               \
        const vec upper = rows[r], lower = rows[r + run];                                        \
        rows[r] = SHUFFLE(upper, lower, EACH_LANE(EVEN_RUNS, run));                              \
        rows[r + run] = SHUFFLE(upper, lower, EACH_LANE(ODD_RUNS, run));                         \
    }

/* `count` rows of `depth` numbers, each at most LANES, become the columns of out. Rows of zeros
 * follow them, up to `lanes`. */
INLINE void transpose_square(fw_size depth, fw_size count, fw_size lanes, const char *source,
                             fw_size stride, real *out, fw_size width) {
    vec rows[LANES];
    UNROLL for (int r = 0; r < LANES; r++)
        rows[r] = r < count ? load((const real *)(source + r * stride), depth) : splat(0);
    TRADE(rows, 8) TRADE(rows, 4) TRADE(rows, 2) TRADE(rows, 1)
    UNROLL for (int p = 0; p < LANES; p++) if (p < depth) store(out + p * width, lanes, rows[p]);
}

/* One panel, from a source that is contiguous along the depth. */
static void pack_transposed(fw_size depth, fw_size count, fw_size width, const char *source,
                            fw_size stride, real *out) {
    for (fw_size j = 0; j < count; j += LANES, source += LANES * stride) {
        const fw_size rows = least(count - j, LANES);
        const fw_size lanes = least(width - j, LANES);
        fw_size p = 0;
        if (rows == LANES)
            for (; p + LANES <= depth; p += LANES)
                transpose_square(LANES, LANES, LANES, source + p * REAL_BYTES, stride,
                                 out + p * width + j, width);
        for (; p < depth; p += LANES)
            transpose_square(least(depth - p, LANES), rows, lanes, source + p * REAL_BYTES, stride,
                             out + p * width + j, width);
    }
}

INLINE void copy_row(const fw_size width, const char *from, real *to) {
    if (width % LANES) memcpy(to, from, width * REAL_BYTES);
    else UNROLL for (int i = 0; i < width; i += LANES)
        store(to + i, LANES, load((const real *)from + i, LANES));
}

/* Whole panels of contiguous rows. A few rows go to every panel before the next few, so that
 * the source is read in runs long enough for the hardware to prefetch. */
INLINE void pack_runs(fw_size depth, fw_size panels, const fw_size width, const char *source,
                      fw_size depth_stride, real *out) {
    enum { ROWS_AT_ONCE = 8 };
    for (fw_size first = 0; first < depth; first += ROWS_AT_ONCE) {
        for (fw_size panel = 0; panel < panels; panel++) {
            const char *from = source + first * depth_stride + panel * width * REAL_BYTES;
            real *to = out + (panel * depth + first) * width;
            if (first + ROWS_AT_ONCE <= depth)
                UNROLL for (int p = 0; p < ROWS_AT_ONCE; p++)
                    copy_row(width, from + p * depth_stride, to + p * width);
            else
                for (fw_size p = 0; p < depth - first; p++)
                    copy_row(width, from + p * depth_stride, to + p * width);
        }
    }
}

/* One panel, of any layout and any count up to width. */
static void pack_panel(fw_size depth, fw_size count, fw_size width, const char *source,
                       fw_size depth_stride, fw_size count_stride, real *out) {
    if (depth_stride == REAL_BYTES && count_stride != REAL_BYTES) {
        pack_transposed(depth, count, width, source, count_stride, out);
        return;
    }
    const fw_size whole = count / LANES * LANES, lanes = width % LANES ? count - whole : LANES;
    for (fw_size p = 0; p < depth; p++, source += depth_stride, out += width) {
        const real *row = (const real *)source;
        if (count_stride == REAL_BYTES) {
            for (fw_size j = 0; j < whole; j += LANES) store(out + j, LANES, load(row + j, LANES));
            if (whole < count) store(out + whole, lanes, load(row + whole, count - whole));
        } else {
            if (whole < count) store(out + whole, lanes, splat(0));
            for (fw_size j = 0; j < count; j++) out[j] = *(const real *)(source + j * count_stride);
        }
    }
}

static void pack(fw_size depth, fw_size count, fw_size width, const char *source,
                 fw_size depth_stride, fw_size count_stride, void *out) {
    fw_size done = 0;
    if (count_stride == REAL_BYTES && width == TILE_COLS) {
        pack_runs(depth, count / TILE_COLS, TILE_COLS, source, depth_stride, out);
        done = count - count % TILE_COLS;
    } else if (count_stride == REAL_BYTES && width == FW_TILE_ROWS) {
        pack_runs(depth, count / FW_TILE_ROWS, FW_TILE_ROWS, source, depth_stride, out);
        done = count - count % FW_TILE_ROWS;
    }
    for (; done < count; done += width)
        pack_panel(depth, least(count - done, width), width,
                   source + done * count_stride, depth_stride, count_stride,
                   (real *)out + done * depth);
}
