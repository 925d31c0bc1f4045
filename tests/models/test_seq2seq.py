import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

import transformer
from fwmatrix import Generator, Matrix, detach, nn
from fwmatrix.testing import assert_close
from transformer import (
    LSTM,
    SGD,
    Adam,
    Attention,
    DecoderBlock,
    LSTMSeq2Seq,
    TransformerSeq2Seq,
    decoding,
    gradcheck,
    pad_sequences,
)

START, END = 1, 2
SOURCES = [[3, 4, 5, 3, 4], [5], [], [4, 4, 3], [3, 5], [1, 2, 3, 4, 5, 5, 5]]
X, Y = [[3, 4, 5], [5]], [[1, 5, 4, 2], [1, 3, 2]]


def normal(*shape, seed=0):
    return Matrix.normal(*shape, seed=seed)


@pytest.fixture(params=["lstm", "post-norm", "pre-norm"])
def build(request):
    """Weights so far from their start that each source gets an output of its own."""

    def build(vocab=6, seed=0, **options):
        options = {"dtype": "float64", "seed": seed} | options
        if request.param == "lstm":
            model = LSTMSeq2Seq(6, vocab, 8, **options)
        else:
            options |= {"norm_first": request.param == "pre-norm", "tie_embeddings": bool(seed % 2)}
            model = TransformerSeq2Seq(2, 8, 2, 6, vocab, 12, **options)
        generator = Generator(seed)
        for parameter in model.parameters().values():
            parameter.value += Matrix.normal(parameter.shape, std=0.5, seed=generator)
        return model

    return build


def test_the_lstm_starts_as_keras_does(set_threads):
    layer = LSTM(30, 70, dtype="float64", seed=0)
    u, limit = layer.recurrent_weight.value, (6 / (30 + 280)) ** 0.5
    assert_close(u * u.T, Matrix.identity(70), atol=1e-12)
    assert 0.99 * limit < abs(layer.weight.value).max() <= limit
    assert layer.bias.value.tolist() == [0] * 70 + [1] * 70 + [0] * 140
    set_threads(1)
    assert LSTM(30, 70, dtype="float64", seed=0).recurrent_weight.value == u


@pytest.mark.parametrize(
    ("layer", "inputs", "options"),
    [
        (LSTM(3, 4), [normal(5, 3)], {}),
        (LSTM(3, 1), [normal(2, 5, 3), (normal(2, 1), normal(2, 1, seed=1))], {}),
        (LSTM(3, 4), [normal(5, 3), (normal(3, 4), normal(3, 4))], {"lengths": [2, 0, 3]}),
        (Attention(4), [normal(2, 3, 4), normal(2, 5, 4, seed=1), normal(2, 5, 4, seed=2)], {}),
        (DecoderBlock(4, 2, dropout=0.2), [normal(3, 4), normal(5, 4, seed=1)], {}),
        (
            DecoderBlock(4, 2, norm_first=True),
            [normal(3, 4), normal(5, 4, seed=1)],
            {"lengths": [1, 2], "memory_lengths": [5, 0]},
        ),
    ],
)
def test_gradients_of_the_layers(layer, inputs, options):
    assert gradcheck(layer, *inputs, **options)


def test_gradcheck_sees_a_dropped_gradient_of_the_state():
    class Forgetful(LSTM):
        def forward(self, x):
            outputs, state = super().forward(x)
            return outputs, detach(state)

    with pytest.raises(AssertionError, match="recurrent_weight"):
        gradcheck(Forgetful(3, 4), normal(5, 3))


def test_an_lstm_goes_on_from_its_state():
    layer, x = LSTM(3, 4, dtype="float64"), normal(2, 6, 3)
    whole, last = layer(x)
    rest, again = layer(x[:, 2:], state=layer(x[:, :2])[1])
    for found, expected in zip((rest, *again), (whole[:, 2:], *last), strict=True):
        assert_close(found, expected, atol=1e-14)


def test_gradients_of_the_models(build):
    assert gradcheck(
        build(dropout=0.2), [[3, 4, 0], [0, 0, 0], [0, 5, 5]], [[1, 5], [1], [0, 1, 3]]
    )


