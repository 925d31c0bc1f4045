import numpy as np
import pytest

import transformer
from fwmatrix import Generator, Matrix
from fwmatrix.testing import assert_close
from transformer import SGD, LanguageModel, gradcheck
from transformer.layers.pooling import MODES, Pooling
from transformer.layers.positions import LearnedPositions
from transformer.training.data import WindowBatches

PROMPTS = [[1, 2, 3], [4], [5, 5, 1, 2, 3, 4, 6, 1], [2, 6]]


@pytest.fixture(
    params=[{}, {"positions": "sinusoidal", "norm_first": True}, {"tie_embeddings": True}], ids=str
)
def build(request):
    def build(**options):
        model = LanguageModel(2, 8, 2, 7, 8, dtype="float64", seed=0, **request.param, **options)
        generator = Generator(1)
        for parameter in model.parameters().values():
            parameter.value += Matrix.normal(parameter.shape, std=0.3, seed=generator)
        return model

    return build


def test_gradients(build):
    assert gradcheck(build(dropout=0.1, pad_id=0), [[0, 1, 2], [3, 4, 5, 0], []])


@pytest.mark.parametrize("mode", MODES)
def test_pooling(mode):
    x, lengths = Matrix.normal(5, 3, seed=0), [2, 0, 3]
    twin = {
        "mean": lambda rows: rows.mean(0),
        "sqrtn": lambda rows: rows.sum(0) / len(rows) ** 0.5,
        "first": lambda rows: rows[0],
        "last": lambda rows: rows[-1],
        "max": lambda rows: rows.max(0),
    }[mode]
    expected = [twin(np.asarray(x)[:2]), np.zeros(3), twin(np.asarray(x)[2:])]
    assert_close(Pooling(mode, dtype="float64")(x, lengths=lengths), expected)
    assert gradcheck(Pooling(mode), x, lengths=lengths)


@pytest.mark.parametrize("options", [{}, {"positions": [[0, 1, 1], [3, 2, 0]]}])
def test_learned_positions_on_a_batch(options):
    assert gradcheck(LearnedPositions(4, 5), Matrix.normal(2, 3, 4, seed=0), **options)


def test_it_is_causal(build):
    probs = build().predict([[1, 2, 3, 4], [1, 2, 5, 6]])
    assert probs[0, :2] == probs[1, :2]
    assert not probs[0, 2].allclose(probs[1, 2])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([[3, 5, 0, 0]], [[5, 6, 0, 0]]),
        ([[0, 3, 5]], [[3, 5, 6]]),
        ([[3, 5]], [[5, 6, 0, 0]]),
        ([[3, 5, 6]], [[5, 6, 0]]),
    ],
)
def test_padding_is_not_counted(build, x, y):
    plain, padded = build(pad_id=0), build(pad_id=0)
    assert padded.evaluate(x, y) == pytest.approx(plain.evaluate([[3, 5]], [[5, 6]]), rel=1e-13)
    plain.train_step([[3, 5]], [[5, 6]], SGD(1.0))
    padded.train_step(x, y, SGD(1.0))
    for name, parameter in plain.parameters().items():
        assert_close(padded.parameters()[name].value, parameter.value, atol=1e-13)


@pytest.mark.parametrize("options", [{}, {"beam_size": 3}, {"repetition_penalty": 3, "end_id": 6}])
def test_cached_is_uncached_and_alone_is_in_a_batch_past_the_context(build, options):
    model = build()
    together = model.generate(PROMPTS, 20, **options)
    assert together == model.generate(PROMPTS, 20, use_cache=False, **options)
    assert together == [model.generate([prompt], 20, **options)[0] for prompt in PROMPTS]


def test_the_window_drops_its_first_quarter_and_the_penalty_remembers_all(build):
    model, window, written = build(), [1, 2, 3], []
    for _ in range(20):
        with transformer.inference():
            logits = np.array(model.logits([window])[0, -1])
        seen = list({1, 2, 3, *written})
        logits[seen] *= np.where(logits[seen] > 0, 1 / 4, 4)
        written.append(int(logits.argmax()))
        window = [*window, written[-1]][-6 if len(window) == 8 else 0 :]
    assert model.generate([[1, 2, 3]], 20, repetition_penalty=4) == [written]


def test_sampling_follows_the_filtered_distribution(build):
    model, draws = build(), 4000
    probs = np.array(model.predict([[1, 2]])[0, -1]) ** (1 / 2)
    probs[probs < np.sort(probs)[-4]] = 0
    expected = draws * probs / probs.sum()
    options = {"temperature": 2, "top_k": 4, "seed": 0}
    drawn = model.generate([[1, 2]] * draws, 1, **options)
    counts = np.bincount(np.ravel(drawn), minlength=7)
    assert not counts[expected == 0].any()
    chi_squared = ((counts - expected)[probs > 0] ** 2 / expected[probs > 0]).sum()
    assert chi_squared < 16.27  # the 99.9% point, at 3 degrees of freedom
    assert drawn == model.generate([[1, 2]] * draws, 1, **options)


def test_saving(build, tmp_path):
    model = build()
    model.save(tmp_path / "model.safetensors")
    loaded = transformer.load(tmp_path / "model.safetensors")
    assert loaded.count_params() == model.count_params()
    assert loaded.predict(PROMPTS) == model.predict(PROMPTS)


def test_windows_cover_the_text_once_or_start_anywhere():
    source = WindowBatches(range(12), 4, 2)
    expected = [
        ([[0, 1, 2, 3], [4, 5, 6, 7]], [[1, 2, 3, 4], [5, 6, 7, 8]], None),
        ([[8, 9, 10]], [[9, 10, 11]], None),
    ]
    assert list(source.epoch()) == expected
    shuffler = Generator(0)
    rows = {tuple(row) for _ in range(30) for _, y, _ in source.epoch(shuffler) for row in y}
    assert rows == {tuple(range(start, start + 4)) for start in range(1, 9)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit([[1, 2]], [[2]]), "row 0 .* 2 ids in x but 1 in y"),
        (lambda m: m.fit([[1]], [[7]]), "target 7.*below 7"),
        (lambda m: m.forward([[1] * 9]), "9 tokens.*is 8"),
        (lambda m: m.generate([[1] * 9]), "9 tokens.*is 8"),
        (lambda m: m.generate([[1], []]), "prompt 1 is empty"),
        (lambda m: m.generate([[7]]), "id 7"),
        (lambda m: m.generate([[1]], top_p=2), "top_p"),
        (lambda m: m.generate([[1]], repetition_penalty=0), "repetition_penalty"),
        (lambda m: m.generate([[1]], beam_size=2, temperature=1), "a beam takes neither"),
        (lambda m: m.generate([[1]], beam_size=10**9), "beam_size must be at most"),
        (lambda m: LanguageModel(1, 4, 2, 5, 5, positions="alibi"), "alibi"),
    ],
)
def test_bad_input(build, call, message):
    with pytest.raises(ValueError, match=message):
        call(build())
