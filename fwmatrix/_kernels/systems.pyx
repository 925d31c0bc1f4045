"""Square systems in float64: scaled, factored, judged, solved and refined, by one LU each.

Operands have contiguous rows and are not empty, and stacks broadcast. Nothing here fails on a
singular or non-finite matrix. A bound that reaches the doubtful limit gives way to an estimate of
the condition number, or to infinity if the LU is not to be trusted. The caller then takes care.
"""

from libc.math cimport INFINITY, fabs, frexp, isnan, ldexp, rint, sqrt
from libc.stdint cimport int8_t, uint64_t
from libc.string cimport memcpy

from fwmatrix._kernels.blocking cimport Plane, moved, plane_of, transposed
from fwmatrix._kernels.factor cimport (
    SLAB_BYTES, Triangle, factor_lu, padded_row, run_stack, substitute
)
from fwmatrix._kernels.grid cimport Grid, ceil_div, grid_of, round_up
from fwmatrix._kernels.random cimport random_bits
from fwmatrix._runtime.core cimport (
    FW_PANEL_BYTES, FW_TINY_SIDE, OWN_WORK, fw_band, fw_strip, fw_systems, fw_table, run, scratch,
    share, table_for
)


cdef extern from *:
    int trailing_zeros "__builtin_ctzll"(uint64_t bits) nogil


cdef enum:
    PROBES = 8  # the chance that so many random ones underestimate a norm tenfold is 1e-7
    ALWAYS_REFINED = 32  # up to this size, so that exercises come out in round numbers
    MOST_STEPS = 3
    MILD_SPREAD = 64  # undoing such scales magnifies no error much
    SLAB = SLAB_BYTES // 8
    RESIDUAL_ROWS = 64  # in one item
    NO_BIT = 4096  # stands for the place of the lowest bit of 0
    KEPT_BITS = 60  # a grain that lies further below a determinant cannot show in it


cdef struct Job:
    const fw_table* ops
    Grid a, b, x
    Refinement refinement
    Limits limits
    fw_verdict* verdicts


# One matrix's work: lu holds the factors of row_factors a col_factors, with its rows in `order`.
cdef struct System:
    const fw_table* ops
    Py_ssize_t n, swaps
    Plane a, lu
    Py_ssize_t* order
    double* row_factors
    double* col_factors
    double* weights  # of the power method
    char* spare  # for the probes, and then for `scaled`
    Plane scaled  # what lu held before it was factored, if the solution is to be refined
    Plane b, x
    Py_ssize_t cols
    fw_verdict* verdict


cdef int solve(
    double[:, :, :] a, double[:, :, :] b, Refinement refinement, Limits limits, double[:, :, :] x,
    fw_verdict* verdicts,
) except -1:
    """x = inverse(a) b, and a bound for each matrix."""
    cdef Job job = Job(
        table_for(8), grid_of(a), grid_of(b), grid_of(x), refinement, limits, verdicts
    )
    return start(&job, a.shape[1])


cdef int judge(double[:, :, :] a, Limits limits, fw_verdict* verdicts) except -1:
    """A bound and a determinant for each matrix."""
    cdef Grid none = Grid(NULL, 8, [a.shape[0], a.shape[1], 0], [0, 0, 0])
    cdef Job job = Job(table_for(8), grid_of(a), none, none, NEVER, limits, verdicts)
    return start(&job, PROBES)


cdef int start(const Job* job, Py_ssize_t spare_cols) except -1:
    cdef Py_ssize_t n = job.a.shape[1], sheets = job.x.shape[0], cols = job.x.shape[2]
    cdef Py_ssize_t work_bytes = (n + 4) * padded_row(n, 8) + n * padded_row(spare_cols, 8)
    cdef double cycles = 1000 + 200.0 * n + <double>n * n * (n / 3.0 + cols + 40) / 8
    if n <= FW_TINY_SIDE and cols <= PROBES and job.refinement != ALWAYS:
        return run_stack(tiny_task, job, ceil_div(sheets, job.ops.lanes), work_bytes, cycles)
    return run_stack(solve_task, job, sheets, work_bytes, cycles)


