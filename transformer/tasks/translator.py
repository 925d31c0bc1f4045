"""From sentences to their translations."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from fwmatrix import Matrix
from transformer.core.checks import Seed, check_choice, check_precision, check_sizes, warn
from transformer.core.extras import require
from transformer.models.lstm_seq2seq import LSTMSeq2Seq
from transformer.models.seq2seq import Seq2Seq
from transformer.models.transformer_seq2seq import TransformerSeq2Seq
from transformer.pretrained.families import family_of
from transformer.pretrained.folder import Folder
from transformer.pretrained.generation import check_generation, token_ids, writer_files
from transformer.pretrained.reading import load_model
from transformer.pretrained.tokenizer import cleans_up_spaces, load_tokenizer
from transformer.text.inputs import as_unicode
from transformer.text.pieces import Pieces
from transformer.text.sentences import (
    bleu_tokenizer,
    has_letters,
    joined_sentences,
    joined_up,
    only_words,
    split_sentences,
)
from transformer.training.data import RowBatches, Rows, hold_out, pick
from transformer.training.job import Job
from transformer.training.loop import Plan
from transformer.training.losses import Objective
from transformer.training.monitoring import check_minutes

from . import recipes
from .published import Published, with_checkpoint_defaults

MOST_EPOCHS = 40  # within a time budget; more only teach it the pairs by heart
FEWEST_TO_HOLD_OUT = 5000  # below it, the pairs are worth more for training
LSTM_EMBEDDING_SCALE = 8.0  # Keras's start is so faint that the source is long ignored
ROWS_AT_ONCE = 256  # of beams, in decoding
WIDTHS = {"transformer": 160, "lstm": 256}
# A small set gets the fewest steps by more epochs and smaller batches.
DEFAULTS: dict[str, dict[str, Any]] = {
    "muon": {"lr": 1e-2, "epochs": 6, "fewest_steps": 300},
    "adam": {"lr": 4e-3, "epochs": 10, "fewest_steps": 300},
    "published": {"lr": 3e-4, "epochs": 2, "fewest_steps": 40},
}


class Translator(Published):
    """Learns to translate from pairs of sentences, with a "transformer" or an "lstm".

    Both languages share `vocab_size` subwords, which keep case, accents and punctuation. A sentence
    may have `max_seq_len` of them. `d_model` and `lr` default to what suits the architecture;
    `num_layers`, `n_heads` and `d_ff` are the transformer's alone. `recipe` is "muon" or "adam",
    and by default "muon" for a new transformer unless `lr` is given.

    With `from_pretrained` it runs a T5, whose sizes and tokens are the checkpoint's, and `fit`
    fine-tunes. Each text then begins by saying what is wanted: "translate English to German: ...".
    """

    _pieces: Pieces
    _limit: tuple[float, float, int]
    _habits: Sequence[str] = ()  # those of `_habits_of`
    _LIVE = (*Published._LIVE, "max_seq_len")
    _DECODING = "beam_size", "length_penalty", "max_new_tokens"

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
        recipe: str | None = None,
        pretrained: str | None = None,
        revision: str | None = None,
        precision: str = "float32",
        seed: Seed = None,
        verbose: bool = True,
    ) -> None:
        self.architecture, self.vocab_size, self.max_seq_len = architecture, vocab_size, max_seq_len
        self.num_layers, self.d_model, self.n_heads, self.d_ff = num_layers, d_model, n_heads, d_ff
        self.dropout, self.label_smoothing, self.lr = dropout, label_smoothing, lr
        self.epochs, self.batch_tokens, self.precision = epochs, batch_tokens, precision
        self.recipe, self.pretrained, self.revision = recipe, pretrained, revision
        self.seed, self.verbose = seed, verbose

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], **options: Any) -> "Translator":
        """As for the other tasks. `max_seq_len` is 512 by default, as T5 was trained."""
        options.setdefault("max_seq_len", 512)
        return super().from_pretrained(name, **options)

    def fit(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        lora: int | None = None,
        validation: float | tuple[Iterable[str], Iterable[str]] | None = None,
        warm_start: bool | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "Translator":
        """Train afresh, or with `warm_start` from the present weights, for `epochs` or `minutes`.

        `validation` is a pair (sources, targets), or the fraction to hold out; by default, 2% of
        5,000 pairs or more, up to 1,000, and with 0, none. The weights that are kept are those
        that predicted it best. `checkpoint` and `distributed` are `Model.fit`'s.

        With `lora`, only adapters of that rank are trained, and then merged.
        """
        with self._job(checkpoint, distributed, verbose) as job:
            self._fit(job, _pairs(sources, targets), minutes, epochs, lora, validation, warm_start)
        return self

    def _fit(
        self,
        job: Job,
        pairs: Rows,
        minutes: Any,
        epochs: Any,
        lora: Any,
        validation: Any,
        warm_start: Any,
    ) -> None:
        check_minutes(minutes)
        check_precision(self.precision)
        check_sizes(
            vocab_size=self.vocab_size, max_seq_len=self.max_seq_len, batch_tokens=self.batch_tokens
        )
        check_choice("architecture", self.architecture, WIDTHS)
        if validation is None and len(pairs[0]) >= FEWEST_TO_HOLD_OUT:
            validation = min(0.02, 1000 / len(pairs[0]))
        validation = None if validation == 0 else validation
        pairs, held_out = hold_out(pairs, validation, job.generator, _pairs)
        twin = self._to_train(warm_start, job, self.dropout, lora)
        recipe = recipes.recipe_of(self, job, warm_start, lora)
        defaults = DEFAULTS[recipe if self.pretrained is None else "published"]
        texts = pairs[0] + pairs[1]
        pieces = twin._pieces if twin else Pieces.learn(texts, self.vocab_size, spaced=True)
        start, ends = _start_and_ends(pieces, twin._source if twin else {})
        x, y = self._encoded(pieces, pairs, start, ends[0])
        checked = held_out and self._encoded(pieces, held_out, start, ends[0])

        tokens = min(self.batch_tokens, max(sum(map(len, x + y)) // 100, 250))
        batches = RowBatches(x, y, 1, tokens)
        usual = MOST_EPOCHS if minutes else defaults["epochs"]
        epochs = self._epochs(epochs, usual, defaults["fewest_steps"], batches.count)
        rate = self._rate(defaults["lr"], lora)
        model = twin.model if twin else self._build(pieces.size + 2, recipe, job.generator)
        plan = Plan(
            batches=batches, held_out=RowBatches(*checked, 1, tokens) if checked else None,
            optimizer=recipes.new_optimizer(recipe, rate, epochs * batches.count, beta2=0.98),
            shuffler=job.generator, epochs=epochs, minutes=minutes,
            keep_best="val_accuracy" if checked else None,
            objective=Objective(label_smoothing=self.label_smoothing),
        )  # fmt: skip
        limit = _fit_limit(x, y, self.max_seq_len)
        habits = twin._habits if twin else _habits_of(pairs[0])
        if twin:  # what it could translate before, it still can
            limit = max(limit[0], twin._limit[0]), max(limit[1], twin._limit[1]), limit[2]
        learned = {"_model": model, "_pieces": pieces, "_limit": limit, "_habits": habits}
        self._tune(plan, job, twin, lora, **learned)

    @with_checkpoint_defaults
    def translate(
        self,
        texts: Iterable[str],
        *,
        beam_size: int = 4,
        length_penalty: float = 1.0,
        max_new_tokens: int | None = None,
    ) -> list[str]:
        """The translation of each text. An empty one gives an empty string.

        A beam looks for the best log(probability) / length^length_penalty; a beam of one is greedy.
        If it was trained on single sentences, it translates a sentence at a time; and if on words,
        it gives back what has no letters. A translation is cut, with a warning, at
        `max_new_tokens`, which by default allows for the source's length.
        """
        model, (slope, slack, longest) = self.model, self._limit
        check_sizes(
            beam_size=beam_size, max_new_tokens=1 if max_new_tokens is None else max_new_tokens
        )
        split = split_sentences if "one sentence" in self._habits else lambda text: [text]
        parts = [split(_tidy(text)) for text in as_unicode(texts)]
        places = [
            (row, place)
            for row, sentences in enumerate(parts)
            for place, text in enumerate(sentences)
            if has_letters(text) or (text and "letters" not in self._habits)
        ]
        read = [parts[row][place][: 100 * longest] for row, place in places]
        sources = self._pieces.encode(read, marked=True)
        for (row, _), ids in zip(places, sources, strict=True):
            if len(ids) > longest:
                raise ValueError(
                    f"row {row} (counting from 0) has {len(ids)} subwords, but max_seq_len is "
                    f"{longest}; translate it a sentence at a time"
                )
        limits = [max_new_tokens or min(int(slope * len(ids) + slack), longest) for ids in sources]
        start, ends = _start_and_ends(self._pieces, self._source)
        outputs = model._generate(
            sources, limits, start, ends, beam_size, length_penalty,
            batch_size=math.ceil(ROWS_AT_ONCE / beam_size),
        )  # fmt: skip
        cut = []
        for (row, place), ids, limit in zip(places, outputs, limits, strict=True):
            text = self._pieces.decode(ids).strip()
            parts[row][place] = joined_up(text) if cleans_up_spaces(self._source) else text
            cut += [row] * (len(ids) == limit)
        if cut:
            warn(
                f"{len(cut)} of the translations did not end, and were cut; the first is row "
                f"{cut[0]} (counting from 0)"
            )
        return list(map(joined_sentences, parts))

    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        beam_size: int = 4,
        words_only: bool = False,
    ) -> float:
        """sacrebleu's corpus BLEU, from 0 to 100; by characters for a script without spaces.

        With `words_only`, both sides are first reduced to their words, in lower case.
        """
        sacrebleu = require("sacrebleu")
        sources, targets = _pairs(sources, targets)
        sides = [self.translate(sources, beam_size=beam_size), targets]
        if words_only:
            sides = [list(map(only_words, side)) for side in sides]
        tokenize = bleu_tokenizer(targets) or ("none" if words_only else None)
        bleu = sacrebleu.BLEU(tokenize=tokenize, effective_order=True)  # for very short texts
        return min(float(bleu.corpus_score(sides[0], [sides[1]]).score), 100.0)  # for rounding

    def attention_weights(self, text: str) -> tuple[list[str], list[str], Matrix]:
        """The text's words, its translation's, and how much each of those attended to each of
        these: a row for each output word. For a transformer, it is the last layer's mean head."""
        (translation,) = self.translate([text])
        if not translation:
            raise ValueError("the translation is empty, so nothing was attended to")
        source, read = self._pieces.words(_tidy(text))
        target, written = self._pieces.words(translation)
        start, _ = _start_and_ends(self._pieces, self._source)
        source += self._pieces.marks[1]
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

    def _build(self, ids: int, recipe: str, seed: Seed) -> Seq2Seq:
        options: dict[str, Any] = {"dropout": self.dropout, "pad_id": None, "seed": seed}
        d_model = WIDTHS[self.architecture] if self.d_model is None else self.d_model
        if self.architecture == "lstm":
            model = LSTMSeq2Seq(ids, ids, d_model, **options)
            model.source_embedding.scale = model.target_embedding.scale = LSTM_EMBEDDING_SCALE
            return model
        options |= recipes.muon_blocks(d_model, self.n_heads) if recipe == "muon" else {}
        network = TransformerSeq2Seq(
            self.num_layers, d_model, self.n_heads, ids, ids, self.max_seq_len,
            d_ff=self.d_ff, norm_first=True, share_embeddings=True, **options,
        )  # fmt: skip
        if recipe == "muon":
            recipes.start_as_identity(network)
            recipes.suit_to_translation(network, self.max_seq_len)
        return network

    def _encoded(self, pieces: Pieces, pairs: Rows, start: int, end: int) -> Rows:
        x = pieces.encode(pairs[0], marked=True)
        y = [[start, *ids, end] for ids in pieces.encode(pairs[1])]
        kept = [i for i in range(len(x)) if max(len(x[i]), len(y[i]) - 1) <= self.max_seq_len]
        cause = f"longer than max_seq_len, which is {self.max_seq_len} subwords"
        if not kept:
            raise ValueError(f"every pair is {cause}")
        if len(kept) < len(x):
            warn(f"{len(x) - len(kept)} pairs are left out: they are {cause}")
        rows: Rows = pick((x, y), kept)
        return rows

    def _read(self, folder: Folder) -> Folder:
        family = family_of(folder, TransformerSeq2Seq)
        check_generation(folder, do_sample=False, repetition_penalty=1, stop_strings=None)
        self._pieces = load_tokenizer(folder, family)
        if not _start_and_ends(self._pieces, folder.source)[1]:
            raise ValueError(f"{folder.name} has no eos_token_id among its tokens")
        self._model = load_model(folder, family, self.precision)
        self._limit, self._habits = (0.0, self.max_seq_len, self.max_seq_len), ()
        return folder

    def _files(self, model: Any, source: dict[str, Any]) -> dict[str, Any]:
        return writer_files(model, self._pieces, source)

    def _state(self) -> dict[str, Any]:
        own = {"tokenizer": self._pieces.to_json(), "limit": self._limit, "habits": self._habits}
        return (super()._state() if self._source else {}) | own

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._pieces = Pieces.from_json(state["tokenizer"])
        self._habits = list(state.get("habits", []))
        slope, slack, longest = state["limit"]
        self._limit = float(slope), float(slack), int(longest)
        if not self._source and self._pieces.size + 2 != self.model.tgt_vocab_size:
            raise ValueError("its tokenizer does not fit its model")


