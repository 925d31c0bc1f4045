/* Copies a block of an operand into panels that the tile reads from start to end. */

/* A square of NARROW_LANES: source's rows become out's columns. */
INLINE void transpose_square(const char *source, fw_size stride, real *out, fw_size width) {
    const narrow a = load_narrow(source), b = load_narrow(source + stride);
#if REAL_BYTES == 4
    const narrow c = load_narrow(source + 2 * stride), d = load_narrow(source + 3 * stride);
    const narrow ab_low = SHUFFLE(a, b, 0, 4, 1, 5), ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
    const narrow cd_low = SHUFFLE(c, d, 0, 4, 1, 5), cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
    const narrow rows[] = {SHUFFLE(ab_low, cd_low, 0, 1, 4, 5), SHUFFLE(ab_low, cd_low, 2, 3, 6, 7),
                           SHUFFLE(ab_high, cd_high, 0, 1, 4, 5),
                           SHUFFLE(ab_high, cd_high, 2, 3, 6, 7)};
#else
    const narrow rows[] = {SHUFFLE(a, b, 0, 2), SHUFFLE(a, b, 1, 3)};
#endif
    UNROLL for (int r = 0; r < NARROW_LANES; r++) memcpy(out + r * width, &rows[r], sizeof(narrow));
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
    if (count % LANES && width % LANES == 0)
        for (fw_size p = 0; p < depth; p++)
            store(out + p * width + count / LANES * LANES, LANES, splat(0));
    if (count_stride == REAL_BYTES) {
        for (fw_size p = 0; p < depth; p++, source += depth_stride, out += width)
            EACH_VECTOR(count, store(out + i, lanes, load((const real *)source + i, lanes)));
        return;
    }
    const fw_size square_count = depth_stride == REAL_BYTES ? count - count % NARROW_LANES : 0;
    const fw_size square_depth = depth - depth % NARROW_LANES;
    for (fw_size j = 0; j < square_count; j += NARROW_LANES)
        for (fw_size p = 0; p < square_depth; p += NARROW_LANES)
            transpose_square(source + j * count_stride + p * REAL_BYTES, count_stride,
                             out + p * width + j, width);
    for (fw_size p = square_count == count ? square_depth : 0; p < depth; p++)
        for (fw_size j = p < square_depth ? square_count : 0; j < count; j++)
            out[p * width + j] = *(const real *)(source + p * depth_stride + j * count_stride);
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
        pack_panel(depth, count - done < width ? count - done : width, width,
                   source + done * count_stride, depth_stride, count_stride,
                   (real *)out + done * depth);
}
