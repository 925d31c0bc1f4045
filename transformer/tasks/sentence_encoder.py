"""From texts to vectors."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from fwmatrix import Generator, Matrix, to_numpy
from fwmatrix.typing import Array
from transformer.core import FilePath, Json, check_sizes, given
from transformer.layers import Pooling
from transformer.models.similarity import MatchedPairs, ScoredPairs
from transformer.pretrained.encoders import encoder_files
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import sentence_files
from transformer.text.inputs import Pair, as_texts
from transformer.training import Objective, Plan, RowBatches, Rows, hold_out

from .encoder_task import tuning_optimizer, tuning_rate
from .estimator import TableOutput
from .fitted_sentences import FittedSentences
from .pairs import matched_pairs, pairs_among, scored_pairs
from .task import Task
from .trainable import Defaults, TrainableTask

SIDES = "query", "document"


@dataclass(kw_only=True, eq=False, repr=False)
class SentenceEncoder(TrainableTask[FittedSentences], TableOutput):
    """Gives texts of like meaning vectors that point the same way. Make one by `from_pretrained`.

    Options left as None are the checkpoint's: `pooling` ("mean", "sqrtn", "first", "last" or
    "max"), and whether to `normalize` to length 1. A plain encoder gets the mean, and is not
    normalised. A long text is read in windows, unless `max_seq_len` says where to cut it.

    The other options are for `fit`. It is also a scikit-learn transformer.
    """

    _MODEL_OPTIONS = (*Task._MODEL_OPTIONS, "pooling")
    _FITTED, _KIND = FittedSentences, "transformer"
    pooling: str | None = None
    normalize: bool | None = None
    batch_size: int = 64

    def encode(
        self, texts: Iterable[str], *, prompt: str | None = None, prompt_name: str | None = None
    ) -> Matrix:
        """A row for each text, in the order given.

        A `prompt` goes before each text. `prompt_name` picks one of the checkpoint's, which may
        also have a default; `prompt=""` leaves that out.
        """
        if prompt is None:
            prompt = self._value.prompt_named(prompt_name)
        elif prompt_name is not None or not isinstance(prompt, str):
            raise TypeError("give a string as prompt, or else a prompt_name")
        return self._value.vectors(as_texts(texts), self.max_seq_len, prompt, self._is_normalized())

    def encode_query(self, texts: Iterable[str], *, prompt: str | None = None) -> Matrix:
        """`encode`, with the checkpoint's prompt for queries unless another is given."""
        usual = self._value.prompt_for("query")
        return self.encode(texts, prompt=usual if prompt is None else prompt)

    def encode_document(self, texts: Iterable[str], *, prompt: str | None = None) -> Matrix:
        """`encode`, with the checkpoint's prompt for documents unless another is given."""
        usual = self._value.prompt_for("document")
        return self.encode(texts, prompt=usual if prompt is None else prompt)

    def fit(
        self,
        texts: Iterable[Pair] | Iterable[str] | None = None,
        y: Iterable[Any] | None = None,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        lora: int | None = None,
        validation: float | Iterable[Pair] | tuple[Iterable[Pair], Iterable[float]] | None = None,
        warm_start: bool | None = None,
        checkpoint: FilePath | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "SentenceEncoder":
        """Tune on pairs of a query and a document, each read with its prompt.

        Without `y`, each pair belongs together, and the rest of its batch does not. `y` gives each
        pair a score from 0 to 1, which its cosine is trained to equal. `validation` is a fraction,
        or more pairs, or with scores (pairs, scores). The rest are `TextClassifier.fit`'s keywords.

        Given plain texts, as in a Pipeline, it learns nothing, and only loads the checkpoint.
        """
        if not (pairs := pairs_among(texts)):
            asked: Json = given(minutes=minutes, epochs=epochs, lora=lora, validation=validation)
            if asked := asked | given(checkpoint=checkpoint):
                raise ValueError(f"{min(asked)} is for tuning, which needs pairs of texts")
            self._fitted = self._fitted or self._published(self.precision)
            return self
        held = (validation, ()) if y is None and isinstance(validation, Iterable) else validation
        read = matched_pairs if y is None else scored_pairs
        with self._job(checkpoint, distributed, verbose, minutes) as job:
            sides = hold_out(read(pairs, () if y is None else y), held, job.generator, read)
            if y is None and (self.batch_size == 1 or len(set(sides[0][0])) == 1):
                raise ValueError(
                    "pairs without scores are learned against the others of their batch, so there "
                    "must be at least two, and batch_size must be at least 2"
                )
            start = self._start(
                job, sides[0], warm_start, lora, lambda base: base or self._published("float32")
            )
            trained = _on_pairs(MatchedPairs if y is None else ScoredPairs, start)
            cut_at = job.choose("cut_at", self.max_seq_len, None)
            batches, held_out = (side and self._batches(start, side, cut_at) for side in sides)
            # A step reads four times a classifier's texts, so a large set bears twice its rate.
            gain = min(max(batches.count / 50, 1), 2)
            usual = Defaults(gain * tuning_rate(start.model.d_model), epochs=1, fewest_steps=20)
            epochs, rate = self._schedule(job, epochs, lora, usual, batches.count)
            plan = Plan(
                batches=batches, held_out=held_out, shuffler=Generator(job.generator),
                optimizer=tuning_optimizer(rate, epochs * batches.count), epochs=epochs,
                minutes=minutes, objective=Objective("cross_entropy" if y is None else "mse"),
            )  # fmt: skip
            self._train(job, start, plan, trained)
        return self

    def transform(self, texts: Iterable[str]) -> Any:
        """`encode`, as an ndarray, or as the table that `set_output` asks for."""
        return self._as_output(to_numpy(self.encode(texts)), texts)

    def fit_transform(self, texts: Iterable[str], y: object = None) -> Any:
        return self.fit().transform(texts)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that `transform` gives."""
        return self._column_names(self.encode([]).shape[1])

    def _adapted(self, fitted: FittedSentences, changed: set[str]) -> FittedSentences:
        if "pooling" in changed:
            if self.pooling is None:
                raise ValueError("pooling=None is the checkpoint's own; name that by pretrained=")
            fitted = replace(fitted, model=copy.deepcopy(fitted.model))
            fitted.model.pooling = Pooling(self.pooling)
        return super()._adapted(fitted, changed)

    def _token_counts(self, texts: list[Any]) -> list[int]:
        prompt = self._value.prompt_named(None)
        return self._value.tokenizer.count(as_texts(texts), self.max_seq_len, prompt)

    def _is_normalized(self) -> bool:
        return self._value.normalizes if self.normalize is None else self.normalize

    def _batches(self, start: FittedSentences, examples: Rows, cut_at: int | None) -> RowBatches:
        pairs, y = examples
        sides = (
            start.tokenizer.encode(texts, cut_at, start.prompt_for(side))
            for side, texts in zip(SIDES, zip(*pairs, strict=True), strict=True)
        )
        return RowBatches(list(zip(*sides, strict=True)), y, self.batch_size)

    def _check_options(self) -> None:
        super()._check_options()
        check_sizes(batch_size=self.batch_size)

    def _read(self, folder: Folder, precision: str) -> FittedSentences:
        return FittedSentences.read(folder, precision, self.max_seq_len, self.pooling)

    def _files(self, fitted: FittedSentences) -> Json:
        model, tokenizer, source = fitted.model, fitted.tokenizer, fitted.source
        around = tokenizer.limit, self._is_normalized(), fitted.pools_prompt
        return encoder_files(model, tokenizer, source) | sentence_files(model, source, *around)


def _on_pairs(kind: type[ScoredPairs], start: FittedSentences) -> ScoredPairs:
    skipped = {start.unpooled(start.prompt_for(side)) for side in SIDES}
    if len(skipped) > 1:
        raise ValueError(
            "this checkpoint leaves its prompts out of the pooling (include_prompt), and those for "
            "queries and documents differ in length, so it cannot be tuned"
        )
    return kind(start.model, skipped.pop(), start.width)