cdef int tiny_task(const void* context, Py_ssize_t group, char* work) noexcept nogil:
    """A vector's worth of systems at once, and then singly any that this does not settle."""
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t sheet, first = group * job.ops.lanes, n = job.a.shape[1]
    cdef Plane a = plane_of(&job.a, first), b = plane_of(&job.b, first), x = plane_of(&job.x, first)
    cdef fw_systems systems = fw_systems(
        min(job.ops.lanes, job.x.shape[0] - first), n, job.x.shape[2], a.data, job.a.strides[0],
        a.row, b.data, job.b.strides[0], b.row, x.data, job.x.strides[0], x.row,
        job.verdicts + first,
    )
    job.ops.tiny_systems(&systems)
    for sheet in range(first, first + systems.count):
        if isnan(job.verdicts[sheet].bound) or is_doubtful(job, job.verdicts + sheet):
            if solve_task(job, sheet, work):
                return 1
        elif systems.cols == 0:
            round_determinant(n, plane_of(&job.a, sheet), job.verdicts + sheet, <int*>work)
    return 0


cdef int solve_task(const void* context, Py_ssize_t sheet, char* work) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef System s = system_in(job, sheet, work)
    cdef bint has_grown
    cdef fw_band band
    if factor(&s, &has_grown):
        return 1
    if is_doubtful(job, s.verdict):
        if has_grown:
            s.verdict.bound = INFINITY
        elif estimate_condition(&s, job.limits.singular):
            return 1
    if job.x.shape[2] == 0:
        find_determinant(&s)
        return 0
    if job.refinement == ALWAYS or (
        job.refinement == IF_NEEDED
        and (s.n <= ALWAYS_REFINED or s.verdict.spread > MILD_SPREAD or has_grown)
    ):
        s.scaled = Plane(s.spare, s.lu.row, 8)
        band = band_of(s.n, s.n, s.a, s.scaled)
        s.ops.scale_in(&band, s.order, s.row_factors, s.col_factors)
    elif has_grown:
        s.verdict.bound = INFINITY
    s.b, s.x, s.cols = plane_of(&job.b, sheet), plane_of(&job.x, sheet), job.x.shape[2]
    return share(slabs_task, &s, ceil_div(s.cols, SLAB), <double>s.n * s.n * s.cols / 8)


cdef inline bint is_doubtful(const Job* job, const fw_verdict* verdict) noexcept nogil:
    """A determinant is not refined, so it can lose digits to uneven scales from a lower bound."""
    if job.x.shape[2] == 0 and verdict.spread > MILD_SPREAD and job.limits.singular < INFINITY:
        return verdict.bound >= min(16 * job.a.shape[1], job.limits.doubtful)
    return verdict.bound >= job.limits.doubtful


cdef inline System system_in(const Job* job, Py_ssize_t sheet, char* work) noexcept nogil:
    cdef System s
    cdef Py_ssize_t row = padded_row(job.a.shape[1], 8)
    s.ops, s.n, s.verdict = job.ops, job.a.shape[1], job.verdicts + sheet
    s.a, s.lu, s.scaled.data = plane_of(&job.a, sheet), Plane(work + 4 * row, row, 8), NULL
    s.order, s.row_factors = <Py_ssize_t*>work, <double*>(work + row)
    s.col_factors, s.spare = <double*>(work + 2 * row), s.lu.data + s.n * row
    s.weights = <double*>(work + 3 * row)
    return s


cdef inline fw_band band_of(Py_ssize_t rows, Py_ssize_t cols, Plane x, Plane out) noexcept nogil:
    return fw_band(rows, cols, x.data, x.row, out.data, out.row)


