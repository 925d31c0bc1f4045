"""From sentences to their translations."""

import math
import numbers
import os
import re
import warnings
from collections.abc import Iterable
from typing import Any

from fwmatrix import Generator, Matrix
from transformer.core.checks import Seed, check_precision, check_sizes
from transformer.core.extras import require
from transformer.models.lstm_seq2seq import LSTMSeq2Seq
from transformer.models.seq2seq import Seq2Seq
from transformer.models.transformer_seq2seq import TransformerSeq2Seq
from transformer.text.inputs import as_texts
from transformer.text.pieces import Pieces
from transformer.training.data import RowBatches, Rows, pick, split_rows
from transformer.training.history import History
from transformer.training.job import Job
from transformer.training.loop import Plan
from transformer.training.losses import Objective
from transformer.training.model import as_pair
from transformer.training.monitoring import check_minutes
from transformer.training.optimizers import Adam
from transformer.training.schedules import LinearDecay

from .estimator import Estimator

EPOCHS = 10
MOST_EPOCHS = 40  # within a time budget; more only teach it the pairs by heart
FEWEST_STEPS = 300  # which a small set reaches by more epochs, and by smaller batches
FEWEST_TO_HOLD_OUT = 5000  # below it, the pairs are worth more for training
LSTM_EMBEDDING_SCALE = 8.0  # Keras's start is so faint that the source is long ignored
ROWS_AT_ONCE = 256  # of beams, in decoding
DEFAULTS = {
    "transformer": {"d_model": 160, "lr": 4e-3},
    "lstm": {"d_model": 256, "lr": 4e-3},
}