def test_the_last_source_token_reaches_the_first_output_and_no_later_target_does(build):
    model = build()
    probs = model.predict([[3, 4, 5, 3, 4]], [[1, 5, 4]])
    assert not model.predict([[3, 4, 5, 3, 5]], [[1, 5, 4]])[0, 0].allclose(probs[0, 0])
    assert model.predict([[3, 4, 5, 3, 4]], [[1, 5, 3]])[0, :2] == probs[0, :2]


@pytest.mark.parametrize("side", ["pre", "post"])
def test_padding_changes_nothing(build, side):
    plain, padded = build(), build()
    x, y = (pad_sequences(rows, maxlen=7, padding=side) for rows in (X, Y))
    assert plain.evaluate(X, Y) == padded.evaluate(x, y)
    assert_close(np.asarray(padded.predict(x, y))[y > 0][:4], plain.predict(X, Y)[0], atol=1e-14)
    assert plain.train_step(X, Y, SGD(1.0)) == padded.train_step(x, y, SGD(1.0))
    assert plain.predict(X, Y) == padded.predict(X, Y)
    assert plain.generate(X) == padded.generate(x)


def test_scores_are_means_over_tokens(build):
    model = build()
    probs = model.predict(X, [row[:-1] for row in Y], batch_size=1)
    rows = [(probs[i, t], target) for i, row in enumerate(Y) for t, target in enumerate(row[1:])]
    expected = {
        "loss": np.mean([-np.log(row[target]) for row, target in rows]),
        "accuracy": np.mean([row.argmax() == target for row, target in rows]),
    }
    for size in (1, 2):
        assert model.evaluate(X, Y, batch_size=size) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("beam_size", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_cached_is_uncached_and_alone_is_in_a_batch(build, seed, beam_size):
    model, options = build(seed=seed), {"max_new_tokens": 9, "beam_size": beam_size}
    together = model.generate(SOURCES, **options)
    assert together == model.generate(SOURCES, use_cache=False, **options)
    assert together == [model.generate([source], **options)[0] for source in SOURCES]


@pytest.mark.parametrize("seed", range(4))
def test_a_beam_of_one_is_greedy(build, seed):
    model = build(seed=seed, pad_id=None)
    greedy = []
    for source in SOURCES:
        row = [START]
        while len(row) <= 9 and (token := model.predict([source], [row])[0, -1].argmax()) != END:
            row.append(token)
        greedy.append(row[1:])
    assert model.generate(SOURCES, START, END, 9) == greedy
    beams = [decoding.Beams([START], 9, END, 1, source=source) for source in SOURCES]
    assert decoding.Engine(model).complete(beams) == greedy


@pytest.mark.parametrize("penalty", [0, 0.6, 1, 2])
def test_a_wide_beam_finds_what_exhaustive_search_finds(build, penalty):
    bodies = [list(body) for n in range(5) for body in product([0, 1, 3], repeat=n)]
    rows = [[START, *body, END][:5] for body in bodies]
    beaten = 0
    for seed in range(12):
        model, best = build(vocab=4, seed=seed, pad_id=None), []
        # The blocks' large weights would otherwise drown the last token, and one choice win always.
        model.target_embedding.scale *= 5
        for source in SOURCES:
            logs = np.log(model.predict([source] * len(rows), rows))
            scores = [
                logs[i, range(len(row) - 1), row[1:]].sum() / (len(row) - 1) ** penalty
                for i, row in enumerate(rows)
            ]
            best.append(bodies[np.argmax(scores)])
        assert model.generate(SOURCES, START, END, 4, len(rows), length_penalty=penalty) == best
        beaten += model.generate(SOURCES, START, END, 4) != best
    assert beaten, "greedy search was enough, so the beam was not tested"


def test_decoding_always_ends(build):
    model = build()
    for beam_size in (1, 2):
        outputs = model.generate(X, end_id=None, max_new_tokens=20, beam_size=beam_size)
        assert list(map(len, outputs)) == [model.max_seq_len or 20] * 2
    assert model.generate([]) == []


def test_threads_share_a_model_and_write_nothing_to_it(build):
    model = build(dropout=0.3)
    before, expected = pickle.dumps(model), model.generate(SOURCES, beam_size=2)
    with ThreadPoolExecutor(4) as pool:
        assert all(
            out == expected
            for out in pool.map(lambda _: model.generate(SOURCES, beam_size=2), range(8))
        )
    assert pickle.dumps(model) == before


def test_saving_keeps_the_ties(build, tmp_path):
    model = build(seed=1)
    model.save(tmp_path / "model.safetensors")
    loaded = transformer.load(tmp_path / "model.safetensors")
    assert loaded.count_params() == model.count_params()
    for each in (model, loaded):
        each.train_step(X, Y, Adam(0.1))
    assert loaded.predict(X, Y) == model.predict(X, Y)


def test_fit_and_generate_go_through_a_subclass(build):
    plain = build(pad_id=None)

    class Watched(type(plain)):
        calls = 0

        def forward(self, x, y):
            Watched.calls += 1
            return super().forward(x, y)

    watched = copy.deepcopy(plain)
    watched.__class__ = Watched
    histories = [
        model.fit(X, Y, epochs=3, optimizer="sgd", verbose=False) for model in (plain, watched)
    ]
    assert Watched.calls == 3
    assert histories[1]["loss"] == pytest.approx(histories[0]["loss"], rel=1e-9)
    assert histories[1]["accuracy"] == histories[0]["accuracy"]
    assert watched.generate(SOURCES, beam_size=2) == plain.generate(SOURCES, beam_size=2)
    assert Watched.calls > 3


def test_attention_weights(build):
    model = build()
    layers = model.attention_weights([3, 4, 5, 3, 4], [1, 5, 4])
    assert [w.shape for w in layers] in ([(1, 3, 5)], [(2, 3, 5)] * 2)
    assert all(w.sum(axis=2).allclose(1) for w in layers)


def test_validation_holds_out_the_fraction_even_where_targets_repeat(build):
    x, y = [[3]] * 40, [[1, 3 + i % 3, 3 + i % 2, *[4] * (i % 5), 2] for i in range(40)]
    optimizer = Adam()
    build().fit(x, y, validation=0.1, epochs=1, batch_size=1, optimizer=optimizer, verbose=False)
    assert optimizer.steps == 36


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.forward(X, Y[:1]), "x has 2 rows, but y has 1"),
        (lambda m: m.forward([[6]], [[1]]), "id 6.*below 6"),
        (lambda m: m.predict(X), "generate"),
        (lambda m: m.fit(X, [[1, 2], [1, -1]]), "target id -1"),
        (lambda m: m.fit(X, [[1, 2], [1, 0]]), "row 1 of y"),
        (lambda m: m.fit(X, [3, 4]), "list of lists"),
        (lambda m: m.evaluate([[3]], [[0, 0]]), "every target is padding"),
        (lambda m: m.generate(X, start_id=6), "start_id 6"),
        (lambda m: m.generate(X, end_id=9), "end_id 9"),
        (lambda m: m.generate(X, beam_size=0), "beam_size"),
        (lambda m: m.generate(X, max_new_tokens=0), "max_new_tokens"),
        (lambda m: m.generate(X, length_penalty=-1), "length_penalty"),
        (lambda m: m.generate([3, 4]), r"pass \[ids\]"),
    ],
)
def test_bad_input(build, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(build())


def test_limits_of_the_transformer():
    with pytest.raises(ValueError, match="one vocabulary"):
        TransformerSeq2Seq(1, 4, 2, 6, 7, 5, share_embeddings=True)
    with pytest.raises(ValueError, match=r"6 tokens.*is 5"):
        TransformerSeq2Seq(1, 4, 2, 6, 7, 5).generate([[3] * 6])


def test_a_block_of_one_s_own_may_read_the_memory_at_every_step():
    model, sources = TransformerSeq2Seq(1, 16, 2, 9, 9, 12, seed=0), [[3, 4], [5], [6, 7, 8]]
    forward = model.decoder[0].forward

    def with_mean(x, memory, *, lengths, memory_lengths, **options):
        means = nn.mean_pool(memory, lengths=memory_lengths)
        x = x + 9 * means.take([i for i, n in enumerate(lengths) for _ in range(n)], axis=0)
        return forward(x, memory, lengths=lengths, memory_lengths=memory_lengths, **options)

    options = {"max_new_tokens": 6, "beam_size": 2}
    before = model.generate(sources, **options)
    model.decoder[0].forward = with_mean
    uncached = model.generate(sources, use_cache=False, **options)
    assert model.generate(sources, **options) == uncached != before