cdef int factor(System* s, bint* has_grown) noexcept nogil:
    """The bound is the longest row of the scaled matrix times the longest of its inverse."""
    cdef Py_ssize_t i
    cdef fw_band band = band_of(s.n, s.n, s.a, s.lu)
    for i in range(s.n):
        s.order[i] = i
    s.verdict.spread = s.ops.equilibrate(&band, s.row_factors, s.col_factors)
    cdef bint is_whole = s.ops.scale_in(&band, s.order, s.row_factors, s.col_factors)
    band = band_of(s.n, s.n, s.lu, s.lu)
    cdef double longest = s.ops.longest_row(&band)
    if factor_lu(s.ops, s.n, s.n, s.lu, s.order, &s.swaps):
        return 1
    # The factors' elements can grow as 2 ** n, and their errors with them.
    has_grown[0] = s.n > PROBES and s.ops.longest_row(&band) > longest * s.n * s.n

    cdef Plane images = Plane(s.spare, FW_PANEL_BYTES, 8)
    write_probes(s.n, <double*>images.data)
    if apply_inverse(s, images, PROBES if s.n > PROBES else round_up(s.n, s.ops.lanes)):
        return 1
    band = band_of(s.n, min(s.n, PROBES), images, images)
    s.verdict.bound = sqrt(longest * s.ops.longest_row(&band))
    if not is_whole or s.verdict.spread == INFINITY:
        s.verdict.bound = INFINITY
    return 0


cdef int estimate_condition(System* s, double singular) noexcept nogil:
    """The root of the spectral radius of (A ∘ A)(X ∘ X), for the scaled A and its inverse X.

    It takes three steps of the power method. (X ∘ X) w holds the squared lengths of the rows of
    X sqrt(diag(w)), which the probes measure. If the estimate is still falling, or lies far below
    the bound, another scaling would solve the system better, and the bound becomes infinite.
    So it does near the `singular` limit, where the probes' error could change the verdict.
    """
    cdef Plane images = Plane(s.spare, FW_PANEL_BYTES, 8)
    cdef double* probes = <double*>s.spare
    cdef double growth = s.n, before = 0
    cdef Py_ssize_t i, j
    cdef int step
    cdef bint is_regular = s.verdict.bound < singular
    if not (is_regular or is_null_vector(s, probes, 1 / singular)):
        s.verdict.bound = INFINITY
        return 0
    for step in range(3):
        if step:  # `factor` left the images of the first
            write_probes(s.n, probes)
            for i in range(s.n):
                for j in range(PROBES):
                    probes[i * PROBES + j] *= sqrt(s.weights[i] / growth)
            if apply_inverse(s, images, PROBES):
                return 1
        before, growth = growth, reweigh(s, probes)
    cdef double estimate = sqrt(growth)
    cdef bint is_steady = 2 * growth >= before and estimate * s.n >= s.verdict.bound
    if is_steady and (is_regular or min(estimate, s.verdict.bound) >= 4 * singular):
        s.verdict.bound = min(s.verdict.bound, estimate)
    else:
        s.verdict.bound = INFINITY
    return 0


cdef bint is_null_vector(const System* s, const double* images, double error) noexcept nogil:
    """Whether relative errors of that size in A's elements could take the first image to zero.
    Otherwise the LU's errors alone may have made it long, as by filling in a triangle's zeros."""
    cdef Py_ssize_t i, j
    cdef double term, total, sizes
    cdef const double* row
    for i in range(s.n):
        row, total, sizes = <const double*>moved(s.a, i, 0).data, 0, 0
        for j in range(s.n):
            term = row[j] * s.row_factors[i] * s.col_factors[j] * images[j * PROBES]
            total += term
            sizes += fabs(term)
        if not fabs(total) <= error * sizes < INFINITY:
            return False
    return True


cdef double reweigh(System* s, double* images) noexcept nogil:
    """The weights become A ∘ A times the squared lengths of the images' rows. Returns their sum."""
    cdef Py_ssize_t i, j
    cdef double squares, total = 0
    cdef const double* row
    for i in range(s.n):
        squares = 0
        for j in range(min(s.n, PROBES)):
            squares += images[i * PROBES + j] * images[i * PROBES + j]
        images[i] = sqrt(squares) * s.col_factors[i]
    for i in range(s.n):
        row, squares = <const double*>moved(s.a, s.order[i], 0).data, 0
        for j in range(s.n):
            squares += (row[j] * s.row_factors[s.order[i]] * images[j]) ** 2
        s.weights[i] = squares
        total += squares
    return total


