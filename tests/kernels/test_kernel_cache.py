"""`KeyValues`: what it keeps, what its copies share, and what it refuses."""

import copy
import threading

import numpy as np
import pytest
from kernel_inputs import normal

from fwmatrix import Matrix, Tape, nn


def filled(tokens, room=0, **options):
    cache = nn.KeyValues(room)
    nn.remember([cache], tokens, [len(tokens)], kv_heads=2, **options)
    return cache


def answer(cache, **options):
    return nn.cached_attention(QUERY, [cache], 2, lengths=[1], **options)


def expected(tokens, **options):
    return nn.attention(QUERY, tokens[:, :6], tokens[:, 6:], 2, **options)


QUERY, TOKENS = normal((1, 6), "float32", 1), normal((3000, 12), "float32")


@pytest.mark.parametrize("seed", range(4))
def test_copies_that_grow_and_go_back_never_change_one_another(seed):
    random = np.random.default_rng(seed)
    caches = [(nn.KeyValues(int(random.choice([0, 20, 10**30]))), [])]
    for _ in range(150):
        cache, held = caches[random.integers(len(caches))]
        length = max(len(held) - int(random.choice([0, 1, 20, 300])), 0)
        match random.integers(4):
            case 0:
                caches = [*caches[-5:], (cache.copy(length), held[:length])]
            case 1:
                cache.truncate(length)
                del held[length:]
            case _:
                new = random.integers(3000, size=random.choice([0, 1, 1, 15, 16, 256])).tolist()
                nn.remember([cache], TOKENS.take(new, axis=0), [len(new)], kv_heads=2)
                held += new
        for cache, held in caches:
            assert len(cache) == len(held)
            assert answer(cache) == expected(TOKENS.take(held, axis=0))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, nn.KeyValues.copy])
def test_a_copy_outlives_its_source(duplicate):
    cache = filled(TOKENS[:300])
    other = duplicate(cache)
    cache.truncate(0)
    assert (len(cache), cache.nbytes) == (0, 0)
    assert other.nbytes >= TOKENS[:300].size * 4
    assert answer(other) == expected(TOKENS[:300])


@pytest.mark.parametrize(("window", "step"), [(1, 1), (40, 7), (300, 1), (257, 400)])
def test_memory_follows_the_window_and_leaves_a_way_back(window, step):
    cache, limit = nn.KeyValues(), filled(TOKENS[: window + step + 64 + 512], 10**6).nbytes
    for before in range(0, 2000, step):
        nn.remember([cache], TOKENS[before : before + step], [step], kv_heads=2, window=window)
        assert cache.nbytes <= limit
        assert cache.earliest <= max(min(before, len(cache) - 64), 0)
    earliest = cache.earliest
    back = cache.copy(earliest)
    nn.remember([back], TOKENS[earliest : earliest + 1], [1], kv_heads=2, window=window)
    assert answer(back, window=window) == expected(TOKENS[: earliest + 1], window=window)
    for go_back in (cache.copy, cache.truncate):
        with pytest.raises(ValueError, match=f"go back to {earliest} tokens"):
            go_back(earliest - 1)
    with pytest.raises(ValueError, match="drop the first"):
        answer(cache)
    cache.truncate(0)
    assert cache.earliest == 0


def test_a_cache_may_be_empty_or_be_listed_twice():
    cache, q = filled(TOKENS[:9]), normal((3, 6), "float32")
    found = nn.cached_attention(q, [cache, nn.KeyValues(), cache], 2, lengths=[1, 1, 1])
    assert found[::2] == nn.attention(q[::2], TOKENS[:9, :6], TOKENS[:9, 6:], 2)
    assert not np.any(found[1])
    assert nn.cached_attention(q[:0], [], 2, lengths=[]).shape == (0, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: nn.remember([nn.KeyValues(), c], TOKENS[:2], [1, 1], kv_heads=1), "2 key heads"),
        (lambda c: nn.remember([c], np.ones((1, 12)), [1], kv_heads=2), "float32, not .*float64"),
        (lambda c: nn.remember([c], TOKENS[:2], [1], kv_heads=2), "add up to 1"),
        (lambda c: nn.remember([c], TOKENS[:2], [1, 1], kv_heads=2), "2 sequences, but 1 caches"),
        (lambda c: nn.remember([c], TOKENS[:1], [1], kv_heads=4), "side by side"),
        (lambda c: nn.remember([c], TOKENS[:1], [1], kv_heads=2, window=0), "window"),
        (lambda c: nn.remember([None], TOKENS[:1], [1], kv_heads=2), "KeyValues, not NoneType"),
        (lambda c: nn.cached_attention(QUERY, [c], 3, lengths=[1]), "not 3 key heads of size 2"),
        (lambda c: nn.cached_attention(QUERY, [c], 4, lengths=[1]), "4 even heads"),
        (lambda c: c.truncate(10), "9 tokens cannot go back to 10"),
        (lambda c: c.copy(-1), "cannot go back to -1"),
        (lambda c: nn.KeyValues(-1), "room"),
    ],
)
def test_a_refusal_changes_nothing(call, message):
    cache = filled(TOKENS[:9])
    with pytest.raises((TypeError, ValueError), match=message):
        call(cache)
    assert answer(cache) == expected(TOKENS[:9])


@pytest.mark.parametrize("watched", ["queries", "keys"])
def test_a_gradient_through_a_cache_is_refused(watched):
    q, tokens = QUERY.copy(), TOKENS[:9].copy()
    with Tape() as tape:
        source = tape.watch(q if watched == "queries" else tokens)
        cache = filled(tokens).copy()
        nn.remember([cache], TOKENS[:1], [1], kv_heads=2)
        total = nn.cached_attention(q, [cache], 2, lengths=[1]).sum()
    with pytest.raises(RuntimeError, match="decoding cache"):
        tape.gradient(total, source)


def test_a_reader_sees_a_whole_state_while_another_thread_writes():
    cache, q, done = filled(TOKENS[:700]), Matrix(np.tile(QUERY, (200, 1))), threading.Event()
    states = [expected(TOKENS[:n])[0].tolist() for n in (0, 300, 700)]

    def write():
        while not done.is_set():
            for length in (0, 300):
                cache.truncate(length)
                nn.remember([cache], TOKENS[length:700], [700 - length], kv_heads=2)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(30):
            assert nn.cached_attention(q, [cache], 2, lengths=[200])[-1].tolist() in states
    finally:
        done.set()
        writer.join()
