"""A reply is the same whoever else is served, and what was read is used again."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from fwmatrix import Matrix
from transformer import LanguageModel, LSTMSeq2Seq, TransformerSeq2Seq
from transformer.decoding import Beams, Engine, Request, Sampler
from transformer.decoding import engine as engines
from transformer.models.reader import ModelReader

VOCABULARY, BUDGET = 50, 1 << 24


def language_model(precision="float32", window=400):
    model = LanguageModel(2, 64, 4, VOCABULARY, window, positions="rotary", kv_heads=2, seed=0)
    return model.pack(precision)


def ids(count, seed=0):
    return random.Random(seed).choices(range(VOCABULARY), k=count)


def written(request):
    return [token.id for token in request.written]


def served(engine, request):
    engine.add([request])
    return list(engine.follow(request))


@pytest.fixture
def steps(monkeypatch):
    """For each step, how many tokens it has read of each row."""
    found, logits = [], ModelReader.logits

    def counting(reader, rows, counts):
        found.append(counts)
        return logits(reader, rows, counts)

    monkeypatch.setattr(ModelReader, "logits", counting)
    return found


def check_random_traffic(model, vocabulary, seed, events):
    """Requests join, are cancelled and are resumed, and each has the bits that it has alone."""
    draw, engine = random.Random(seed), Engine(model, cache_bytes=BUDGET << 4, most_rows=6)
    texts, live, ended = [[]], [], []

    def request(prompt, limit, seed, speculate=True):
        sampler = Sampler(temperature=seed % 3 / 4, presence_penalty=seed % 2, seed=seed)
        return Request(prompt, limit, sampler=sampler, logprobs=2, speculate=speculate)

    for _ in range(events):
        if not live or draw.random() < 0.5:
            start = draw.choice(texts)  # of an earlier prompt and its reply
            start = start[: draw.choice([len(start), draw.randrange(len(start) + 1)])][:250]
            new = draw.choices(range(vocabulary), k=draw.choice([1, 1, 3, 20, 140]))
            work = start + new, draw.randint(1, 12), draw.randrange(99)
            engine.add([joined := request(*work)])
            live.append((work, joined, engine.follow(joined)))
            continue
        work, chosen, tokens = entry = draw.choice(live)
        list(islice(tokens, draw.randint(1, 4)))
        if draw.random() < 0.3:
            engine.cancel(chosen)
        if chosen.finish_reason:
            live.remove(entry)
            ended.append(entry)
            texts.append(work[0] + written(chosen))
    for work, done, tokens in ended + live:
        list(tokens)
        alone = served(Engine(model), request(*work, speculate=False))
        assert done.written == alone[: len(done.written)]
        assert len(done.written) == len(alone) or done.finish_reason == "cancelled"
    assert any(done.cached_tokens for _, done, _ in ended + live)
    assert any(done.finish_reason == "cancelled" for _, done, _ in ended)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8", "int4"])
def test_a_reply_has_the_bits_that_it_has_alone(precision, seed):
    check_random_traffic(language_model(precision, window=395), VOCABULARY, seed, 120)


@pytest.mark.download
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_so_does_a_published_model_s(precision):
    from transformer import TextGenerator

    llm = TextGenerator.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", precision=precision)
    check_random_traffic(llm.model, 5000, 0, 30)
    assert llm.chat("Explain DNS.", 40) == llm.chat("Explain DNS.", 40)


def test_threads_share_the_batches(steps):
    model, count = language_model(), 6
    alone = [served(Engine(model), Request(ids(9, i), 30, logprobs=0)) for i in range(count)]
    engine, barrier = Engine(model, cache_bytes=BUDGET), threading.Barrier(count)

    def ask(i):
        engine.add([request := Request(ids(9, i), 30, logprobs=0)])
        barrier.wait()
        return list(engine.follow(request))

    steps.clear()
    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(ask, range(count))) == alone
    assert steps == [[9] * count] + [[1] * count] * 29


def test_a_long_prompt_is_read_between_the_others_tokens(steps):
    engine = Engine(language_model())
    first, long, short = Request([1], 9), Request(ids(300), 1), Request(ids(10, 1), 1)
    engine.add([first])
    next(tokens := engine.follow(first))
    engine.add([long, short])
    list(tokens)
    assert steps[1:5] == [[1, engines.CHUNK - 10, 10], [1, engines.CHUNK], [1, 54], [1]]


def test_a_request_that_ends_or_is_cancelled_gives_up_its_place(steps):
    engine = Engine(language_model(), most_rows=2)
    requests = [Request([1] * n, limit) for n, limit in [(2, 1), (3, 99), (4, 99), (5, 2)]]
    engine.add(requests)
    next(engine.follow(requests[0]))
    next(engine.follow(requests[2]))
    engine.cancel(requests[1])
    list(engine.follow(requests[3]))
    assert steps == [[2, 3], [1, 4], [1, 5], [1, 1]]
    assert [request.finish_reason for request in requests] == [
        "length",
        "cancelled",
        None,
        "length",
    ]


def test_streams_that_no_one_reads_do_not_shut_another_out():
    engine = Engine(language_model(), most_rows=2)
    engine.add(endless := [Request([1], 10**9) for _ in range(2)])
    next(engine.follow(endless[0]))
    assert len(served(engine, Request([2], 3))) == 3


def test_conversations_that_take_turns_are_each_remembered():
    engine = Engine(language_model(), cache_bytes=BUDGET)
    talks = [[i, *ids(60, i)] for i in range(8)]
    for turn in range(3):
        for talk in talks:
            served(engine, request := Request(talk, 5))
            assert request.cached_tokens == (len(talk) - 4 if turn else 0)
            talk += [*written(request), 1, 2, 3]
            served(engine, Request([49], 1))


def test_a_shared_prompt_is_read_once(steps):
    engine = Engine(language_model(), cache_bytes=BUDGET)
    requests = [Request([*ids(100), i], 4) for i in range(5)]
    engine.complete(requests)
    assert [request.cached_tokens for request in requests] == [0, 100, 100, 100, 100]


def test_the_cache_keeps_to_its_budget():
    engine = Engine(language_model(), cache_bytes=300_000)
    for i in range(20):
        served(engine, Request([i, *ids(100)], 1))
        assert 100 * 2 * 64 * 4 < engine._prefixes.nbytes <= 300_000
    newest, oldest = Request([19, *ids(100)], 1), Request([0, *ids(100)], 1)
    served(engine, newest), served(engine, oldest)
    assert (newest.cached_tokens, oldest.cached_tokens) == (100, 0)


def _swap_two_weights(model):
    gamma = model.blocks[0].norm1.gamma.value
    gamma[0], gamma[1] = gamma[0] + 0.5, gamma[1] - 0.5


def _patch(model):
    forward = model.blocks[0].feed_forward.forward
    model.blocks[0].feed_forward.forward = lambda x: 2 * forward(x)


CHANGES = {
    "the same sum": _swap_two_weights,
    "a patch": _patch,
    "an attribute": lambda model: setattr(model.blocks[0].attention, "scale", 2.0),
    "a part": lambda model: model.blocks.reverse(),
    "the precision": lambda model: model.pack("int8"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_any_change_to_the_model_drops_the_cache(change):
    engine = Engine(model := language_model(), cache_bytes=BUDGET)
    before = served(engine, Request(ids(30), 3, logprobs=0))
    change(model)
    after = served(engine, Request(ids(30), 3, logprobs=0))
    assert before != after == served(Engine(model), Request(ids(30), 3, logprobs=0))


def test_one_request_s_error_is_its_own():
    class Broken:
        def bias(self):
            raise OSError("broken")

    engine = Engine(language_model())
    engine.add([bad := Request([1], 5, constraint=Broken()), good := Request([1], 5)])
    with pytest.raises(ValueError, match="id 50, which is out of range"):
        engine.add([Request([1, VOCABULARY], 5)])
    assert len(list(engine.follow(good))) == 5
    with pytest.raises(OSError, match="broken"):
        list(engine.follow(bad))


def test_an_interrupt_within_a_step_leaves_the_others_right():
    model = language_model()
    expected, engine = served(Engine(model), Request(ids(9), 8, logprobs=0)), Engine(model)
    engine.add([request := Request(ids(9), 8, logprobs=0)])
    next(engine.follow(request))

    def interrupted(x):
        raise KeyboardInterrupt

    model.blocks[0].feed_forward.forward = interrupted  # by then, one layer of two has new keys
    with pytest.raises(KeyboardInterrupt):
        engine.complete([Request([1], 1)])
    del model.blocks[0].feed_forward.forward
    assert list(engine.follow(request)) == expected


def test_keys_are_not_kept_across_a_break():
    model = language_model()
    model.blocks[1].attention.long_rotary = 20, (0.5,) * 8
    engine = Engine(model, cache_bytes=BUDGET)
    requests = [Request(ids(n), 1) for n in (19, 20, 21, 22)]
    assert [served(engine, r) and r.cached_tokens for r in requests] == [0, 19, 0, 21]


@pytest.mark.parametrize(
    "model",
    [LSTMSeq2Seq(20, 20, 32, seed=0), TransformerSeq2Seq(2, 32, 2, 20, 20, 30, seed=0)],
    ids=["lstm", "transformer"],
)
def test_a_translation_joins_a_batch_that_is_under_way(model):
    def searches():
        return [Beams([1], 9, 2, 3, source=[5, 6, 7]), Request([1], 7, source=[])]

    engine, expected = Engine(model), [Engine(model).complete([each])[0] for each in searches()]
    engine.add([first := Request([1], 12, source=[3, 4])])
    next(tokens := engine.follow(first))
    assert engine.complete(searches()) == expected
    list(tokens)
    assert [written(first)] == model.generate([[3, 4]], end_id=None, max_new_tokens=12)


def test_log_probabilities_are_the_model_s_own():
    model, sampler = language_model(), Sampler(temperature=2, logit_bias={7: 100}, seed=0)
    (token,) = served(Engine(model), Request([1, 2], 1, sampler=sampler, logprobs=3))
    expected = Matrix(model.predict([[1, 2]])[0, -1]).log().tolist()
    assert (token.id, token.log_prob) == (7, pytest.approx(expected[7], abs=1e-5))
    best = sorted(range(VOCABULARY), key=expected.__getitem__, reverse=True)[:3]
    assert token.likeliest == [(i, pytest.approx(expected[i], abs=1e-5)) for i in best]


@pytest.mark.parametrize(("window", "most"), [(400, 120), (24, 160)])  # a slide takes a step
def test_a_text_that_repeats_takes_fewer_steps_for_the_same_tokens(steps, window, most):
    model = language_model(window=window)
    plain = served(Engine(model), Request([1, 2], 200, logprobs=1))  # which falls into a loop
    steps.clear()
    assert served(Engine(model), Request([1, 2], 200, logprobs=1, speculate=True)) == plain
    assert len(steps) < most


def test_forced_tokens_are_taken_in_one_step(steps):
    class Spelling:
        def __init__(self, tokens):
            self.left = tokens

        def bias(self):
            return Matrix.identity(VOCABULARY)[self.left[0]].log()

        def take(self, token):
            self.left = self.left[1:]

        def forced(self):
            return self.left

    engine = Engine(language_model(), cache_bytes=BUDGET)
    request = Request([1], 99, 0, constraint=Spelling([9, 8, 7, 6, 5, 0]), speculate=True)
    assert engine.complete([request]) == [[9, 8, 7, 6, 5]] and len(steps) == 2
    again = Request([1, 9, 8, 7, 6, 5, 3], 1, logprobs=0)
    alone = Request([1, 9, 8, 7, 6, 5, 3], 1, logprobs=0)
    assert served(engine, again) == served(Engine(engine.model), alone) and again.cached_tokens >= 5
