"""Models that are put together from a Stack of unlike blocks, and parts that are replaced."""

import copy
import pickle
import warnings

import pytest

import transformer
from fwmatrix import Matrix
from transformer import (
    Adam,
    Classifier,
    DecoderBlock,
    Embedding,
    EncoderBlock,
    FeedForward,
    LanguageModel,
    LayerNorm,
    LearnedPositions,
    Linear,
    Module,
    MultiHeadAttention,
    Parameter,
    RMSNorm,
    Stack,
    TiedProjection,
    gradcheck,
)

X, NEXT, CLASSES = [[1, 2, 3], [4, 5]], [[2, 3, 4], [5, 0]], [0, 1]
WIDE = {"dtype": "float64"}


class Gain(Module):
    def __init__(self, width):
        super().__init__(**WIDE)
        self.gain = Parameter(Matrix.ones(width))

    def forward(self, x):
        return x.hadamard(self.gain.value).tanh()


def unlike_stack():
    attention = MultiHeadAttention(8, 4, True, kv_heads=1, rotary=True, seed=1, **WIDE)
    network = FeedForward(8, 5, activation="swiglu", bias=False, seed=2, **WIDE)
    blocks = [
        EncoderBlock(8, 2, causal=True, seed=0, **WIDE),
        EncoderBlock.from_parts(
            attention, network, norms=[RMSNorm(8, **WIDE), Gain(8)], norm_first=True
        ),
    ]
    positions = LearnedPositions(8, 9, seed=4, **WIDE)
    return Stack(Embedding(6, 8, seed=3, **WIDE), blocks, positions, final_norm=Gain(8))


def language_model():
    stack = unlike_stack()
    return LanguageModel.from_parts(stack, TiedProjection(stack.embedding), 9)


def classifier():
    return Classifier.from_parts(unlike_stack(), Linear(8, 2, seed=5, **WIDE), 9)


def copies(model, folder):
    model.save(folder / "model")
    return (
        transformer.load(folder / "model"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    )


@pytest.mark.parametrize(("make", "y"), [(language_model, NEXT), (classifier, CLASSES)])
def test_unlike_blocks_train_save_load_and_pickle(make, y, tmp_path):
    model, start = make(), make().parameters()
    assert gradcheck(model, X)
    model.fit(X, y, epochs=60, optimizer=Adam(0.02), seed=0, verbose=False)
    assert model.evaluate(X, y)["accuracy"] == 1
    assert all(p.value != start[name].value for name, p in model.parameters().items())
    for twin in copies(model, tmp_path):
        assert (repr(twin), list(twin.parameters())) == (repr(model), list(start))
        assert twin.predict(X) == model.predict(X)
        assert twin.train_step(X, y, Adam()) == model.train_step(X, y, Adam(0))


@pytest.mark.parametrize("beam_size", [1, 3])
def test_unlike_blocks_generate_with_the_cache(beam_size, tmp_path):
    model = language_model()
    model.fit(X, NEXT, epochs=20, optimizer=Adam(0.02), seed=0, verbose=False)
    expected = model.generate(X, 12, beam_size=beam_size, use_cache=False)
    assert len(set(expected[0])) > 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # as one says that the cache was lost
        for each in (model, *copies(model, tmp_path)):
            assert each.generate(X, 12, beam_size=beam_size) == expected


def test_a_classifier_from_parts_has_backward():
    model = classifier()
    model.forward(X)
    model.backward(targets=CLASSES)
    assert all(p.grad.norm() > 0 for p in model.parameters().values())


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_block_from_its_own_parts_is_the_same(norm_first):
    x, memory = Matrix.normal(3, 8, seed=0), Matrix.normal(4, 8, seed=1)
    one, two = (cls(8, 2, norm_first=norm_first, seed=0) for cls in (EncoderBlock, DecoderBlock))
    norms = [LayerNorm(8) for _ in range(3)]
    encoder = EncoderBlock.from_parts(
        one.attention, one.feed_forward, norms=norms[:2], norm_first=norm_first
    )
    decoder = DecoderBlock.from_parts(
        two.attention, two.cross_attention, two.feed_forward, norms=norms, norm_first=norm_first
    )
    assert (encoder(x), decoder(x, memory)) == (one(x), two(x, memory))
    assert list(decoder.parameters()) == list(two.parameters())


@pytest.mark.parametrize(
    ("make", "y"),
    [
        (lambda seed: Classifier(2, 8, 2, 6, 9, 2, seed=seed), CLASSES),
        (lambda seed: LanguageModel(2, 8, 2, 6, 9, seed=seed), NEXT),
    ],
)
def test_replaced_blocks_and_embedding_are_run_trained_and_saved(make, y, tmp_path):
    model, donor, expected = make(0), make(1), make(0)
    model.train_step(X, y, Adam(0))  # so that it has listed its parameters
    old = model.embedding.weight
    model.embedding, model.blocks = donor.embedding, donor.blocks[1:]
    del expected.blocks[0]
    for name, parameter in expected.parameters().items():
        if name.startswith(("embedding", "blocks")):
            parameter.value = donor.parameters()[name.replace("blocks.0", "blocks.1")].value
    assert model.predict(X) == expected.predict(X) != make(0).predict(X)
    for each in (model, expected):
        each.train_step(X, y, Adam(0.1))
    assert old.value == make(0).embedding.weight.value
    for each in (model, *copies(model, tmp_path)):
        assert list(each.parameters()) == list(expected.parameters())
        assert each.predict(X) == expected.predict(X)
