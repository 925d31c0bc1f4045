"""SmolLM2 in the narrow precisions, against llama.cpp with and without its flash attention."""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

from limits import limits
from llama_peer import KINDS, Peer
from published import LARGER_SMOLLM, PROSE, SMOLLM
from timing import Row, Timer, timer

from fwmatrix import Matrix, nn
from transformer import TextGenerator
from transformer.decoding import CACHE_BYTES, Engine, Request

NEW_TOKENS, PROMPT, DEEP = 32, 256, 2048
STREAMED = 100_000_000  # bytes, which no cache holds
TARGETS = {"bfloat16": 1.15, "int8": 1.15, "int4": 1.35}


def _ours(model: Any, known: list[int], fed: list[int], count: int) -> Timer:
    """The time to read `fed` and write `count` tokens, when `known` is in the cache."""
    assert len(fed) == 1 or not known  # or the cache would hold the rest of `fed` too
    engine = Engine(model, cache_bytes=CACHE_BYTES if known else 0)
    engine.complete([Request(known + fed, 1)])
    return timer(lambda: engine.complete([Request(known + fed, count)]))


def _theirs(name: str, precision: str, flash: bool, *work: Any) -> Timer:
    known, fed, count = work
    peer = Peer(name, precision, len(known + fed) + count, flash_attn=flash)
    peer.feed([known + fed])

    def write() -> None:
        peer.truncate(len(known))
        peer.greedy(fed, count)

    return timer(write)


def _rows(name: str) -> Iterator[Row]:
    for precision, target in TARGETS.items():
        llm = TextGenerator.from_pretrained(name, precision=precision)
        ids = llm._value.tokenizer.encode([PROSE * 100])[0]
        read = NEW_TOKENS * sum(p.stored.nbytes for p in llm.model.parameters().values())
        works = [
            (f"{NEW_TOKENS} tokens", ids[:16], ids[16:17], NEW_TOKENS, target, read),
            (f"a prompt of {PROMPT}", [], ids[:PROMPT], 1, 1.3, 0),
        ]
        if precision == "int8":
            works += [(f"{NEW_TOKENS} after {DEEP:,}", ids[:DEEP], ids[:1], NEW_TOKENS, 1.5, 0)]
        for title, *work, least, size in works:
            peers = {
                f"llama.cpp {KINDS[precision]}{' flash' * flash}": partial(
                    _theirs, name, precision, flash, *work
                )
                for flash in (False, True)
            }
            label = f"{name.partition('/')[2].removesuffix('-Instruct')}, {title}, {precision}"
            is_headline = name == SMOLLM and precision != "bfloat16" and "after" not in title
            floor = limits().floor(0, read=size)
            yield Row(label, _ours(llm.model, *work), peers, least, floor, label * is_headline)


def llama() -> Iterator[Row]:
    return _rows(SMOLLM)


def larger_llama() -> Iterator[Row]:
    return _rows(LARGER_SMOLLM)


def _batch(model: Any, rows: int) -> Timer:
    """Each row has a prompt of one token, so that nearly all of the time is in writing."""
    engine = Engine(model, cache_bytes=0)
    return timer(lambda: engine.complete([Request([100 + i], NEW_TOKENS) for i in range(rows)]))


def batches() -> Iterator[Row]:
    """int4 reads fewer bytes than int8, but has more arithmetic for each row."""
    for name in SMOLLM, LARGER_SMOLLM:
        int4, int8 = (TextGenerator.from_pretrained(name, precision=p) for p in ("int4", "int8"))
        for rows in 8, 16:
            work = f"SmolLM2-{name.split('-')[1]}, {rows} rows of {NEW_TOKENS} tokens, int4"
            peers = {"our int8": partial(_batch, int8.model, rows)}
            yield Row(work, _batch(int4.model, rows), peers, 1)


def _streaming(precision: str, k: int, n: int) -> Timer:
    """The time for each 100 MB of weights, which one row meets in turn, as a token's does."""
    w, x = Matrix.normal(k, n, seed=0, dtype="float32"), Matrix.ones(1, k, dtype="float32")
    first = nn.pack(w, precision)
    weights = [pickle.loads(pickle.dumps(first)) for _ in range(STREAMED // first.nbytes)]
    one_round = timer(lambda: [nn.linear(x, each) for each in weights])
    return lambda: one_round() * STREAMED / (len(weights) * first.nbytes)


def widths() -> Iterator[Row]:
    """Sizes that fit no block, against their neighbours that do."""
    for precision in TARGETS:
        peers = {"640 x 1536": partial(_streaming, precision, 640, 1536)}
        yield Row(f"100 MB of 601 x 1531 in {precision}", _streaming(precision, 601, 1531), peers)
