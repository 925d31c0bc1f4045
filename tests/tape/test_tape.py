"""Tape, grad, recorded numbers and custom rules: a gradient is right, or it is an error."""

import copy
import json
import math
import operator
import os
import pickle
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fwmatrix
from fwmatrix import Matrix, Tape, custom_gradient, detach, grad, nn, value_and_grad
from fwmatrix.testing import assert_close, assert_gradient

LOST = (TypeError, RuntimeError)


def square():
    return Matrix([[2, 1], [1, 3]])


def test_a_gradient_has_its_arguments_form():
    def f(params, k):
        return (params["w"] * params["more"][0]).sum() * k + params["more"][1][0]

    given = {"w": Matrix([1, 2], "float32"), "more": [3, (0.5,)]}
    value, (d_params, d_k) = value_and_grad(f, argnums=(0, 1))(given, 2.0)
    assert (value, d_k, type(value), type(d_k)) == (18.5, 9, float, float)
    assert d_params == {"w": Matrix([6, 6]), "more": [6, (1,)]}
    assert d_params["w"].dtype == "float32"


def test_what_a_function_does_not_use_gets_zeros():
    assert grad(lambda a, b: b.sum())(square(), square()) == Matrix.zeros(2, 2)
    assert grad(lambda x: 3.0)(1.0) == 0


def test_the_same_matrix_is_a_constant_in_another_place():
    a = square()
    assert grad(lambda x, y: x.hadamard(y).hadamard(a).sum())(a, a) == a.power(2)


