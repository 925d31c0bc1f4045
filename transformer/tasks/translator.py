"""From sentences to their translations."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import cast

from fwmatrix import Matrix
from transformer.core import FilePath, Json, check_choice, check_sizes, given, require
from transformer.models.lstm_seq2seq import LSTMSeq2Seq
from transformer.models.seq2seq import Seq2Seq
from transformer.pretrained.families import ENCODER_DECODERS, family_of
from transformer.pretrained.folder import Folder
from transformer.pretrained.generation import (
    decoding_defaults,
    load_writer,
    read_searching,
    token_ids,
    writer_files,
)
from transformer.pretrained.tokenizer import cleans_up_spaces, load_tokenizer
from transformer.text.inputs import as_unicode
from transformer.text.sentences import (
    bleu_tokenizer,
    has_letters,
    joined_sentences,
    joined_up,
    only_words,
    single_spaced,
)
from transformer.text.subwords import SubwordTokenizer
from transformer.training import (
    Job,
    Objective,
    Plan,
    RowBatches,
    Rows,
    hold_out,
)

from . import recipes
from .fitted_translator import LONGEST, FittedTranslator
from .trainable import Defaults
from .writer import WritingTask

BEAM_SIZE = 4
ROWS_AT_ONCE = 256  # of beams, in decoding
MOST_EPOCHS = 40  # within a time budget; more only teach it the pairs by heart
FEWEST_TO_HOLD_OUT = 5000  # below it, the pairs are worth more for training
LSTM_EMBEDDING_SCALE = 8.0  # Keras's start is so faint that the source is long ignored
WIDTHS = {"transformer": 160, "lstm": 256}
# A small set gets the fewest steps by more epochs and smaller batches.
DEFAULTS = {
    "muon": Defaults(1e-2, epochs=6, fewest_steps=300),
    "adam": Defaults(4e-3, epochs=10, fewest_steps=300),
    "published": Defaults(3e-4, epochs=2, fewest_steps=40),
}


class UnfinishedTranslationError(ValueError):
    """Some translations do not end. `translations` has the others, with None for each of these."""

    translations: list[str | None]


@dataclass(kw_only=True, eq=False, repr=False)
class Translator(WritingTask[FittedTranslator]):
    """Learns to translate from pairs of sentences, with a "transformer" or an "lstm".

    Both languages share `vocab_size` subwords, which keep case, accents and punctuation. Pairs
    of more than any `max_seq_len` are left out. `d_model` and `lr` default to what suits the
    architecture; `num_layers`, `n_heads` and `d_ff` are the transformer's alone. `recipe` is the
    optimiser: "muon", which is the default for a new transformer, or "adam".

    With `from_pretrained` it runs a T5 or a BART, whose sizes and tokens are the checkpoint's, and
    `fit` fine-tunes. A T5's text begins by saying what is wanted: "translate English to German:".
    """

    _FITTED = FittedTranslator

    architecture: str = field(default="transformer", kw_only=False)
    vocab_size: int = 4000
    num_layers: int = 2
    d_model: int | None = None
    n_heads: int = 4
    d_ff: int | None = None
    dropout: float = 0.05
    batch_tokens: int = 2500
    label_smoothing: float = 0.1
    recipe: str | None = None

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
        checkpoint: FilePath | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "Translator":
        """Train afresh, or with `warm_start` from the present weights, for `epochs` or `minutes`.

        `validation` is a pair (sources, targets), or the fraction to hold out; by default, 2% of
        5,000 pairs or more, up to 1,000, and with 0, none. The weights that are kept are those
        that predicted it best. `checkpoint` and `distributed` are `Model.fit`'s.

        With `lora`, only adapters of that rank are trained, and then merged.
        """
        with self._job(checkpoint, distributed, verbose, minutes) as job:
            is_new, cut_at = self.pretrained is None, job.choose("cut_at", self.max_seq_len, None)
            pairs = _pairs(sources, targets)
            if validation is None and len(pairs[0]) >= FEWEST_TO_HOLD_OUT:
                validation = min(0.02, 1000 / len(pairs[0]))
            pairs, held = hold_out(
                pairs, None if validation == 0 else validation, job.generator, _pairs
            )
            suits_muon = is_new and lora is None and self.architecture == "transformer"
            recipe = recipes.chosen_recipe(job, self.recipe, suits_muon)

            def prepare(base: FittedTranslator | None) -> FittedTranslator:
                return (base or self._new(pairs, job)).used_to(pairs[0])

            start = self._start(job, pairs, warm_start, lora, prepare)
            x, y = start.examples(pairs, cut_at)
            held_out = held and start.examples(held, cut_at)
            tokens = min(self.batch_tokens, max(sum(map(len, x + y)) // 100, 250))
            batches = RowBatches(x, y, 1, tokens)
            usual = DEFAULTS[recipe if is_new else "published"]
            usual = usual._replace(epochs=MOST_EPOCHS) if minutes else usual
            epochs, rate = self._schedule(job, epochs, lora, usual, batches.count)
            plan = Plan(
                batches=batches,
                held_out=held_out and RowBatches(held_out[0], held_out[1], 1, tokens),
                optimizer=recipes.new_optimizer(recipe, rate, epochs * batches.count, beta2=0.98),
                shuffler=job.generator, epochs=epochs, minutes=minutes,
                keep_best="val_accuracy" if held_out else None,
                objective=Objective(label_smoothing=self.label_smoothing),
            )  # fmt: skip
            self._train(job, start.allowing_for(x, y), plan)
        return self

    def translate(
        self,
        texts: Iterable[str],
        *,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        max_new_tokens: int | None = None,
        min_new_tokens: int | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> list[str]:
        """The translation of each text. An empty one gives an empty string.

        A beam looks for the best log(probability) / length^length_penalty; a beam of one is greedy.
        By default it is the checkpoint's, or else 4 wide with a penalty of 1.
        If it was trained on single sentences, it translates a sentence at a time; and if on words,
        it gives back what has no letters.

        A translation is cut only at `max_new_tokens`. Without that, one that never ends raises
        UnfinishedTranslationError, which holds the others. It does not end before `min_new_tokens`,
        and no run of `no_repeat_ngram_size` tokens comes twice in it. Those two are a checkpoint's
        by default, and 0 turns them off.
        """
        rules = given(min_new_tokens=min_new_tokens, no_repeat_ngram_size=no_repeat_ngram_size)
        translations, endless = self._translated(
            texts, beam_size, length_penalty, max_new_tokens, **rules
        )
        if endless:
            error = UnfinishedTranslationError(
                f"{len(endless)} of the {len(translations)} translations did not end, as the model "
                f"repeats itself or runs out of room; the first is row {min(endless)} (counting "
                "from 0). Try a wider beam, or give max_new_tokens to cut them"
            )
            error.translations = [None if i in endless else t for i, t in enumerate(translations)]
            raise error
        return translations

    def _translated(
        self,
        texts: Iterable[str],
        beam_size: int | None = None,
        length_penalty: float | None = None,
        most: int | None = None,
        **rules: int,
    ) -> tuple[list[str], set[int]]:
        """With the rows whose translation does not end, and is cut at the usual length."""
        fitted, tokenizer = self._value, self._value.tokenizer
        usual = decoding_defaults(fitted.source)
        if beam_size is None:
            beam_size = usual.get("beam_size", BEAM_SIZE)
        check_sizes(beam_size=beam_size, **given(max_new_tokens=most))
        check_sizes(**{name: count for name, count in rules.items() if count != 0})
        if length_penalty is None:
            length_penalty = usual.get("length_penalty", 1.0)
        tokenizer.check_known(listed := as_unicode(texts), "texts")
        parts = fitted.pieces(listed)
        places = [
            (row, place)
            for row, sentences in enumerate(parts)
            for place, text in enumerate(sentences)
            if has_letters(text) or (text and not fitted.only_letters)
        ]
        sources = fitted.read([parts[row][place] for row, place in places])
        if None in sources:
            advice = (
                "" if fitted.max_seq_len == fitted.model.max_seq_len else ", or raise max_seq_len"
            )
            raise ValueError(
                f"row {places[sources.index(None)][0]} (counting from 0) has "
                f"{'' if fitted.source else 'a sentence of '}over {fitted.max_seq_len} subwords, "
                f"which is the most that this model reads at once; split it{advice}"
            )
        engine = self._engine_of(fitted, cache_bytes=0, most_rows=ROWS_AT_ONCE)
        outputs, endless = fitted.write(
            engine, cast(list[list[int]], sources), most, beam_size, length_penalty, **rules
        )
        for (row, place), ids in zip(places, outputs, strict=True):
            text = tokenizer.decode(ids) if fitted.source else tokenizer.decode(ids).strip()
            parts[row][place] = joined_up(text) if cleans_up_spaces(fitted.source) else text
        return list(map(joined_sentences, parts)), {places[i][0] for i in endless}

    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        beam_size: int | None = None,
        words_only: bool = False,
    ) -> float:
        """sacrebleu's corpus BLEU, from 0 to 100; by characters for a script without spaces.

        With `words_only`, both sides are first reduced to their words, in lower case. A translation
        that never ends counts for what it has at the usual length. `beam_size` is `translate`'s.
        """
        sacrebleu = require("sacrebleu")
        sources, targets = _pairs(sources, targets)
        sides = [self._translated(sources, beam_size)[0], list(map(single_spaced, targets))]
        if words_only:
            sides = [list(map(only_words, side)) for side in sides]
        tokenize = bleu_tokenizer(targets) or ("none" if words_only else None)
        bleu = sacrebleu.BLEU(tokenize=tokenize, effective_order=True)  # for very short texts
        return min(float(bleu.corpus_score(sides[0], [sides[1]]).score), 100.0)  # for rounding

    def attention_weights(self, text: str) -> tuple[list[str], list[str], Matrix]:
        """The text's words, its translation's, and how much each of those attended to each of
        these: a row for each output word. For a transformer, it is the last layer's mean head."""
        (translation,), _ = self._translated([text])
        if not translation:
            raise ValueError("the translation is empty, so nothing was attended to")
        tokenizer, (start, _) = self._value.tokenizer, self._value.start_and_ends
        source, read = tokenizer.words(self._value.tidied(text))
        target, written = tokenizer.words(translation)
        prefix = tokenizer.prefix_ids
        sides = [*prefix, *source, *tokenizer.suffix_ids], [start, *prefix, *target[:-1]]
        weights = self.model.attention_weights(*sides)[-1].mean(axis=0)
        weights = weights[len(prefix) :, len(prefix) :]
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

    def plot_attention(self, text: str, path: FilePath | None = None) -> object:
        """Draw `attention_weights` into the file `path`, or on the screen."""
        read, written, weights = self.attention_weights(text)
        return weights.plot(path, row_labels=written, col_labels=read, annotate=False, vmin=0)

    def _new(self, pairs: Rows, job: Job) -> FittedTranslator:
        tokenizer = SubwordTokenizer.learn(
            map(single_spaced, chain(*pairs)), self.vocab_size, spaced=True
        )
        ids, seed = tokenizer.size + 2, job.generator
        d_model = WIDTHS[self.architecture] if self.d_model is None else self.d_model
        if self.architecture == "lstm":
            model: Seq2Seq = LSTMSeq2Seq(
                ids, ids, d_model, dropout=self.dropout, pad_id=None, seed=seed
            )
            model.source_embedding.scale = model.target_embedding.scale = LSTM_EMBEDDING_SCALE
        else:
            sizes = self.num_layers, d_model, self.n_heads, self.d_ff
            model = recipes.Architecture(*sizes, self.dropout, seed).translator(
                ids, max(self.max_seq_len or 0, LONGEST)
            )
        return FittedTranslator(
            model=model, tokenizer=tokenizer, max_seq_len=self.max_seq_len or 256,
            single_sentences=True, only_letters=True,
        )  # fmt: skip

    def _token_counts(self, texts: list[str]) -> list[int]:
        fitted = self._value
        return [sum(fitted.tokenizer.count(pieces)) for pieces in fitted.pieces(as_unicode(texts))]

    def _check_options(self) -> None:
        super()._check_options()
        check_sizes(vocab_size=self.vocab_size, batch_tokens=self.batch_tokens)
        check_choice("architecture", self.architecture, WIDTHS)

    def _adapted(self, fitted: FittedTranslator, changed: set[str]) -> FittedTranslator:
        limit = self.max_seq_len or fitted.max_seq_len
        if limit > (longest := fitted.model.max_seq_len or limit):
            raise ValueError(
                f"max_seq_len cannot be above {longest} for this model; make a new one"
            )
        return replace(fitted, max_seq_len=limit)

    def _read(self, folder: Folder, precision: str) -> FittedTranslator:
        family = family_of(folder, ENCODER_DECODERS)
        usual_length = read_searching(folder, family.vocab_size).usual_length
        tokenizer = load_tokenizer(folder, family)
        if not token_ids(folder.source, "eos", tokenizer.size, family.usual_end_id):
            raise ValueError(f"{folder.name} has no eos_token_id among its tokens")
        limit = self.max_seq_len or family.usual_source_length or family.max_seq_len
        return FittedTranslator(
            model=load_writer(folder, family, precision), tokenizer=tokenizer, source=folder.source,
            max_seq_len=min(limit, family.max_seq_len),
            length_slack=usual_length or family.max_seq_len,
        )  # fmt: skip

    def _files(self, fitted: FittedTranslator) -> Json:
        return writer_files(fitted.model, fitted.tokenizer, fitted.source)


def _pairs(sources: Iterable[str], targets: Iterable[str], prefix: str = "") -> Rows:
    names = f"{prefix}sources", f"{prefix}targets"
    x, y = as_unicode(sources, name=names[0]), as_unicode(targets, name=names[1])
    if len(x) != len(y):
        raise ValueError(
            f"there are {len(x)} {names[0]} but {len(y)} {names[1]}, so row {min(len(x), len(y))} "
            "(counting from 0) has no partner"
        )
    if not x:
        raise ValueError(f"there are no {names[0]}")
    for side, name in zip((x, y), names, strict=True):
        if empty := [row for row, text in enumerate(side) if not text.strip()]:
            raise ValueError(f"row {empty[0]} of the {name} (counting from 0) is empty")
    return x, y
