"""What a TextClassifier has learned or loaded."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

from fwmatrix import Matrix
from transformer.core import Parameter
from transformer.layers import BagEmbedding
from transformer.models.encoder import Transformer
from transformer.models.long_texts import WholeTexts
from transformer.text.encoder_tokenizer import EncoderTokenizer
from transformer.text.inputs import as_texts, as_texts_or_pairs
from transformer.text.ngrams import NgramTokenizer, split
from transformer.text.windows import Encoded, LongText

from .fitted import Fitted
from .task import finite


@dataclass(frozen=True, kw_only=True)
class FittedClassifier(Fitted[Transformer, NgramTokenizer | EncoderTokenizer]):
    columns: int = 0  # of the rows of 0 and 1 that it takes and gives, if its labels were those
    span: int = 0  # see `WholeTexts`; it is 0 unless the pooling is "peak"

    def encode(self, texts: Iterable[object], cut_at: int | None) -> list[Encoded]:
        """Only a published encoder reads pairs."""
        if isinstance(self.tokenizer, EncoderTokenizer):
            return self.tokenizer.encode(as_texts_or_pairs(texts), cut_at)
        return self.tokenizer.encode(as_texts(texts), cut_at)

    def probabilities(self, texts: Iterable[object], cut_at: int | None) -> Matrix:
        """A column for each label, in sorted order."""
        logits = WholeTexts(self.model, span=self.span).logits(self.encode(texts, cut_at))
        order = sorted(range(len(self.labels)), key=self.labels.__getitem__)
        return finite(self.model._probabilities(logits)).take(order, axis=1)

    def attention_weights(self, text: str, cut_at: int | None) -> tuple[list[str], list[Matrix]]:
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