def test_a_function_may_write_to_its_argument():
    def f(x):
        x *= 3
        x[0] = 0
        return x.power(2).sum()

    x = Matrix([1, 2])
    assert (grad(f)(x), x) == ([0, 36], [1, 2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(lambda a: a)(square()), TypeError, r"one number.*\(2, 2\)"),
        (lambda: grad(abs, 1)(1.0), TypeError, "argnums is 1"),
        (lambda: grad(abs)("text"), TypeError, "real numbers"),
        (lambda: Tape().watch(square()), RuntimeError, "within"),
        (lambda: Tape().backward(1.0), RuntimeError, "not computed"),
        (lambda: Tape().gradient(1.0, [square()]), ValueError, "did not watch"),
        (lambda: Tape().backward("loss"), TypeError, "number or a Matrix"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_tape_records_once_and_is_walked_once():
    with Tape() as tape:
        a = tape.watch(square())
        y = 2 * a
    with pytest.raises(ValueError, match="d_target"):
        tape.gradient(y, a)
    with pytest.raises(ValueError, match=r"\(2,\).*\(2, 2\)"):
        tape.gradient(y, a, [1, 1])
    assert tape.gradient(y, a[0], square()) == [4, 2]
    with pytest.raises(RuntimeError, match="once"):
        tape.gradient(y, a, square())
    with pytest.raises(RuntimeError, match="once"), tape:
        pass


def test_a_recorded_number_acts_as_a_float_and_ends_as_one():
    with Tape() as tape:
        x = tape.watch(Matrix([0.1, 0.2], "float32")).sum()
        plain = detach(x)
        results = [x + 1, 2 / x, x**3, -x, np.float64(2) * x, max(x, 0), sum([x, x]), x // 0.1]
        assert (str(x), f"{x:.2f}", x < 1, x == plain, bool(x)) == (str(plain), "0.30", 1, 1, 1)
        assert (x * Matrix([1], "float32")).dtype == "float32"
        assert copy.deepcopy(x) is x
        with pytest.raises(ZeroDivisionError):
            x / 0
    x = plain
    assert results == [x + 1, 2 / x, x**3, -x, 2 * x, x, x + x, x // 0.1]
    assert {type(result) for result in results} == {float}
    assert json.loads(json.dumps(results)) == results


def through_a_cache(a):
    caches = [nn.KeyValues()]
    nn.remember(caches, a, [2], kv_heads=1)
    return nn.cached_attention(Matrix([[1]]), caches, 1, lengths=[1]).sum()


EXITS = {
    "float": lambda a: float(a.sum()),
    "float of a Matrix": lambda a: float(a[0, :1]),
    "int": lambda a: int(a[0, 0]),
    "round": lambda a: round(a.det(), 2),
    "math": lambda a: math.exp(a.trace()),
    "tolist": lambda a: a.tolist()[0][0],
    "asarray": lambda a: np.asarray(a).sum(),
    "ufunc": lambda a: np.exp(a).sum(),
    "ufunc of a number": lambda a: np.exp(a.sum()),
    "added to an array": lambda a: np.ones(2).__iadd__(a.sum()),
    "array of numbers": lambda a: np.array([a[0, 0], a[0, 1]]).sum(),
    "function": lambda a: np.sum(a),
    "assigned to an array": lambda a: np.ones((2, 2)).__setitem__(..., a),
    "memoryview": lambda a: memoryview(a)[0, 0],
    "dlpack": lambda a: np.from_dlpack(a).sum(),
    "pickle": lambda a: pickle.loads(pickle.dumps(a)).sum(),
    "complex": lambda a: abs(a.sum() * 1j),
    "to_numpy": lambda a: fwmatrix.to_numpy(a).sum(),
    "an option": lambda a: Matrix.normal(2, std=a.sum()).sum(),
    "a backward": lambda a: nn.softmax_backward(a, a).sum(),
    "an update": lambda a: nn.sgd_update(square(), a, 0.1),
    "pack": lambda a: nn.linear(square(), nn.pack(a)).sum(),
    "top_log_probs": lambda a: nn.top_log_probs(a, 1)[0][0][1],
    "global_norm": lambda a: nn.global_norm([a]),
    "d_probs": lambda a: nn.cross_entropy(a, [0, 1], from_logits=True)[1].power(2).sum(),
    "a cache": lambda a: nn.attention(a, a, a, key_lengths=[2], key_starts=[0]).sum(),
    "keys that are kept": through_a_cache,
    "closure of a rule": lambda a: custom_gradient(lambda x: (x * a.sum(), abs))(1.0),
    **{name: getattr(Matrix, name) for name in ("eig", "eigvals", "null_space", "cond")},
}


@pytest.mark.parametrize("name", EXITS)
def test_a_value_cannot_slip_out(name):
    EXITS[name](square())
    with pytest.raises(LOST, match=r"fwmatrix\.detach"):
        grad(EXITS[name])(square())
    assert grad(lambda a: (EXITS[name](detach(a)), a.sum())[1])(square()) == Matrix.ones(2, 2)


def test_looking_is_no_leak():
    def f(a):
        seen = repr(a), a.to_latex(), a._repr_html_(), a == a, a.argmax(), 3 in a, a.allclose(a)
        assert all(seen)
        return a.sum()

    assert grad(f)(square()) == Matrix.ones(2, 2)


def test_detach_copies():
    a = square()
    detach(a)[0] = 0
    assert (a, detach(1.5), detach({"k": [a, "s"]})) == (square(), 1.5, {"k": [a, "s"]})
    assert grad(lambda a: a.hadamard(detach(a)).sum())(a) == a


def test_current_is_the_tape_that_records_on_this_thread():
    with ThreadPoolExecutor(1) as pool, Tape() as tape:
        assert Tape.current() is tape
        assert pool.submit(Tape.current).result() is None
    assert Tape.current() is None


def test_follows_says_what_has_a_gradient():
    with Tape() as tape:
        a = tape.watch(square())
        followed, others = [a, a[0], 2 * a, a.sum()], [square(), detach(a), 1.5, "text"]
    assert all(map(tape.follows, followed))
    assert not any(map(tape.follows, others))


def test_a_tape_follows_bound_weights_while_their_owner_is_trainable():
    class Owner:
        trainable, _grad = True, None

    def is_followed():
        with Tape() as tape:
            return tape.follows(weights.sum())

    owner = Owner()
    weights = nn.bind(square(), owner)
    with Tape() as tape:
        loss = weights.power(2).sum()
    tape.backward(loss)
    assert owner._grad == 2 * square()
    owner.trainable = False
    assert not is_followed()
    owner.trainable = True
    assert is_followed()
    nn.bind(weights, None)
    assert not is_followed()


def test_every_public_nn_function_is_covered():
    """By the table of rules, by EXITS, or as giving nothing that has a gradient."""
    cases = Path(__file__), Path(__file__).with_name("gradient_cases.py")
    text = "".join(path.read_text("utf-8") for path in cases)
    functions = [name for name in nn.__all__ if name.islower() and not name.endswith("_backward")]
    missing = {name for name in functions if f"nn.{name}" not in text}
    assert missing == {"adam_update_all", "sgd_update_all", "sample", "pack_columns"}


def test_an_update_between_recording_and_walking_changes_nothing():
    w, moments = square(), [Matrix.zeros(2, 2) for _ in range(2)]
    with Tape() as tape:
        loss = tape.watch(w).power(2).sum()
    nn.adam_update(w, square(), *moments, 1, lr=1)
    assert w != square()
    assert tape.gradient(loss, w) == 2 * square()


def test_the_last_of_two_writes_to_one_place_counts():
    def f(values):
        x = Matrix.zeros(2)
        x[[0, 0, 1]] = values
        return x.sum()

    assert grad(f)(Matrix([1, 2, 3])) == [0, 1, 1]


def test_a_matrix_whose_elements_share_memory_is_refused():
    windows = np.lib.stride_tricks.sliding_window_view(np.ones(4), 2)
    with Tape() as tape, pytest.raises(ValueError, match="share memory"):
        tape.watch(Matrix.from_numpy(windows))


def test_a_confidently_wrong_softmax_still_has_its_gradient():
    logits = Matrix([[200, -200]], "float32")
    assert grad(lambda x: nn.cross_entropy(nn.softmax(x), [1])[0])(logits) == [[1, -1]]


def test_a_repeated_eigenvalue_has_a_gradient_but_its_vectors_have_none():
    assert_close(grad(lambda a: a.eigh()[0].sum())(Matrix.identity(3)), np.eye(3))
    with pytest.raises(RuntimeError, match="repeated"):
        grad(lambda a: a.eigh()[1].sum())(Matrix.identity(3))


def test_a_tape_belongs_to_its_thread():
    with ThreadPoolExecutor(1) as pool, Tape() as tape:
        a = tape.watch(square())
        assert pool.submit(lambda: a * a).result() == [[5, 5], [5, 10]]
        assert pool.submit(grad(lambda x: x.hadamard(a).sum()), a).result() == square()
        with pytest.raises(TypeError, match="another thread"):
            pool.submit(Matrix.exp, 2 * a).result()
        loss = (a + pool.submit(Matrix.exp, a).result()).sum()
    with pytest.raises(RuntimeError, match="another thread"):
        tape.gradient(loss, a)


def test_floats_from_other_threads_do_not_pass_for_constants():
    def total(x):
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(lambda k: (k * x).sum(), [1, 2]))

    with pytest.raises(TypeError, match="another thread"):
        grad(total)(square())


def test_another_thread_may_predict_with_weights_that_are_being_trained():
    class Owner:
        trainable, _grad = True, None

    owner = Owner()
    weights = nn.bind(square(), owner)
    with ThreadPoolExecutor(1) as pool, Tape() as tape:
        loss = weights.sum()
        assert pool.submit(lambda: (2 * weights).sum()).result() == 14
    tape.backward(loss)
    assert owner._grad == Matrix.ones(2, 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_childs_threads_inherit_no_tape():
    code = """
        import os, threading
        from fwmatrix import Tape

        opened, done = threading.Event(), threading.Event()

        def record():
            with Tape():
                opened.set()
                done.wait()

        threading.Thread(target=record).start()
        opened.wait()
        if os.fork() == 0:
            threading.Thread(target=lambda: os._exit(Tape.current() is not None)).start()
            threading.Event().wait()
        done.set()
        print(os.wait()[1])
    """
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(code)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "0\n"


@pytest.mark.parametrize(
    ("function", "named", "advice"),
    [
        (lambda a: math.exp(a.sum()), "math", r"fwmatrix\.exp"),
        (lambda a: np.exp(a).sum(), "NumPy", "custom_gradient"),
        (lambda a: a.tolist()[0][0], "tolist", "index it"),
        (lambda a: a.cond(), "cond", "detach"),
        (lambda a: nn.global_norm([a]), "global_norm", "detach"),
    ],
)
def test_a_lost_gradient_names_its_operation(function, named, advice):
    with pytest.raises(TypeError, match=f"{named}.*{advice}"):
        grad(function)(square())


def test_an_array_whose_operators_would_change_is_refused():
    with pytest.raises(TypeError, match="matrix product"):
        value_and_grad(lambda w: (w**2).sum())(np.array([[1.0, 2], [3, 4]]))
    with pytest.raises(TypeError, match="matrix product"):
        grad(lambda k: ((k * np.ones((2, 2))) ** 2).sum())(1.0)
    assert grad(lambda w: w @ w)(np.array([1.0, 2])) == [2, 4]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
def test_a_number_meets_a_numpy_vector(name):
    t, operation = np.array([1.0, 2, 3]), getattr(operator, name)
    for function in (lambda k: operation(k, t).sum(), lambda k: operation(t, k).sum()):
        value, slope = value_and_grad(function)(2.0)
        assert value == pytest.approx(function(2.0), rel=1e-14)
        assert slope == pytest.approx((function(2 + 1e-6) - function(2 - 1e-6)) / 2e-6, rel=1e-7)


def zeroed(y, x):
    y[x <= 0] = 0
    return y


@pytest.mark.parametrize(
    "drop",
    [
        lambda y, x: fwmatrix.where(x > 0, y, 0),
        lambda y, x: fwmatrix.where(x > 0, (y + 1).log().exp() - 1, 0),
        lambda y, x: y[2:],
        lambda y, x: y[x > 0],
        lambda y, x: y[[2]],
        zeroed,
    ],
)
def test_an_element_that_is_not_used_has_no_gradient_whatever_its_slope(drop):
    x = Matrix([-1, 0, 4])
    assert_close(grad(lambda x: drop(x.sqrt(), x).sum())(x), [0, 0, 0.25])
    assert_close(fwmatrix.hessian(lambda x: drop(x.sqrt(), x).sum())(x), np.diag([0, 0, -1 / 32]))


def test_missing_data_that_is_masked_out_spoils_no_gradient():
    y = Matrix([1, math.nan, 3])
    assert grad(lambda k: fwmatrix.where(y.isnan(), 0, (k - y).power(2)).sum())(1.0) == -4


@pytest.mark.parametrize("identity", [lambda x: x.sqrt().power(2), lambda x: x.log().exp()])
def test_a_gradient_that_only_happens_to_be_zero_does_not_pass_for_unused(identity):
    x = Matrix([0, 4, -1])
    found = grad(lambda x: fwmatrix.where(x >= 0, identity(x), 0).sum())(x)
    assert_close(found, [math.nan, 1, 0], equal_nan=True)


def test_writes_through_lists_take_memory_in_proportion_to_what_they_write():
    def f(w):
        y = Matrix.zeros(20_000, 8)  # a copy of its places for each write would be 25 GB
        for i in range(len(y)):
            y[[i]] = w
        return y.sum()

    assert grad(f)(Matrix.ones(8)) == [20_000] * 8


def test_threads_take_gradients_at_once():
    w = Matrix.normal(20, 20, seed=0)
    f = grad(lambda x: ((x * w).tanh() * w).sum())
    inputs = [Matrix.normal(20, 20, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(f, inputs * 20)) == list(map(f, inputs)) * 20


def test_a_long_tape_neither_recurses_nor_takes_quadratic_time():
    def f(x):
        states = Matrix.zeros(50_000, 2)
        for t in range(1, len(states)):
            states[t] = states[t - 1].hadamard([1, 0]) + x
        return states[-1].sum()

    assert grad(f)(Matrix([1, 1])) == [49_999, 1]
    with Tape() as tape:  # dropped without being walked
        f(tape.watch(Matrix([1, 1])))


def test_a_tape_keeps_only_the_numbers_that_the_program_does():
    x = square()
    tracemalloc.start()
    try:
        with Tape() as tape:
            kept = [tape.watch(x).sum()]
            for _ in range(5000):
                kept[0] + 1
            kept.append(kept[0] * 2)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 5000 * 500  # a Step for each sum takes 300 bytes, and a Matrix 470 more
    assert [type(each) for each in kept] == [float, float]
    assert tape.gradient(kept[1], x).tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("dtypes", [("float64",) * 2, ("float32",) * 2, ("float32", "float64")])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (3, 1, 2), (2, 3, 5), (8, 8, 8), (9, 8, 8)])
def test_products_add_up_their_gradients_in_any_layout(dtypes, m, k, n):
    random = np.random.default_rng(0)
    a, b, w = (random.integers(-4, 5, shape) for shape in ((m, k), (k, n), (m, n)))

    def loss(A, B):
        products = [A @ B, (B.T @ A.T).T, A[::-1][::-1] @ B, A.T.copy().T @ B, A @ B]
        last = A[-1] @ B @ Matrix(w[-1]) + Matrix(w[:, -1]) @ (A @ B[:, -1])
        return sum(each.hadamard(w).sum() for each in products) + last

    weights = 5 * w
    weights[-1] += w[-1]
    weights[:, -1] += w[:, -1]
    d_a, d_b = grad(loss, (0, 1))(Matrix(a, dtypes[0]), Matrix(b, dtypes[1]))
    assert (d_a.dtype, d_b.dtype) == dtypes
    assert (d_a.tolist(), d_b.tolist()) == ((weights @ b.T).tolist(), (a.T @ weights).tolist())


def test_the_walk_frees_what_was_saved():
    constant = square()
    holders = sys.getrefcount(constant)
    with Tape() as tape:
        a = tape.watch(square())
        loss = (a * constant).sum()
    while_recorded = sys.getrefcount(constant)
    tape.gradient(loss, a)
    afterwards = sys.getrefcount(constant)
    assert (while_recorded, afterwards) == (holders + 1, holders)


@pytest.mark.parametrize(
    "cheap", [lambda x, v: nn.layer_norm(x, v, v), nn.rms_norm, lambda x, v: nn.gated(x)]
)
@pytest.mark.parametrize("changed", [None, "x", "v", "y"])
def test_a_cheap_result_is_made_again_as_it_was(cheap, changed):
    """`linear` does not save it, but does save a copy."""

    def loss(w, x, v, keep):
        parts = {"x": x.copy(), "v": v.copy()}
        parts["y"] = cheap(parts["x"], parts["v"])
        out = nn.linear(keep(parts["y"]), w[: parts["y"].shape[-1]])
        if changed:
            parts[changed] *= 3
        return (out + nn.linear(keep(parts["y"]), w[: parts["y"].shape[-1]])).tanh().sum()

    w, x, v = (Matrix.normal(*shape, seed=0) for shape in [(4, 2), (2, 3, 4), (4,)])
    found = []
    for keep in (lambda y: y, Matrix.copy):
        with Tape() as tape:
            watched = [tape.watch(each.copy()) for each in (w, x)]
            total = loss(*watched, v, keep)
        found.append(tape.gradient(total, watched))
    for remade, saved in zip(*found, strict=True):
        assert_close(remade, saved)


def test_overwritten_logits_keep_their_gradient_and_have_no_further_use():
    def loss(x, overwrite, reuse=False):
        logits = x.exp()  # whose rule needs it
        value = nn.cross_entropy(logits, [1, 0], from_logits=True, overwrite=overwrite)[0]
        return value + logits.sum() if reuse else value

    assert grad(loss)(square(), True) == grad(loss)(square(), False)
    with pytest.raises(RuntimeError, match="cross_entropy returns"):
        grad(loss)(square(), True, True)


@custom_gradient
def scaled_sine(x, factor, *, name=""):
    values = np.asarray(x)
    y = factor * np.sin(values)
    return (y, y.sum()), lambda d, d_sum: (
        (np.asarray(d) + d_sum) * factor * np.cos(values),
        ((np.asarray(d) + d_sum) * np.sin(values)).sum(),
    )


@pytest.mark.parametrize("operand", [lambda array: array, Matrix.from_numpy])
def test_a_numpy_buffer_may_be_refilled_in_the_loop(operand):
    def loss(w):
        buffer, total = np.zeros(2), 0.0
        x = operand(buffer)
        for row in ([1, 2], [3, 4], [3, 4], [0, 0]):
            buffer[:] = row
            total = total + w.hadamard(x).sum()
        return total

    assert grad(loss)(Matrix([1, 1])).tolist() == [7, 10]


def test_a_shared_constant_is_copied_once_however_often_it_is_read():
    resource = pytest.importorskip("resource")
    constant, x = np.eye(1500), Matrix.ones(1500)  # 18 MB, and 1.8 GB if copied each time
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with Tape() as tape:
        y = tape.watch(x)
        for _ in range(100):
            y = y * constant
        total = y.sum()
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    assert grown * (1 if sys.platform == "darwin" else 1024) < 10 * constant.nbytes
    assert tape.gradient(total, x).tolist() == [1] * 1500


def test_a_custom_rule_may_use_numpy():
    assert type(scaled_sine(square(), 2.0)[0]) is Matrix
    assert_gradient(scaled_sine, square(), 2.0)
    assert_gradient(lambda x: scaled_sine(x, 2.0, name="n")[1], square())


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        (lambda x: x, TypeError, "its rule"),
        (lambda x: (x, lambda d: None), RuntimeError, "no gradient for argument 0"),
        (lambda x: (x, lambda d: d[0]), ValueError, r"\(2,\).*\(2, 2\)"),
    ],
)
def test_a_faulty_rule(returned, error, message):
    with pytest.raises(error, match=message):
        grad(lambda x: custom_gradient(returned)(x).sum())(square())


def test_assert_gradient_names_the_wrong_one():
    @custom_gradient
    def product(a, k):
        return a * k, lambda d: (d * k, 1.001 * d.hadamard(a).sum())

    with pytest.raises(AssertionError, match=r"product gives a wrong gradient for input 1\n"):
        assert_gradient(product, square(), 2.0)