def _start_and_ends(pieces: Pieces, source: dict[str, Any]) -> tuple[int, list[int]]:
    """The checkpoint's. A new model's follow the vocabulary, so no text can spell them."""
    if not source:
        return pieces.size, [pieces.size + 1]
    starts = (token_ids(source, role, pieces.size, None) for role in ("decoder_start", "bos"))
    return next(filter(None, starts), [0])[0], token_ids(source, "eos", pieces.size, 1)


def _tidy(text: str) -> str:
    return re.sub(r"[ \t\r\n]+", " ", text).strip()


def _pairs(sources: Iterable[str], targets: Iterable[str], prefix: str = "") -> Rows:
    names = f"{prefix}sources", f"{prefix}targets"
    x, y = (
        list(map(_tidy, as_unicode(side, name=name)))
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


def _habits_of(sources: list[str]) -> list[str]:
    """What holds for nine in ten of them. A model knows nothing of texts that are otherwise."""
    tests = {"one sentence": lambda text: len(split_sentences(text)) == 1, "letters": has_letters}
    sample = sources[:: len(sources) // 5000 + 1]
    return [name for name, test in tests.items() if sum(map(test, sample)) >= 0.9 * len(sample)]


def _fit_limit(x: list[Any], y: list[Any], longest: int) -> tuple[float, float, int]:
    """A translation may have slope * len(source) + slack tokens, which every target fits in."""
    slope = 2 * sum(map(len, y)) / sum(map(len, x))
    slack = max(10, *(len(b) - slope * len(a) for a, b in zip(x, y, strict=True)))
    return slope, slack, longest