cdef inline void write_probes(Py_ssize_t n, double* probes) noexcept nogil:
    """Columns whose images have rows about as long as the inverse's. The identity, if it fits."""
    cdef Py_ssize_t i, j
    cdef uint64_t bits
    for i in range(n):
        if n <= PROBES:
            memcpy(probes + i * PROBES, &ONE_AMID_ZEROS[PROBES - 1 - i], FW_PANEL_BYTES)
            continue
        bits = random_bits(0, i)
        for j in range(PROBES):  # each byte is a number whose variance is 1 / PROBES
            probes[i * PROBES + j] = (<int8_t>(bits >> 8 * j) + 0.5) * (1.0 / 209)


cdef double[2 * PROBES - 1] ONE_AMID_ZEROS = [0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0]


cdef inline int apply_inverse(const System* s, Plane x, Py_ssize_t cols) noexcept nogil:
    """x becomes -inverse(L U) x."""
    return (
        substitute(s.ops, Triangle(s.n, s.lu, True, True), x, cols)
        or substitute(s.ops, Triangle(s.n, s.lu, False, False), x, cols)
    )


cdef int slabs_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const System* s = <const System*>context
    cdef Py_ssize_t slab
    for slab in range(first, stop):
        if solve_slab(s, slab * SLAB, min(SLAB, s.cols - slab * SLAB)):
            return 1
    return 0


cdef int solve_slab(const System* s, Py_ssize_t col, Py_ssize_t cols) noexcept nogil:
    """y is the negated solution of the scaled system. Doubt makes the bound infinite."""
    cdef Py_ssize_t row = round_up(cols * 8, FW_PANEL_BYTES), width = round_up(cols, s.ops.lanes)
    cdef Plane y = Plane(scratch(OWN_WORK, 3 * s.n * row), row, 8)
    if y.data == NULL:
        return 1
    cdef fw_band band = band_of(s.n, cols, moved(s.b, 0, col), y)
    cdef bint is_sound = s.ops.scale_in(&band, s.order, s.row_factors, NULL), fits = True
    if s.scaled.data:
        memcpy(moved(y, s.n, 0).data, y.data, s.n * row)
    if apply_inverse(s, y, width) or (s.scaled.data and refine(s, y, width, &fits)):
        return 1
    band = band_of(s.n, cols, y, moved(s.x, 0, col))
    if not (s.ops.scale_out(&band, s.col_factors) and is_sound and fits):
        s.verdict.bound = INFINITY
    return 0


cdef int refine(const System* s, Plane y, Py_ssize_t cols, bint* fits) noexcept nogil:
    """The right sides lie below y, and there is room for a step below them."""
    cdef Plane step = moved(y, 2 * s.n, 0)
    cdef fw_strip sums = residual_of(s.n, cols, s.n, s.scaled, y, moved(y, s.n, 0), step)
    cdef fw_band band = band_of(s.n, cols, step, y)
    cdef int turn
    for turn in range(MOST_STEPS + 1):
        # Rounding y, and then a sum of n products, would leave up to (n + 1) eps / 2 of |a| |y|.
        fits[0] = s.ops.residual(&sums, (s.n + 1) * 2.0 ** -52 if turn else 0)
        if fits[0] or turn == MOST_STEPS:
            break
        if apply_inverse(s, step, cols):
            return 1
        fits[0] = s.ops.take_step(&band, turn == 0)
        if fits[0]:
            break
    return 0


cdef inline fw_strip residual_of(
    Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Plane a, Plane y, Plane b, Plane out
) noexcept nogil:
    cdef fw_strip sums
    sums.rows, sums.cols, sums.depth = m, n, k
    sums.a, sums.a_row, sums.a_depth = a.data, a.row, a.col
    sums.b, sums.b_depth = y.data, y.row
    sums.addend, sums.addend_row, sums.c, sums.c_row = b.data, b.row, out.data, out.row
    return sums


