"""What a TextClassifier has learned or loaded."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, cast

from fwmatrix import Matrix
from fwmatrix.typing import Array
from transformer.core import Label, Parameter
from transformer.layers import BagEmbedding
from transformer.models.encoder import Transformer
from transformer.models.entailment import Entailment
from transformer.models.long_texts import WholeTexts
from transformer.text.encoder_tokenizer import EncoderTokenizer
from transformer.text.inputs import as_texts, as_texts_or_pairs
from transformer.text.ngrams import NgramTokenizer, split
from transformer.text.windows import LongText

from .fitted import Fitted
from .labels import label_array
from .task import finite


@dataclass(frozen=True, kw_only=True)
class FittedClassifier(Fitted[Transformer, NgramTokenizer | EncoderTokenizer]):
    columns: int = 0  # of the rows of 0 and 1 that it takes and gives, if its labels were those
    span: int = 0  # see `WholeTexts`; it is 0 unless the pooling is "peak"
    hypotheses: list[str] = field(default_factory=list)  # for an NLI model: each label's
    verdicts: list[Label] = field(default_factory=list)  # and the names of its own outputs

    @property
    def outputs(self) -> list[Label]:
        return self.verdicts or self.labels

    @property
    def reader(self) -> WholeTexts:
        """From what `encode` gives to a logit for each label."""
        if self.hypotheses:
            return Entailment(self.model, self.verdicts, len(self.hypotheses))
        return WholeTexts(self.model, span=self.span)

    def encode(self, texts: Iterable[object], cut_at: int | None) -> list[Any]:
        """Only a published encoder reads pairs. An NLI model reads a text with each hypothesis."""
        if isinstance(self.tokenizer, EncoderTokenizer) and self.hypotheses:
            premises = as_texts(texts)
            pairs = ([(text, each) for text in premises] for each in self.hypotheses)
            return list(zip(*(self.tokenizer.encode(own, cut_at) for own in pairs), strict=True))
        if isinstance(self.tokenizer, EncoderTokenizer):
            return self.tokenizer.encode(as_texts_or_pairs(texts), cut_at)
        return self.tokenizer.encode(as_texts(texts), cut_at)

    def probabilities(self, texts: Iterable[object], cut_at: int | None) -> Matrix:
        """A column for each label, in sorted order."""
        logits = self.reader.logits(self.encode(texts, cut_at))
        order = sorted(range(len(self.labels)), key=self.labels.__getitem__)
        return finite(self.model._probabilities(logits)).take(order, axis=1)

    def chosen(
        self, probs: Matrix, threshold: float | None, unknown: object
    ) -> Array | list[list[object]]:
        """The label for each row of `probabilities`, or the list of them."""
        classes = sorted(self.labels)
        if self.model.multilabel:
            least = 0.5 if threshold is None else threshold
            fallback = [] if unknown is None else [unknown]
            found: Iterable[list[object]] = (
                [c for c, p in zip(classes, row.tolist(), strict=True) if p >= least]
                for row in probs
            )
            return [labels or fallback.copy() for labels in found]
        if threshold is None and unknown is not None:
            raise ValueError("unknown is the label for what is below a threshold; give threshold=")
        best = probs.argmax(axis=1).tolist()
        if threshold is None:
            return cast(Array, label_array(classes)[best])
        kept = [i if probs[row, i] >= threshold else -1 for row, i in enumerate(best)]
        return label_array([*classes, unknown])[kept]

    def attention_weights(self, text: str, cut_at: int | None) -> tuple[list[str], list[Matrix]]:
        if self.hypotheses:
            raise ValueError(
                "an NLI model reads a text once for each label, each time with another attention"
            )
        (row,) = self.encode(as_texts([text], name="text"), cut_at)
        if isinstance(row, LongText):
            raise ValueError(
                f"this text is read in {len(row.rows)} windows, each with an attention of its own; "
                f"give a part of at most {self.tokenizer.limit} tokens"
            )
        if isinstance(self.tokenizer, EncoderTokenizer):
            return self.tokenizer.words(row), self.model.attention_weights(row)
        return split(text, cut_at), self.model.attention_weights(row)

    def with_words(self, texts: list[str], most: int, cut_at: int | None) -> "FittedClassifier":
        """A model of n-grams gets a row of zeros for each new feature of the texts. That changes
        the model, which must be a copy."""
        if not isinstance(known := self.tokenizer, NgramTokenizer):
            return self
        tokenizer = known.extended(as_texts(texts), most, cut_at)
        if not (size := len(tokenizer.hashes)):
            raise ValueError("every text is empty, so there is nothing to learn from")
        if size > (kept := len(known.hashes)):
            table = cast(BagEmbedding, self.model.embedding)
            grown = Matrix.zeros(size, self.model.d_model, dtype=table.dtype)
            grown[:kept] = table.weight.value[:kept]
            table.weight, self.model.vocab_size = Parameter._holding(grown), size
        return replace(self, tokenizer=tokenizer)
