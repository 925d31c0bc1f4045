"""What fwmatrix.nn accepts, and how it refuses the rest."""

import numpy as np
import pytest
from kernel_bounds import check_equal
from kernel_gradients import backward
from kernel_inputs import normal

from fwmatrix import Matrix, nn

ones = Matrix.ones
X, TABLE = ones(2, 3), ones(5, 3)

# Each call, and the shapes of its Matrix arguments.
CALLS = {
    "linear": (nn.linear, [(2, 3), (3, 4), (4,)]),
    "layer_norm": (nn.layer_norm, [(2, 3), (3,), (3,)]),
    "attention": (nn.attention, [(2, 3), (4, 3), (4, 5)]),
    "self_attention": (nn.self_attention, [(4, 6)]),
    "embedding": (lambda table: nn.embedding(table, [4, 1]), [(5, 3)]),
    **{name: (getattr(nn, name), [(2, 3)]) for name in ("relu", "gelu", "sigmoid", "silu")},
    "mean_pool_backward": (nn.mean_pool_backward, [(2, 3), (2, 4, 3)]),
    "softmax_backward": (nn.softmax_backward, [(2, 3), (2, 3)]),
}
BACKWARDS = [name for name in CALLS if name.endswith("_backward")]
RECORDED = [name for name in CALLS if name not in BACKWARDS]


def operands_for(name, dtype):
    return [normal(shape, dtype, seed) for seed, shape in enumerate(CALLS[name][1])]


def with_one_list(operands):
    """In each place in turn. A list is float64."""
    for wide in range(len(operands)):
        yield [x.tolist() if i == wide else x for i, x in enumerate(operands)]


@pytest.mark.parametrize("name", CALLS)
def test_one_float64_operand_promotes_the_call(name):
    function, narrow = CALLS[name][0], operands_for(name, "float32")
    expected = function(*(x.astype("float64") for x in narrow))
    for mixed in with_one_list(narrow):
        check_equal(function(*mixed), expected)


@pytest.mark.parametrize("name", RECORDED)
def test_a_promoted_gradient_is_rounded_once_to_its_operands_dtype(name):
    function, narrow = CALLS[name][0], operands_for(name, "float32")
    d_out = normal(function(*narrow).shape, "float32", 9)
    expected = backward(function, d_out, *(x.astype("float64") for x in narrow))
    for mixed in with_one_list(narrow):
        for x, d_x, wide in zip(mixed, backward(function, d_out, *mixed), expected, strict=True):
            check_equal(d_x, wide.astype(np.asarray(x).dtype))


@pytest.mark.parametrize("name", CALLS)
def test_operands_are_only_read(name):
    function, operands = CALLS[name][0], operands_for(name, "float64")
    operands.append(normal(function(*operands).shape, "float64", 9))
    *frozen, d_out = (np.broadcast_to(np.array(x), x.shape) for x in operands)
    function(*frozen)
    if name in RECORDED:
        backward(function, d_out, *frozen)
    assert operands == [Matrix(x) for x in (*frozen, d_out)]


@pytest.mark.parametrize("name", BACKWARDS)
def test_a_gradient_of_another_shape_is_refused_with_both_shapes(name):
    function, ((rows, cols), *shapes) = CALLS[name]
    for wrong in [(rows + 1, cols), (rows, cols + 1), (1, cols), (cols,), (1, rows, cols)]:
        with pytest.raises(ValueError, match="d_out") as error:
            function(ones(wrong), *map(ones, shapes))
        assert str(wrong) in str(error.value) and str((rows, cols)) in str(error.value)


