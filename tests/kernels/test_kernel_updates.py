import math

import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check, check_equal, exact
from kernel_inputs import SHAPES, SOURCES, WIDTHS, around, normal, special_at_each_place

from fwmatrix import Matrix, nn

OPTIONS = st.fixed_dictionaries(
    {"weight_decay": st.sampled_from([0, 0.1]), "grad_scale": st.sampled_from([1, 0.3])}
)
ADAM = st.tuples(  # t, lr, beta1, beta2, eps
    st.sampled_from([1, 2, 100, 10**6]),
    st.sampled_from([1e-3, 0.5]),
    st.sampled_from([0.9, 0]),
    st.sampled_from([0.999, 0.5, 0]),
    st.sampled_from([1e-8, 0.1]),
)
RULES = {
    "adam": lambda w, dw, m, v: nn.adam_update(w, dw, m, v, 3, weight_decay=0.1),
    "momentum": lambda w, dw, m, v: nn.sgd_update(w, dw, 0.1, velocity=m, momentum=0.9),
    "plain": lambda w, dw, m, v: nn.sgd_update(w, dw, 0.1, weight_decay=0.1),
}


def check_adam(w, dw, m, v, settings=(2, 0.1, 0.9, 0.999, 1e-8), **options):
    expected = twins.adam_update(*map(exact, (w, dw, m, v)), *settings, **options)
    nn.adam_update(w, dw, m, v, *settings, **options)
    check((w, m, v), expected)


def check_momentum(w, dw, velocity, **options):
    expected = twins.sgd_update(exact(w), exact(dw), 0.1, exact(velocity), 0.9, **options)
    nn.sgd_update(w, dw, 0.1, velocity=velocity, momentum=0.9, **options)
    check((w, velocity), expected)


def state_for(shape, dtype):
    return normal(shape, dtype, 1), normal(shape, dtype, 2), abs(normal(shape, dtype, 3))


@given(SOURCES, SHAPES, ADAM, OPTIONS)
def test_adam(dtype, source, shape, settings, options):
    w, dw, m, v = (source.matrix(shape, dtype) for _ in range(4))
    check_adam(w, dw, m, source.laid_out(abs(v)), settings, **options)


@given(SOURCES, SHAPES, OPTIONS)
def test_sgd(dtype, source, shape, options):
    w, dw, velocity = (source.matrix(shape, dtype) for _ in range(3))
    expected, _ = twins.sgd_update(exact(w), exact(dw), 0.1, **options)
    nn.sgd_update(w, dw, 0.1, **options)
    check(w, expected)
    check_momentum(w, dw, velocity, **options)


def test_either_side_of_a_run(dtype):
    for n in [0, *around(2048, 4096)]:
        w, m, v = state_for(n, dtype)
        check_adam(w, normal(n, dtype), m, v)
        check_momentum(w, normal(n, dtype), m)


@pytest.mark.parametrize("rule", RULES)
def test_a_special_at_each_place_spoils_its_own_weight_alone(dtype, rule):
    for square in special_at_each_place(dtype):
        n = len(square)
        w, m, v = state_for((n, n), dtype)
        RULES[rule](w, nn.RowGradient(range(n), square, n), m, v)  # which goes row by row
        assert np.array_equal(~np.isfinite(w), np.eye(n))


@pytest.mark.parametrize("rule", RULES)
@given(source=SOURCES, width=WIDTHS | st.just(0), used=st.sets(st.integers(0, 5)).map(sorted))
def test_a_sparse_step_is_a_dense_one_on_its_rows(dtype, rule, source, width, used):
    values = source.matrix((len(used), width), dtype)
    state = [source.laid_out(each) for each in state_for((6, width), dtype)]
    expected = [np.array(each) for each in state]
    w, m, v = rows = [Matrix(each[used]) for each in expected]
    RULES[rule](w, values, m, v)
    RULES[rule](state[0], nn.RowGradient(used, values, 6), *state[1:])
    for result, whole, part in zip(state, expected, rows, strict=True):
        whole[used] = part
        check_equal(result, whole)


@pytest.mark.parametrize("rule", RULES)
def test_a_gradient_that_overlaps_the_weights_is_read_first(dtype, rule):
    room, m, v = state_for(41, dtype)
    w, *moments = (each[1:].copy() for each in (room, m, v))
    RULES[rule](w, room[:-1].copy(), *moments)
    RULES[rule](room[1:], room[:-1], m[1:], v[1:])
    assert [room[1:], m[1:], v[1:]] == [w, *moments]


RULES_FOR_ALL = {
    "adam": lambda steps: nn.adam_update_all([(*each, 3) for each in steps], weight_decay=0.1),
    "momentum": lambda steps: nn.sgd_update_all([each[:3] for each in steps], 0.1, momentum=0.9),
    "plain": lambda steps: nn.sgd_update_all(
        [(*each[:2], None) for each in steps], 0.1, weight_decay=0.1
    ),
}


