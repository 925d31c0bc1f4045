/* Rounds columns of weights to int8 or int4, one to a lane. See fw_rounding. */

enum { RUN = FW_INT4_RUN, ROWS_FED_AT_ONCE = 8 };

typedef struct {
    vec low, step; /* level i stands for low + i step */
} grid;

/* Up to RUN weights of each column. */
typedef struct {
    int count;
    vec weights[RUN], wanted[RUN]; /* the second make up for the errors of the runs before */
    const float *feedback;         /* the square of it that belongs to the run, or NULL */
    fw_size feedback_row;
} run_of_weights;

INLINE vec nearest(vec x, float low, float high) {
    return (smaller(larger(x, splat(low)), splat(high)) + ROUNDER) - ROUNDER;
}

/* Gives each weight a level from 0 to `top`, and returns the loss. */
static vec round_run(const run_of_weights *run, grid g, float top, vec *levels) {
    const vec inverse = 1 / g.step;
    vec loss = splat(0), fed[RUN];
    if (run->feedback) memset(fed, 0, sizeof fed);
    for (int p = 0; p < run->count; p++) {
        const vec wanted = (run->feedback ? run->wanted[p] + fed[p] : run->wanted[p]) - g.low;
        const vec level = levels[p] = nearest(wanted * inverse, 0, top);
        const vec miss = wanted - level * g.step;
        if (!run->feedback) {
            loss += miss * miss;
            continue;
        }
        const float *shares = run->feedback + p * run->feedback_row;
        const vec error = run->weights[p] - (g.low + level * g.step);
        loss += miss * miss * shares[p];
        for (int later = p + 1; later < run->count; later++) fed[later] += error * shares[later];
    }
    return loss;
}

/* The grid of int4 with the least loss, among those whose ends lie near the run's extremes. Its
 * step is 16 times a whole number up to 127, and its lowest level that number times -255 to 0. */
static grid best_grid(const run_of_weights *run) {
    static const float margins[] = {-0.3f, -0.1f, 0.1f, 0.3f, 0.55f}; /* inwards, in steps */
    enum { MARGINS = sizeof margins / sizeof *margins };
    vec low = splat(0), high = splat(0), least_loss = splat(INFINITY), levels[RUN];
    for (int p = 0; p < run->count; p++)
        low = smaller(run->wanted[p], low), high = larger(run->wanted[p], high);
    grid best = {splat(0), splat(16)};
    for (int i = 0; i < MARGINS * MARGINS; i++) {
        const float below = margins[i / MARGINS], above = margins[i % MARGINS];
        const vec step = nearest((high - low) / (16 * (15 + below + above)), 1, 127);
        const vec zero = nearest(-low / step - 16 * below, 0, 255);
        const grid tried = {-zero * step, 16 * step};
        const vec loss = round_run(run, tried, 15, levels);
        best.low = choose(loss < least_loss, tried.low, best.low);
        best.step = choose(loss < least_loss, tried.step, best.step);
        least_loss = smaller(loss, least_loss);
    }
    return best;
}

/* `columns` holds the errors of the rows before `first`, and the weights from there on. */
static void open_run(const fw_rounding *r, fw_size first, run_of_weights *run) {
    const vec *columns = (const vec *)r->columns;
    run->count = first < r->depth ? least(r->depth - first, RUN) : 0;
    run->feedback = r->feedback && run->count ? r->feedback + first * (r->depth + 1) : NULL;
    run->feedback_row = r->depth;
    for (int p = 0; p < run->count; p++) run->wanted[p] = run->weights[p] = columns[first + p];
    for (int p = 0; run->feedback && p < run->count; p += ROWS_FED_AT_ONCE) {
        /* The last rows of a weight may overlap the ones before them. */
        const fw_size row = least(first + p, r->depth - ROWS_FED_AT_ONCE);
        vec sums[ROWS_FED_AT_ONCE] = {{0}};
        for (fw_size i = 0; i < first; i++)
            UNROLL for (int j = 0; j < ROWS_FED_AT_ONCE; j++)
                sums[j] += columns[i] * r->feedback[i * r->depth + row + j];
        for (int j = first + p - row; j < ROWS_FED_AT_ONCE; j++)
            run->wanted[row + j - first] += sums[j];
    }
}

INLINE bits as_integers(vec x) { return (bits)__builtin_convertvector(x, ints); }

/* Four levels of each column, as the bytes of its lane. */
INLINE bits as_line(const vec *levels) {
    bits line = {0};
    UNROLL for (int i = 0; i < 4; i++) line |= as_integers(levels[i]) << 8 * i;
    return line;
}

INLINE void store_line(const fw_rounding *r, fw_size line, bits value) {
    store((real *)(r->panel + line * PANEL_ROW), LANES, (vec)value);
}

static void round_columns(const fw_rounding *r) {
    vec *columns = (vec *)r->columns, largest = splat(0);
    for (fw_size p = 0; p < r->depth; p++) largest = larger(magnitude(columns[p]), largest);
    /* In int4, the widest grid just spans the widest run that there could be. */
    const vec scale = larger(largest / (r->is_int4 ? 127 * 16 * 7.5f : 127), splat(1e-30f));
    const vec inverse = 1 / scale;
    for (fw_size p = 0; p < r->depth; p++) columns[p] *= inverse;
    store(r->scales, r->cols, scale);

    bits grids = {0};
    for (fw_size first = 0; first < r->depth || (r->is_int4 && first % (2 * RUN)); first += RUN) {
        run_of_weights run;
        open_run(r, first, &run);
        const grid g = r->is_int4 ? best_grid(&run) : (grid){splat(-128), splat(1)};
        vec levels[RUN];
        for (int p = run.count; p < RUN; p++) levels[p] = splat(r->is_int4 ? 0 : 128);
        round_run(&run, g, r->is_int4 ? 15 : 255, levels);
        for (int p = 0; run.feedback && p < run.count; p++)
            columns[first + p] -= g.low + levels[p] * g.step;
        if (!r->is_int4) {
            for (int p = 0; p < run.count; p += 4)
                store_line(r, (first + p) / 4, as_line(levels + p));
            continue;
        }
        const fw_size pair = first / (2 * RUN) * FW_INT4_LINES, half = first / RUN % 2;
        for (int p = 0; p < RUN; p += 8)
            store_line(r, pair + (half * RUN + p) / 8,
                       as_line(levels + p) | as_line(levels + p + 4) << 4);
        grids = grids >> 16 | as_integers(g.step / 16) << 16 | as_integers(-16 * g.low / g.step) << 24;
        if (half) store_line(r, pair + FW_INT4_LINES - 1, grids);
    }
}
