"""save, load, save_weights and load_weights."""

import io
import json
import pickle
import warnings

import numpy as np
import pytest

import fwmatrix
import transformer
from fwmatrix import Matrix, nn
from transformer import (
    SGD,
    Adam,
    Classifier,
    CosineDecay,
    EncoderBlock,
    InverseSqrtDecay,
    LanguageModel,
    LayerNorm,
    Linear,
    LinearDecay,
    LSTMSeq2Seq,
    Module,
    Muon,
    Parameter,
    Sequential,
    Transformer,
    TransformerSeq2Seq,
    inference,
)

X = [[1, 2, 3, 0], [4, 5]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def reloaded(path):
    def reload(module):
        module.save_weights(path)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            loaded = transformer.load(path)
        assert (type(loaded), weights(loaded)) == (type(module), weights(module))
        if isinstance(module, Transformer):
            assert loaded.predict(X) == module.predict(X)
        return loaded

    return reload


def tiny(**options):
    return Transformer(2, 6, 2, 8, 5, **options)


def weights(module):
    return {name: (p.value, p.value.dtype, p.trainable) for name, p in module.parameters().items()}


def rewrite(path, change):
    matrices = fwmatrix.load_matrices(path)
    change(matrices)
    fwmatrix.save_matrices(path, matrices, matrices.metadata)


class Scaled(Module):
    def __init__(self, width, *, power=1.0):
        self.scale, self.power = Parameter(Matrix.uniform(width)), power

    def forward(self, x):
        return self.power * x.hadamard(self.scale.value)


class Headed(Transformer):
    def __init__(self, layers, d_model, embeddings, vocab, *, seed):
        super().__init__(layers, d_model, 2, len(vocab), 5, embeddings, vocab, seed=seed)
        self.W_proj = Parameter(Matrix.uniform(len(vocab), 2))
        self.heads = {0: Linear(2, 2), "more": (Linear(2, 2), [Scaled(2)])}

    def forward(self, x):
        return nn.softmax(self.heads[0](super().forward(x) * self.W_proj.value))


class Keeps(Module):
    def __init__(self, *given, seed=None):
        self.given = given
        self.table = Matrix.normal(3, seed=seed)


@pytest.mark.parametrize(
    "make",
    [
        tiny,
        lambda: tiny(dtype=np.float64, norm_first=True, activation="gelu", pad_id=np.int64(0)),
        lambda: tiny(dtype=np.dtype("float64"), seed=np.random.default_rng(0)),
        lambda: tiny(dtype=float, seed=fwmatrix.Generator(0)),
        lambda: tiny().astype("float64"),
        lambda: tiny(embeddings={"b": Matrix.ones(6)}, vocab=iter("ab")),
        lambda: Classifier(1, 6, 3, 8, 5, 3, d_ff=7, dropout=0.5, vocab=np.array(["año", "b"])),
        lambda: Headed(1, 4, {"a": np.ones(4)}, list("abcdef"), seed=np.random.default_rng(0)),
    ],
)
def test_a_model_comes_back(make, path, reloaded):
    model = make()
    model.save(path)
    assert transformer.load(str(path)).predict(X) == model.predict(X)
    assert reloaded(reloaded(model)).vocab == model.vocab


def test_attributes_changed_after_building_come_back(reloaded):
    model = tiny(vocab=["a", "b"], dropout=0.1)
    model.pad_id, model.vocab = 0, ["c", ("d", 1)]
    model.embedding.weight.trainable, model.embedding.sparse = False, True
    block = model.blocks[1]
    block.dropout1.rate, block.norm1.eps, block.norm_first = 0.3, np.float32(0.5), True
    block.attention.causal, block.feed_forward.activation = True, "silu"
    loaded = reloaded(model)
    assert (loaded.vocab, loaded.embedding.sparse) == (["c", ("d", 1)], True)
    assert (loaded.blocks[1].dropout1.rate, loaded.blocks[1].dropout2.rate) == (0.3, 0.1)


CHANGES = {
    "a user's part": lambda m: setattr(m.blocks[0], "norm1", Scaled(6, power=2)),
    "other arguments": lambda m: setattr(m.blocks[0], "norm1", LayerNorm(6, eps=1)),
    "another dtype": lambda m: setattr(m.blocks[0], "norm1", LayerNorm(6, dtype="float64")),
    "another head": lambda m: setattr(m, "projection", Linear(6, 3, bias=False)),
    "no bias": lambda m: setattr(m.projection, "bias", None),
    "no final norm": lambda m: setattr(m, "final_norm", None),
    "a longer table": lambda m: setattr(m.embedding, "weight", Parameter(Matrix.normal(9, 6))),
    "a new parameter": lambda m: setattr(m, "extra", Parameter([1, 2])),
    "a block more": lambda m: m.blocks.append(EncoderBlock(6, 3, 5)),
    "a block fewer": lambda m: m.blocks.pop(0),
    "no blocks": lambda m: m.blocks.clear(),
    "a tied block": lambda m: m.blocks.__setitem__(0, m.blocks[1]),
    "a transposed view": lambda m: setattr(
        m.projection.weight, "stored", m.embedding.weight.value.T
    ),
    "a transposed value": lambda m: setattr(
        m.projection.weight, "value", m.embedding.weight.value.T
    ),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_structure_comes_back(change, reloaded):
    model = tiny(norm_first=True)
    change(model)
    assert list(reloaded(model).parameters()) == list(model.parameters())


def test_parts_in_a_users_containers_can_be_replaced(reloaded):
    model = Headed(1, 4, None, list("abcdef"), seed=0)
    model.heads[0], model.heads["more"][1][0] = Scaled(2), LayerNorm(2)
    assert list(reloaded(model).heads) == [0, "more"]


def test_a_users_class_is_not_taken_for_ours_of_the_same_name(reloaded):
    model = tiny()
    theirs = type("LayerNorm", (LayerNorm,), {"forward": lambda self, x: 2 * x})
    model.blocks[0].norm1 = theirs(6, dtype="float32")
    block = reloaded(model).blocks[0]
    assert (type(block.norm1), type(block.norm2)) == (theirs, LayerNorm)


def test_tied_weights_are_saved_once_and_stay_one_object(path, reloaded):
    model = tiny()
    model.blocks[1].norm2.gamma = model.blocks[0].norm1.gamma
    loaded = reloaded(model)
    assert loaded.blocks[1].norm2.gamma is loaded.blocks[0].norm1.gamma
    assert "blocks.1.norm2.gamma" not in fwmatrix.load_matrices(path)


def test_arguments_come_back_as_they_were_given(reloaded):
    class Pops(Module):
        def __init__(self, widths):
            self.linear = Linear(widths.pop(), widths.pop())

    assert reloaded(Pops([2, 3])).linear.weight.shape == (3, 2)
    given = (1, 2), {3: [None, 1.5], "tuple": True}, "text"
    loaded = reloaded(Keeps(*given, seed=7))
    assert (loaded.given, loaded.table) == (given, Matrix.normal(3, seed=7))


def test_matrices_arrays_and_lists_in_attributes_come_back(reloaded):
    module = Keeps()
    module.narrow = {"a": [Matrix.normal(2, 3, dtype="float32").T]}
    module.counts = [1, 2.5, ["three"], *range(500)]
    module.arrays = [np.eye(2, dtype="float32"), np.array([[2**60 + 1]]), np.array([True, False])]
    loaded = reloaded(reloaded(module))
    assert (loaded.table, loaded.narrow) == (module.table, module.narrow)
    assert (loaded.table.dtype, loaded.narrow["a"][0].dtype) == ("float64", "float32")
    assert loaded.counts == module.counts
    for found, expected in zip(loaded.arrays, module.arrays, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_state_kept_in_attributes_does_not_stop_loading(reloaded):
    class Caches(Scaled):
        def forward(self, x):
            self.x, self.both = x, (x, [x])
            return super().forward(x)

    model = tiny()
    model.blocks[0].norm1 = Caches(6)
    model.forward(X)
    assert type(reloaded(model).blocks[0].norm1) is Caches


def test_arguments_that_are_not_plain_data_leave_load_weights(path):
    class Applies(Scaled):
        def __init__(self, function):
            super().__init__(2)
            self.function = function

    saved, built = Applies(nn.relu), Applies(nn.relu)
    saved.save_weights(path)
    with pytest.raises(ValueError, match=r"Applies\.function \(relu\) is not plain.*load_weights"):
        transformer.load(path)
    built.load_weights(path)
    assert weights(built) == weights(saved)


def test_load_weights_keeps_the_parameters_and_their_dtype(path):
    saved, layer = Linear(2, 3), Linear(2, 3, dtype="float64")
    weight = layer.weight
    fwmatrix.save_matrices(path, {name: p.value for name, p in saved.parameters().items()})
    with inference():
        layer.load_weights(path)
    assert layer.weight is weight
    assert (weight.value, weight.value.dtype) == (saved.weight.value, "float64")
    with pytest.raises(ValueError, match="matrices but no model"):
        transformer.load(path)


DAMAGE = {
    "is a pickle": lambda path: path.write_bytes(pickle.dumps(tiny())),
    "is cut off": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "is empty": lambda path: path.write_bytes(b""),
    "format version 3.*upgrade": lambda path: rewrite(
        path, lambda m: m.metadata.update(format_version="3")
    ),
    r"projection\.bias has shape \(3,\) in the file but \(8,\)": lambda path: rewrite(
        path, lambda m: m.update({"projection.bias": Matrix.ones(3)})
    ),
    r"projection\.bias is missing": lambda path: rewrite(path, lambda m: m.pop("projection.bias")),
    "has no stray": lambda path: rewrite(path, lambda m: m.update(stray=Matrix.ones(3))),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_is_refused_and_changes_nothing(message, path):
    tiny(seed=1).save(path)
    DAMAGE[message](path)
    model = tiny(seed=0)
    for load in (transformer.load, model.load_weights):
        with pytest.raises(ValueError, match=message) as caught:
            load(path)
        assert str(path) in str(caught.value)
    assert weights(model) == weights(tiny(seed=0))


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("model", lambda text: text.replace('"Scaled"', '"Gone"'), "class Gone; define or import"),
        ("model", lambda text: text.replace('"Linear"', '"Future"'), "class Future; upgrade"),
        ("model", lambda text: text[:-5], "damaged"),
        ("model", lambda text: "[]", "damaged"),
        ("task", lambda text: '{"class": "Future", "params": {}}', "class Future; upgrade"),
    ],
)
def test_a_bad_description_is_refused(key, change, message, path):
    model = tiny()
    model.final_norm = Scaled(6)
    model.save(path)
    rewrite(path, lambda m: m.metadata.update({key: change(m.metadata.get(key))}))
    with pytest.raises(ValueError, match=message):
        transformer.load(path)


def test_the_layout_of_version_2(path):
    Linear(2, 3, bias=False).save_weights(path)
    matrices = fwmatrix.load_matrices(path)
    assert (list(matrices), matrices.metadata["format_version"]) == (["weight"], "2")
    assert json.loads(matrices.metadata["model"]) == {
        "parts": {
            "": {
                "class": "Linear",
                "arguments": {"args": [2, 3], "kwargs": {"bias": False}},
                "constructed": False,
                "dtype": "float32",
                "attributes": {"bias": None},
                "unsaved": {},
            }
        },
        "parameters": {"weight": {"shape": [2, 3], "trainable": True, "packed": None}},
        "ties": {},
    }


@pytest.mark.parametrize(
    "make",
    [
        lambda: Classifier(1, 6, 2, 8, 5, 3, dropout=0.1, norm_first=True),
        lambda: LanguageModel(1, 16, 2, 20, 5, positions="rotary", qk_norm=True).pack("int8"),
        lambda: LSTMSeq2Seq(5, 5, 4),
        lambda: TransformerSeq2Seq(1, 4, 2, 6, 6, 3),
        lambda: Sequential(Linear(2, 2), "relu"),
    ],
)
def test_a_file_and_a_pickle_name_only_public_classes(make, path):
    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    model, named = make(), set()
    model.save(path, optimizer=Muon(CosineDecay(0.1, 9)))
    metadata = fwmatrix.load_matrices(path).metadata
    parts = json.loads(metadata["model"])["parts"].values()
    for entry in [*parts, json.loads(metadata["optimizer"])]:
        assert entry["class"] in transformer.__all__
        assert "module" not in entry
    assert "transformer." not in "".join(metadata.values())
    assert type(Watching(io.BytesIO(pickle.dumps(model))).load()) is type(model)
    ours = {(module, name) for module, name in named if module.startswith("transformer")}
    assert ours == {("transformer.core.classes", "blank")}  # which takes a public name


@pytest.mark.parametrize(
    "make",
    [
        lambda: Adam(CosineDecay(0.01, 6, warmup_steps=2), beta1=0.8, weight_decay=0.1),
        lambda: SGD(LinearDecay(0.1, 6, final=0.01), 0.9, clip_norm=0.5),
        lambda: Muon(InverseSqrtDecay(0.01, 2), momentum=0.9),
        lambda: SGD(0.1),
    ],
)
@pytest.mark.parametrize("steps", [0, 3])
def test_a_saved_optimiser_goes_on_with_the_same_bits(make, steps, path):
    def train(model, optimizer, steps):
        return [model.train_step(X, [6, 7], optimizer) for _ in range(steps)], weights(model)

    model, optimizer = tiny(dropout=0.2, seed=0), make()
    model.embedding.sparse, model.projection.bias.trainable = True, False
    train(model, optimizer, steps)
    model.save(path, optimizer=optimizer)
    twin, twins = transformer.load(path, optimizer=True)
    assert (type(twins), twins.lr, twins.steps) == (type(optimizer), optimizer.lr, steps)
    assert weights(transformer.load(path)) == weights(model)
    assert train(twin, twins, 3) == train(model, optimizer, 3)


def test_an_optimiser_that_cannot_come_back_is_refused(path):
    model = tiny()
    model.save(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"optimiser cannot be saved.*built-in schedule"):
        model.save(path, optimizer=Adam(lambda step: 0.1))
    assert path.read_bytes() == before
    with pytest.raises(ValueError, match="holds no optimiser"):
        transformer.load(path, optimizer=True)