def various_steps(dtype, tied):
    def step(shape, dw=None, kind=dtype):
        w, m, v = state_for(shape, kind)
        return w, normal(shape, kind) if dw is None else dw, m, v

    other = "float32" if dtype == "float64" else "float64"
    sparse = nn.RowGradient([1, 4], normal((2, 7), dtype), 6)
    steps = [step(5), step(0), step((300, 301)), step((6, 7), sparse), step(70001, kind=other)]
    if tied:  # the same weights twice, and then as another's gradient
        steps += [steps[2], step((300, 301), steps[2][0])]
    return [*steps, [each.T for each in step((4, 3))], step(9, normal(9, other)), step(3)]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_all_at_once_is_one_after_another(dtype, rule, tied, set_threads):
    set_threads(3)
    together, apart = various_steps(dtype, tied), various_steps(dtype, tied)
    RULES_FOR_ALL[rule](together)
    for step in apart:
        RULES[rule](*step)
    for (w, _, m, v), (same_w, _, same_m, same_v) in zip(together, apart, strict=True):
        assert [w, m, v] == [same_w, same_m, same_v]


def test_each_of_adams_steps_has_its_own_count(dtype):
    counts, dw = [1, 1, 7, 1], normal(9, dtype)
    together, apart = ([state_for(9, dtype) for _ in counts] for _ in range(2))
    nn.adam_update_all((w, dw, m, v, t) for (w, m, v), t in zip(together, counts, strict=True))
    for (w, m, v), t in zip(apart, counts, strict=True):
        nn.adam_update(w, dw, m, v, t)
    assert together == apart


@pytest.mark.parametrize("rule", RULES)
def test_one_bad_step_stops_them_all(dtype, rule):
    (w, m, v), dw = state_for(9, dtype), normal(9, dtype)
    with pytest.raises(ValueError, match="dw has shape"):
        RULES_FOR_ALL[rule]([(w, dw, m, v), (w, dw[1:], m, v)])
    assert (w, m, v) == state_for(9, dtype)


def test_moments_may_be_interleaved_with_the_weights(dtype):
    room = abs(normal((9, 3), dtype))
    check_adam(room[:, 0], normal(9, dtype), room[:, 1], room[:, 2])


def test_no_subnormal_is_left_in_the_state(dtype):
    """One row gets a gradient once. It is small enough for float64 to decay as far as float32."""
    tiny = np.finfo(dtype).smallest_normal
    w, m, v, velocity, zeros = (Matrix.zeros(3, 19, dtype=dtype) for _ in range(5))
    dw = zeros.copy()
    dw[1] = np.geomspace(tiny, tiny * 1e38, 19)
    for t in range(1, 1002):
        nn.adam_update(w, dw, m, v, t)
        nn.sgd_update(w, dw, 0.1, velocity=velocity, momentum=0.9)
        state, dw = np.abs([m, v, velocity]), zeros
        assert not ((state > 0) & (state < tiny)).any()
    assert m == velocity == zeros


def test_a_decaying_second_moment_skips_the_subnormals(dtype):
    w, m, v = (Matrix.zeros(19, dtype=dtype) for _ in range(3))
    v += float(np.finfo(dtype).smallest_normal)
    nn.adam_update(w, m.copy(), m, v, 1)
    assert v.max() == 0


@pytest.mark.parametrize("eps", [0, 1e-320])
def test_adam_without_eps_survives_gradients_whose_squares_vanish(dtype, eps):
    root = math.sqrt(np.finfo(dtype).smallest_normal)
    w, m, v = (Matrix.zeros(5, dtype=dtype) for _ in range(3))
    nn.adam_update(w, Matrix([0, root / 100, root, 30 * root, 1], dtype), m, v, 1, 0.5, eps=eps)
    assert w[0] == 0
    assert np.abs(w).max() <= 0.5 * (1 + 8 * np.finfo(dtype).eps)  # lr, after 16 roundings


@given(SOURCES, st.lists(SHAPES, min_size=1, max_size=3))
def test_global_norm(dtype, source, shapes):
    gradients = [source.matrix(shape, dtype) for shape in shapes]
    norm = nn.global_norm(iter(gradients))
    if all(np.isfinite(each).all() for each in gradients):
        check(norm, twins.global_norm([exact(each) for each in gradients]))
    else:
        assert not math.isfinite(norm)


def test_global_norm_over_the_whole_range(dtype):
    info = np.finfo(dtype)
    for exponent in range(info.minexp - info.nmant, info.maxexp - 3):
        unit = 2.0**exponent
        # Scaled by the largest element, the squares are 9/16 and 1: nothing is rounded.
        assert nn.global_norm([Matrix([3 * unit, 0, -4 * unit], dtype)]) == 5 * unit


def test_global_norm_of_sparse_and_of_no_gradients():
    assert nn.global_norm([nn.RowGradient([7], [[3, 4]], 9), [12], Matrix.zeros(0, 2)]) == 13
    assert nn.global_norm([]) == nn.global_norm([Matrix.zeros(3)]) == 0