cdef int residual(double[:, :, :] a, double[:, :, :] x, double[:, :, :] out) except -1:
    """out += a x, in about twice the precision. a may have any strides."""
    cdef Job job
    job.ops, job.a, job.b, job.x = table_for(8), grid_of(a), grid_of(x), grid_of(out)
    cdef Py_ssize_t items = out.shape[0] * ceil_div(out.shape[1], RESIDUAL_ROWS)
    cdef double steps = <double>out.shape[0] * out.shape[1] * ceil_div(out.shape[2], job.ops.lanes)
    return run(residual_task, &job, items, 3 * steps * a.shape[2])


cdef int residual_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t item, sheet, row, m = job.x.shape[1], parts = ceil_div(m, RESIDUAL_ROWS)
    cdef Plane a, out
    cdef fw_strip sums
    for item in range(first, stop):
        sheet, row = item // parts, item % parts * RESIDUAL_ROWS
        a, out = moved(plane_of(&job.a, sheet), row, 0), moved(plane_of(&job.x, sheet), row, 0)
        sums = residual_of(
            min(RESIDUAL_ROWS, m - row), job.x.shape[2], job.a.shape[2], a,
            plane_of(&job.b, sheet), out, out,
        )
        job.ops.residual(&sums, 0)
    return 0


cdef void find_determinant(const System* s) noexcept nogil:
    cdef double fraction = -1 if s.swaps % 2 else 1
    cdef Py_ssize_t i
    cdef int shift
    s.verdict.power = 0
    for i in range(s.n):
        fraction *= element(s.lu, i, i) / (s.row_factors[i] * s.col_factors[i])
        if not 2.0 ** -400 < fabs(fraction) < 2.0 ** 400:
            fraction = frexp(fraction, &shift)
            s.verdict.power += shift
    s.verdict.fraction = fraction
    round_determinant(s.n, s.a, s.verdict, <int*>s.spare)


cdef void round_determinant(Py_ssize_t n, Plane a, fw_verdict* verdict, int* room) noexcept nogil:
    """Every term of a determinant is a multiple of its grain. So the nearest such multiple is the
    best guess, and whole numbers give a whole number. The fraction ends in [0.5, 1]."""
    cdef Py_ssize_t i, grain = 0
    cdef int shift = 0
    verdict.fraction = frexp(verdict.fraction, &shift)
    verdict.power += shift
    for i in range(n):  # one term's grain, which is at least as coarse
        grain += lowest_bit(element(a, i, i))
    if verdict.power - grain < KEPT_BITS:
        grain = max(grain_by_rows(n, a, room), grain_by_rows(n, transposed(a), room))
        shift = <int>min(max(verdict.power - grain, 0), KEPT_BITS)
        verdict.fraction = ldexp(rint(ldexp(verdict.fraction, shift)), -shift)


cdef Py_ssize_t grain_by_rows(Py_ssize_t n, Plane a, int* of_columns) noexcept nogil:
    """The places of each row's lowest bit, and of each column's in what is left, added up."""
    cdef Py_ssize_t i, j, total = 0
    cdef int of_row
    for i in range(n):
        of_row = NO_BIT
        for j in range(n):
            of_row = min(of_row, lowest_bit(element(a, i, j)))
        for j in range(n):
            of_columns[j] = min(
                of_columns[j] if i else NO_BIT, lowest_bit(element(a, i, j)) - of_row
            )
        total += of_row
    for j in range(n):
        total += of_columns[j]
    return total


cdef inline double element(Plane a, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return (<const double*>(a.data + i * a.row + j * a.col))[0]


cdef inline int lowest_bit(double x) noexcept nogil:
    """The e for which x is an odd multiple of 2 ** e."""
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    if x == 0:
        return NO_BIT
    return max(<int>(bits >> 52 & 2047), 1) - 1075 + trailing_zeros(bits | <uint64_t>1 << 52)
