"""Module, Parameter and inference()."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import transformer
from fwmatrix import Matrix, Tape
from transformer import (
    SGD,
    Dropout,
    LayerNorm,
    Linear,
    Module,
    Parameter,
    Sequential,
    Transformer,
    inference,
)


class Holder(Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


def test_parameters_are_found_in_lists_tuples_and_dicts():
    module = Holder(
        w=Parameter([1]),
        stack=[LayerNorm(2), "text", (Parameter([2]),)],
        named={"a": {3: Linear(2, 2, bias=False)}, "_record": Parameter([4])},
        plain=Matrix([1]),
    )
    assert list(module.parameters()) == [
        "w", "stack.0.gamma", "stack.0.beta", "stack.2.0", "named.a.3.weight", "named._record",
    ]  # fmt: skip
    assert module.count_params() == 11


def test_parameters_follow_every_change_of_structure():
    module = Holder(inner=Holder(items=[], named={}))
    inner, first, second = module.inner, Parameter([1]), Parameter([2])
    for change, expected in [
        (lambda: None, {}),
        (lambda: inner.items.append(first), {"inner.items.0": first}),
        (lambda: inner.items.__setitem__(0, second), {"inner.items.0": second}),
        (inner.items.clear, {}),
        (lambda: inner.named.update(a=first), {"inner.named.a": first}),
        (lambda: inner.named.update(b=inner.named.pop("a")), {"inner.named.b": first}),
        (lambda: setattr(inner, "named", None), {}),
        (lambda: setattr(inner, "w", first), {"inner.w": first}),
        (lambda: module.parameters().clear(), {"inner.w": first}),
        (lambda: delattr(inner, "w"), {}),
    ]:
        change()
        assert module.parameters() == expected


def test_cycles_are_searched_once():
    module = Holder(items=[Parameter([1])])
    module.items += [module.items, Holder(parent=module)]
    assert list(module.parameters()) == ["items.0"]


def test_two_parameters_cannot_share_a_name():
    with pytest.raises(ValueError, match=r"name 'named\.1'"):
        Holder(named={1: Parameter([1]), "1": Parameter([2])})


def test_a_tied_parameter_gathers_both_gradients_and_is_stepped_once():
    module = Holder(a=Linear(1, 1, bias=False), b=Linear(1, 1, bias=False))
    module.b.weight = module.a.weight
    module.a.weight.value = [[3]]
    assert list(module.parameters()) == ["a.weight"]
    with Tape() as tape:
        out = module.b(module.a([[1]]))
    tape.backward(out)
    SGD(0.25).step(module)
    assert module.b.weight.value == [[3 - 0.25 * 6]]  # the slope of w^2 at 3


def test_a_parameter_takes_its_modules_dtype():
    class Late(Module):
        def __init__(self):
            self.before = Parameter([1.0])
            super().__init__(dtype="float64")
            self.after = [Parameter(np.ones(2, "float32"))]

    assert Holder(w=Parameter([1.0])).w.value.dtype == "float32"
    assert Late().before.value.dtype == Late().after[0].value.dtype == "float64"
    assert Holder(part=Late()).parameters()["part.before"].value.dtype == "float64"


def test_value_and_grad_are_assigned_by_copy():
    source = np.array([1.0, 2.0])
    p = Holder(w=Parameter(source)).w
    assert p.grad == [0, 0]
    p.grad[0] = 5
    p.grad += 1
    assert p.grad == [6, 1]
    p.value = p.grad = source
    source[:] = 0
    p.value -= 0.5 * p.grad
    assert (p.value, p.grad) == ([0.5, 1], [1, 2])
    assert p.value.dtype == p.grad.dtype == "float32"
    p.zero_grad()
    assert p.grad == [0, 0]


@pytest.mark.parametrize("field", ["value", "grad"])
def test_another_shape_is_refused(field):
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        setattr(Parameter([1, 2]), field, [1, 2, 3])


def test_a_matrix_cannot_take_a_parameters_place():
    layer = Linear(2, 2)
    with pytest.raises(TypeError, match=r"weight\.value"):
        layer.weight = Matrix.identity(2)
    assert "weight" in layer.parameters()


def test_a_missing_forward_is_named():
    with pytest.raises(NotImplementedError, match="Holder has no forward"):
        Holder()(1)


def test_a_public_class_is_at_most_four_deep():
    exported = [getattr(transformer, name) for name in transformer.__all__]
    depths = {c: len(c.__mro__) - 1 for c in exported if Module in getattr(c, "__mro__", ())}
    assert depths[Transformer] == 3  # itself, Model and Module
    assert [c for c, depth in depths.items() if depth > 4] == []


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: m.astype("float32")]
)
def test_a_copy_has_parameters_of_its_own(clone):
    model = Transformer(1, 6, 2, 2, 5, vocab={"a": 0, "b": 1}.keys(), seed=0)
    before = model.forward([[0, 1]])
    model.parameters()
    twin = clone(model)
    assert twin.predict([[0, 1]]) == before
    assert twin.parameters()["projection.bias"] is twin.projection.bias
    twin.projection.bias.value[0] += 1
    assert model.predict([[0, 1]]) == before != twin.predict([[0, 1]])


def test_a_trained_model_is_freed_without_the_collector():
    model = Transformer(1, 6, 2, 8, 5)
    model.train_step([[1]], [2], SGD())
    reference = weakref.ref(model.projection.weight)
    gc.disable()
    try:
        del model
        assert reference() is None
    finally:
        gc.enable()


def test_repr_nests_the_parts():
    assert repr(Holder(part=Holder(norms=[LayerNorm(3, eps=0.1, dtype="float64")]))) == (
        "Holder(part=...)\n"
        "  part: Holder(norms=...)\n"
        "    norms.0: LayerNorm(3, eps=0.1, dtype='float64')"
    )


def test_repr_lists_the_layers_of_a_sequential_once():
    assert repr(Sequential(LayerNorm(3), "relu", LayerNorm(3))).splitlines() == [
        "Sequential(...)",
        "  layers.0: LayerNorm(3)",
        "  layers.1: Activation('relu')",
        "  layers.2: LayerNorm(3)",
    ]


def test_inference_nests_ends_and_stays_on_its_thread():
    layer, x = Dropout(0.5), Matrix.ones(50, dtype="float32")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # a thread started within the block may inherit the context
        with pytest.raises(KeyError), inference():
            with inference():
                assert layer(x) == x
            assert not layer.training
            assert pool.submit(lambda: layer.training).result()
            raise KeyError
    assert layer.training


def test_inference_writes_nothing():
    def state(module):
        parts = [*vars(module).values(), *getattr(module, "blocks", [])]
        inner = [state(part) for part in parts if isinstance(part, Module)]
        return {name: id(value) for name, value in vars(module).items()}, inner

    model = Transformer(1, 6, 2, 8, 5, dropout=0.5, seed=0)
    twin = copy.deepcopy(model)
    probs = model.forward([[1, 2]])
    before = state(model), pickle.dumps(model)
    assert model.predict([[3], [4, 5]]) == model.predict([[3], [4, 5]])
    model.evaluate([[3]], [1])
    assert (state(model), pickle.dumps(model)) == before

    assert twin.forward([[1, 2]]) == probs
    for each in (model, twin):
        each.backward(targets=[3])
    assert model.embedding.weight.grad == twin.embedding.weight.grad