class Translator(Estimator):
    """Learns to translate from pairs of sentences, with a "transformer" or an "lstm".

    Both languages share `vocab_size` subwords, which keep case, accents and punctuation. A sentence
    may have `max_seq_len` of them. `d_model` and `lr` default to what suits the architecture;
    `num_layers`, `n_heads` and `d_ff` are the transformer's alone.
    """

    _pieces: Pieces
    _limit: tuple[float, float, int]

    def __init__(
        self,
        architecture: str = "transformer",
        *,
        vocab_size: int = 4000,
        num_layers: int = 2,
        d_model: int | None = None,
        n_heads: int = 4,
        d_ff: int | None = None,
        dropout: float = 0.05,
        max_seq_len: int = 256,
        epochs: int | None = None,
        batch_tokens: int = 2500,
        lr: float | None = None,
        label_smoothing: float = 0.1,
        precision: str = "float32",
        seed: Seed = None,
        verbose: bool = True,
    ) -> None:
        self.architecture, self.vocab_size, self.max_seq_len = architecture, vocab_size, max_seq_len
        self.num_layers, self.d_model, self.n_heads, self.d_ff = num_layers, d_model, n_heads, d_ff
        self.dropout, self.label_smoothing, self.lr = dropout, label_smoothing, lr
        self.epochs, self.batch_tokens, self.precision = epochs, batch_tokens, precision
        self.seed, self.verbose = seed, verbose

    def fit(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        validation: float | tuple[Iterable[str], Iterable[str]] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "Translator":
        """Train afresh, for `epochs` or for `minutes`, whichever ends first.

        `validation` is a pair (sources, targets), or the fraction to hold out; by default, 2% of
        5,000 pairs or more, up to 1,000, and with 0, none. The weights that are kept are those
        that predicted it best. `checkpoint` and `distributed` are `Model.fit`'s.
        """
        with self._job(checkpoint, distributed, verbose) as job:
            self._fit(job, _pairs(sources, targets), minutes, epochs, validation)
        return self

    def _fit(
        self, job: Job, pairs: Rows, minutes: float | None, epochs: int | None, validation: Any
    ) -> None:
        check_minutes(minutes)
        check_precision(self.precision)
        check_sizes(
            vocab_size=self.vocab_size, max_seq_len=self.max_seq_len, batch_tokens=self.batch_tokens
        )
        if self.architecture not in DEFAULTS:
            raise ValueError(f"architecture must be in {list(DEFAULTS)}, not {self.architecture!r}")
        pairs, held_out = _split(pairs, validation, job.generator)
        pieces = Pieces.learn(pairs[0] + pairs[1], self.vocab_size, spaced=True)
        x, y = self._encoded(pieces, pairs)
        checked = held_out and self._encoded(pieces, held_out)

        tokens = min(self.batch_tokens, max(sum(map(len, x + y)) // 100, 250))
        batches = RowBatches(x, y, 1, tokens)
        epochs = self.epochs if epochs is None else epochs
        if epochs is None:
            epochs = max(
                MOST_EPOCHS if minutes else EPOCHS, math.ceil(FEWEST_STEPS / batches.count)
            )
        check_sizes(epochs=epochs)
        steps = epochs * batches.count
        rate = LinearDecay(self._setting("lr"), steps, warmup_steps=steps // 16)
        model = self._build(pieces.size + 2, job.generator)
        plan = Plan(
            batches=batches, held_out=RowBatches(*checked, 1, tokens) if checked else None,
            optimizer=Adam(rate, beta2=0.98, weight_decay=0.05, clip_norm=1.0),
            shuffler=job.generator, epochs=epochs, minutes=minutes,
            keep_best="val_accuracy" if checked else None,
            objective=Objective(label_smoothing=self.label_smoothing),
        )  # fmt: skip
        limit = _fit_limit(x, y, self.max_seq_len)
        self._train(plan, job, _model=model, _pieces=pieces, _limit=limit)

    def translate(
        self, texts: Iterable[str], *, beam_size: int = 4, length_penalty: float = 1.0
    ) -> list[str]:
        """The translation of each text. An empty one gives an empty string.

        A beam looks for the best log(probability) / length^length_penalty; a beam of one is greedy.
        """
        model, (slope, slack, longest) = self.model, self._limit
        check_sizes(beam_size=beam_size)
        encoded = self._pieces.encode(list(map(_tidy, as_texts(texts))))
        sources = {row: ids for row, ids in enumerate(encoded) if ids}
        for row, ids in sources.items():
            if len(ids) > longest:
                raise ValueError(
                    f"row {row} (counting from 0) has {len(ids)} subwords, but max_seq_len is "
                    f"{longest}; translate it a sentence at a time"
                )
        limits = [min(int(slope * len(ids) + slack), longest) for ids in sources.values()]
        outputs = model._generate(
            list(sources.values()), limits, *_start_and_end(self._pieces), beam_size,
            length_penalty, batch_size=math.ceil(ROWS_AT_ONCE / beam_size),
        )  # fmt: skip
        if cut := [
            i for i, ids, most in zip(sources, outputs, limits, strict=True) if len(ids) == most
        ]:
            warnings.warn(
                f"{len(cut)} of the translations did not end, and were cut; the first is row "
                f"{cut[0]} (counting from 0)",
                stacklevel=2,
            )
        found = dict(zip(sources, outputs, strict=True))
        return [self._pieces.decode(found.get(row, [])).strip() for row in range(len(encoded))]

    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        beam_size: int = 4,
        words_only: bool = False,
    ) -> float:
        """sacrebleu's corpus BLEU, from 0 to 100, with its default tokenization.

        With `words_only`, both sides are first reduced to their words, in lower case.
        """
        sacrebleu = require("sacrebleu")
        sources, targets = _pairs(sources, targets)
        sides = [self.translate(sources, beam_size=beam_size), targets]
        if words_only:
            sides = [
                [" ".join(re.findall(r"\w+", text.lower())) for text in side] for side in sides
            ]
        bleu = sacrebleu.BLEU(tokenize="none" if words_only else None)
        return float(bleu.corpus_score(sides[0], [sides[1]]).score)

    def attention_weights(self, text: str) -> tuple[list[str], list[str], Matrix]:
        """The text's words, its translation's, and how much each of those attended to each of
        these: a row for each output word. For a transformer, it is the last layer's mean head."""
        (translation,) = self.translate([text])
        if not translation:
            raise ValueError("the translation is empty, so nothing was attended to")
        source, read = self._pieces.words(_tidy(text))
        target, written = self._pieces.words(translation)
        start, _ = _start_and_end(self._pieces)
        weights = self.model.attention_weights(source, [start, *target[:-1]])[-1].mean(axis=0)
        by_word = Matrix(
            [
                [
                    weights.take(rows, axis=0).take(cols, axis=1).sum() / len(rows)
                    for _, cols in read
                ]
                for _, rows in written
            ]
        )
        return [word for word, _ in read], [word for word, _ in written], by_word

    def plot_attention(self, text: str, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw `attention_weights` into the file `path`, or on the screen."""
        read, written, weights = self.attention_weights(text)
        return weights.plot(path, row_labels=written, col_labels=read, annotate=False, vmin=0)

    def _setting(self, name: str) -> Any:
        chosen = getattr(self, name)
        return DEFAULTS[self.architecture][name] if chosen is None else chosen

    def _build(self, ids: int, seed: Seed) -> Seq2Seq:
        options: dict[str, Any] = {"dropout": self.dropout, "pad_id": None, "seed": seed}
        if self.architecture == "lstm":
            model = LSTMSeq2Seq(ids, ids, self._setting("d_model"), **options)
            model.source_embedding.scale = model.target_embedding.scale = LSTM_EMBEDDING_SCALE
            return model
        return TransformerSeq2Seq(
            self.num_layers, self._setting("d_model"), self.n_heads, ids, ids, self.max_seq_len,
            d_ff=self.d_ff, norm_first=True, share_embeddings=True, **options,
        )  # fmt: skip

    def _encoded(self, pieces: Pieces, pairs: Rows) -> Rows:
        start, end = _start_and_end(pieces)
        x, y = pieces.encode(pairs[0]), [[start, *ids, end] for ids in pieces.encode(pairs[1])]
        kept = [i for i in range(len(x)) if max(len(x[i]), len(y[i]) - 1) <= self.max_seq_len]
        cause = f"longer than max_seq_len, which is {self.max_seq_len} subwords"
        if not kept:
            raise ValueError(f"every pair is {cause}")
        if len(kept) < len(x):
            warnings.warn(
                f"{len(x) - len(kept)} pairs are left out: they are {cause}", stacklevel=4
            )
        rows: Rows = pick((x, y), kept)
        return rows

    def _state(self) -> dict[str, Any]:
        history = self.history_.history
        return {"tokenizer": self._pieces.to_json(), "limit": self._limit, "history": history}

    def _set_state(self, state: dict[str, Any]) -> None:
        self._pieces, self.history_ = (
            Pieces.from_json(state["tokenizer"]),
            History(state["history"]),
        )
        slope, slack, longest = state["limit"]
        self._limit = float(slope), float(slack), int(longest)
        if self._pieces.size + 2 != self.model.tgt_vocab_size:
            raise ValueError("its tokenizer does not fit its model")


def _start_and_end(pieces: Pieces) -> tuple[int, int]:
    """They follow the vocabulary, so no text can spell them."""
    return pieces.size, pieces.size + 1


def _tidy(text: str) -> str:
    return re.sub(r"[ \t\r\n]+", " ", text).strip()


def _pairs(sources: Iterable[str], targets: Iterable[str], prefix: str = "") -> Rows:
    names = f"{prefix}sources", f"{prefix}targets"
    x, y = (
        list(map(_tidy, as_texts(side, name=name)))
        for side, name in zip((sources, targets), names, strict=True)
    )
    if len(x) != len(y):
        raise ValueError(
            f"there are {len(x)} {names[0]} but {len(y)} {names[1]}, so row {min(len(x), len(y))} "
            "(counting from 0) has no partner"
        )
    if not x:
        raise ValueError(f"there are no {names[0]}")
    for side, name in zip((x, y), names, strict=True):
        if "" in side:
            raise ValueError(f"row {side.index('')} of the {name} (counting from 0) is empty")
    return x, y


def _split(pairs: Rows, validation: Any, generator: Generator) -> tuple[Rows, Rows | None]:
    if validation is None and len(pairs[0]) >= FEWEST_TO_HOLD_OUT:
        validation = min(0.02, 1000 / len(pairs[0]))
    if not validation and not isinstance(validation, tuple | list):
        return pairs, None
    if isinstance(validation, numbers.Real):
        kept, held = split_rows(len(pairs[0]), float(validation), generator)
        return pick(pairs, kept), pick(pairs, held)
    return pairs, _pairs(*as_pair(validation), "validation ")


def _fit_limit(x: list[Any], y: list[Any], longest: int) -> tuple[float, float, int]:
    """A translation may have slope * len(source) + slack tokens, which every target fits in."""
    slope = 2 * sum(map(len, y)) / sum(map(len, x))
    slack = max(10, *(len(b) - slope * len(a) for a, b in zip(x, y, strict=True)))
    return slope, slack, longest
