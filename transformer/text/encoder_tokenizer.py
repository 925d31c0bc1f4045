"""Texts, and pairs of them, as a published encoder reads them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from transformer.core import Json, warn

from .inputs import Pair, as_unicode
from .subwords import SubwordTokenizer, encodings

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

_CHARACTERS_PER_TOKEN = 16, 1000  # to try first, and at most, in the part of a text that is read


class TypedIds(list[int]):
    """The ids of a pair. `types` says which of the two texts each is from."""

    types: list[int]


class EncoderTokenizer:
    """Puts a text between the special tokens, and cuts it to fit; of a pair, the longer first.

    `typed` says whether the model is told which text of a pair a token is from, if that is known.
    """

    def __init__(self, backend: Tokenizer, typed: bool | None) -> None:
        self.backend, self.typed = backend, typed

    @classmethod
    def of(
        cls, tokenizer: SubwordTokenizer, limit: int, side: str, typed: bool | None
    ) -> EncoderTokenizer:
        if limit <= (special := tokenizer.backend.num_special_tokens_to_add(False)):
            raise ValueError(f"max_seq_len must be above {special}, for the special tokens")
        tokenizer.backend.enable_truncation(limit, direction=side)
        return cls(tokenizer.backend, typed)

    def to_json(self) -> Json:
        return {"subwords": self.backend.to_str()}

    @property
    def limit(self) -> int:
        return int(self._truncation["max_length"])

    @cached_property
    def uncut(self) -> SubwordTokenizer:
        return SubwordTokenizer.from_json(self.to_json())

    def cut_to(self, limit: int) -> EncoderTokenizer:
        return self.of(SubwordTokenizer.from_json(self.to_json()), limit, self._side, self.typed)

    def encode(self, texts: Sequence[str] | Sequence[Pair]) -> list[list[int]]:
        unknown = self.backend.token_to_id(getattr(self.backend.model, "unk_token", None) or "")
        rows, cut, lost = [], 0, []
        for row, encoding in enumerate(self._encodings(texts)):
            ids = encoding.ids
            if self.typed and not isinstance(texts[row], str):
                ids = TypedIds(ids)
                ids.types = encoding.type_ids
            rows.append(ids)
            cut += bool(encoding.overflowing)
            if unknown in ids and ids.count(unknown) == encoding.special_tokens_mask.count(0):
                lost.append(row)
        if cut:
            warn(f"{cut} of the {len(rows)} texts were cut to {self.limit} tokens")
        if lost:
            warn(
                f"{len(lost)} of the texts hold only unknown tokens, and so all look alike; the "
                f"first is row {lost[0]} (counting from 0), {texts[lost[0]]!r:.40}"
            )
        return rows

    def words(self, text: str | Pair) -> list[str]:
        return [self.backend.id_to_token(i) or "" for i in next(self._encodings([text])).ids]

    @property
    def _truncation(self) -> Json:
        return self.backend.truncation or {}

    @property
    def _side(self) -> str:
        return str(self._truncation["direction"])

    def _encodings(self, texts: Sequence[Any]) -> Iterator[Encoding]:
        if all(isinstance(text, str) for text in texts):
            return encodings(self.backend, list(map(self._needed, as_unicode(texts))), True)
        if self.typed is None:
            raise ValueError(
                "this model was saved without what pairs of texts need; load its checkpoint again "
                "with from_pretrained"
            )
        if self.limit < (fewest := self.backend.num_special_tokens_to_add(True) + 2):
            raise ValueError(f"max_seq_len must be at least {fewest} for a pair of texts")
        sides = (map(self._needed, as_unicode(side)) for side in zip(*texts, strict=True))
        return encodings(self.backend, list(zip(*sides, strict=True)), True)

    def _needed(self, text: str) -> str:
        """The library tokenizes a whole text before it cuts, so it gets only enough of one."""
        first, most = (self.limit * each for each in _CHARACTERS_PER_TOKEN)
        if len(text) <= first:
            return text
        part = self._part(text, first)
        return part if self.backend.encode(part).overflowing else self._part(text, most)

    def _part(self, text: str, size: int) -> str:
        """About that many characters from the side that is kept, in whole words if it has any."""
        if len(text) <= size:
            return text
        if self._side == "left":
            return text[max(text.find(" ", -size), len(text) - size) :]
        return text[:size].rpartition(" ")[0] or text[:size]