REFUSALS = [  # a call, and what its message must hold
    (lambda: X * ones(4, 5), "(2, 3)", "(4, 5)"),
    (lambda: ones(2, 3, 4) * ones(5, 4, 3), "(2, 3, 4)", "(5, 4, 3)"),
    (lambda: X + ones(3, 2), "(2, 3)", "(3, 2)"),
    (lambda: ones(2, 0).max(1), "empty", "(2, 0)"),
    (lambda: nn.linear(X, ones(4, 5)), "(2, 3)", "(4, 5)"),
    (lambda: nn.linear(X, ones(3)), "(2, 3)", "(3,)"),
    (lambda: nn.linear(X, ones(3, 5), ones(4)), "(4,)", "(3, 5)"),
    (lambda: nn.linear(X, ones(3, 5), ones(2, 5)), "(2, 5)", "(3, 5)"),
    (lambda: nn.layer_norm(X, ones(4), ones(3)), "gamma", "(4,)", "(2, 3)"),
    (lambda: nn.layer_norm(X, ones(3), ones(1)), "beta", "(1,)", "(2, 3)"),
    (lambda: nn.layer_norm(X, ones(3), ones(3), -1), "eps", "-1"),
    (lambda: nn.layer_norm(X, ones(3), ones(3), np.nan), "eps", "nan"),
    (lambda: nn.attention(X, ones(2, 4), X), "(2, 3)", "(2, 4)"),
    (lambda: nn.attention(X, X, TABLE), "(2, 3)", "(5, 3)"),
    (lambda: nn.attention(ones(2, 1, 3), *[ones(4, 1, 3)] * 2), "(2, 1, 3)", "(4, 1, 3)"),
    (lambda: nn.attention(X, X, X, 2), "(2, 3)", "2 heads"),
    (lambda: nn.attention(X, X, X, 0), "0 heads"),
    (lambda: nn.attention(*[ones(3)] * 3), "(3,)"),
    (lambda: nn.attention(X, X, X, lengths=[1, 2]), "add up to 3", "2 tokens"),
    (lambda: nn.attention(X, X, X, lengths=[-1, 3]), "negative", "-1"),
    (lambda: nn.attention(X, X, X, lengths=[2**62] * 4 + [2]), "add up to"),
    (lambda: nn.attention(X, TABLE, TABLE, lengths=[1, 1]), "key_lengths"),
    (lambda: nn.self_attention(ones(2, 4)), "(2, 4)"),
    (lambda: nn.self_attention(ones(1, 2, 3), lengths=[2]), "packed", "(1, 2, 3)"),
    (lambda: nn.embedding(TABLE, [5]), "id 5", "below 5"),
    (lambda: nn.embedding(TABLE, [-1]), "id -1", "below 5"),
    (lambda: nn.embedding(TABLE, [2**70]), str(2**70)),
    (lambda: nn.embedding(TABLE, [[0], [1, 2]]), "ragged"),
    (lambda: nn.embedding(ones(3), [0]), "(3,)"),
    (lambda: nn.embedding(TABLE, [0], lengths=[2]), "add up to 2", "1 ids"),
    (lambda: nn.embedding(TABLE, [[0]], lengths=[1]), "flat", "(1, 1)"),
    (lambda: nn.embedding(TABLE, [0], combiner="max"), "'max'"),
    (lambda: nn.RowGradient([1, 1], X, 5), "ascend"),
    (lambda: nn.RowGradient([1, 5], X, 5), "id 5"),
    (lambda: nn.RowGradient([1], X, 5), "(2, 3)"),
    (lambda: nn.mean_pool(X, lengths=[1]), "add up to 1", "2 tokens"),
    (lambda: nn.sinusoidal_positions(-1, 4), "(-1, 4)"),
    (lambda: nn.dropout(X, 1), "rate", "1"),
    (lambda: nn.dropout(X, np.nan), "rate", "nan"),
    (lambda: nn.cross_entropy(X / 3, [0]), "(2, 3)", "(1,)"),
    (lambda: nn.cross_entropy(X / 3, [0, 3]), "target 3", "below 3"),
    (lambda: nn.cross_entropy(X / 3, [0, -1]), "target -1"),
    (lambda: nn.cross_entropy(X / 3, [0, 1], label_smoothing=2), "label_smoothing", "2"),
    (lambda: nn.cross_entropy(X, [0, 1]), "sums to 3", "from_logits=True"),
    (lambda: nn.cross_entropy([[1, 0], [2, -1]], [0, 0]), "row 1", "from_logits=True"),
]


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: " ".join(case[1:]))
def test_a_refusal_names_its_cause(case):
    call, *parts = case
    with pytest.raises((ValueError, IndexError)) as error:
        call()
    for part in parts:
        assert part in str(error.value)


@pytest.mark.parametrize("ids", [[1.0], [True], ["1"], [None], 1, None, np.ones(1)], ids=repr)
def test_ids_must_be_integers(ids):
    with pytest.raises(TypeError, match="integer"):
        nn.embedding(TABLE, ids)


@pytest.mark.parametrize("name", CALLS)
def test_none_is_no_operand(name):
    function, (_, *shapes) = CALLS[name]
    with pytest.raises(TypeError, match="NoneType"):
        function(None, *map(ones, shapes))


READ_ONLY = Matrix.from_numpy(np.broadcast_to(np.ones((2, 3)), (2, 3)))
BAD_STEPS = [  # arguments that replace good ones, and the message; a string names another argument
    ({"dw": ones(3, 2)}, r"\(3, 2\).*\(2, 3\)"),
    ({"dw": ones(3)}, r"\(3,\).*\(2, 3\)"),
    ({"dw": nn.RowGradient([4], ones(1, 3), 5)}, r"\(5, 3\).*\(2, 3\)"),
    ({"dw": nn.RowGradient([1], ones(1, 4), 2)}, r"\(2, 4\).*\(2, 3\)"),
    ({"dw": None}, "NoneType"),
    ({"w": [[1.0] * 3] * 2}, "must be a Matrix"),
    ({"w": READ_ONLY}, "w is read-only"),
    ({"lr": -1}, "lr"),
    ({"lr": np.nan}, "lr"),
    ({"weight_decay": -1}, "weight_decay"),
    ({"grad_scale": np.inf}, "grad_scale"),
]
BAD_ADAM_STEPS = [
    ({"t": 0}, "from 1"),
    ({"beta1": 1}, "beta1"),
    ({"beta2": -0.1}, "beta2"),
    ({"eps": -1}, "eps"),
    ({"v": ones(3, 2)}, r"\(3, 2\).*\(2, 3\)"),
    ({"v": X.astype("float32")}, "float32.*float64"),
    ({"v": READ_ONLY}, "v is read-only"),
    ({"v": "m"}, "memory of their own"),
    ({"m": "w"}, "memory of their own"),
]
BAD_SGD_STEPS = [
    ({"momentum": 1}, "momentum"),
    ({"velocity": None}, "needs velocity"),
    ({"velocity": ones(3, 2)}, r"\(3, 2\).*\(2, 3\)"),
    ({"velocity": "w"}, "memory of their own"),
]


@pytest.mark.parametrize(
    ("update", "bad", "message"),
    [(nn.adam_update, *case) for case in BAD_STEPS + BAD_ADAM_STEPS]
    + [(nn.sgd_update, *case) for case in BAD_STEPS + BAD_SGD_STEPS],
)
def test_a_refused_update_changes_nothing(update, bad, message):
    w, m, v = X.copy(), X.copy(), X.copy()
    own = {"m": m, "v": v, "t": 1} if update is nn.adam_update else {"velocity": m, "momentum": 0.9}
    good = {"w": w, "dw": X * 2, "lr": 0.1, **own}
    bad = {name: good[value] if isinstance(value, str) else value for name, value in bad.items()}
    with pytest.raises((ValueError, TypeError), match=message):
        update(**good | bad)
    assert w == m == v == X
    update(**good)
    assert w != X
