"""Texts, and pairs of them, as a published encoder reads them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

from transformer.core import Json, shared_length, warn

from .encodings import encodings
from .inputs import MOST_BYTES, Pair, as_unicode
from .subwords import SubwordTokenizer
from .windows import Encoded, Row, in_windows

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

_BYTES_PER_TOKEN = 16, 1000  # to try first, and at most, in the part of a text that is kept


class TypedIds(list[int]):
    """The ids of a pair. `types` says which of the two texts each is from."""

    types: list[int]


class EncoderTokenizer:
    """Puts a text between the special tokens, in rows of at most `limit` tokens.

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

    def encode(
        self, texts: Sequence[str] | Sequence[Pair], cut_at: int | None, prompt: str = ""
    ) -> list[Encoded]:
        """A row for each, or several for a long one, of which each has the `prompt`.

        With `cut_at`, only that many tokens are read: of a pair, the longer text is cut first.
        """
        unknown = self.backend.token_to_id(getattr(self.backend.model, "unk_token", None) or "")
        sides = [(prompt + text,) if isinstance(text, str) else text for text in texts]
        parts = list(
            zip(*(map(self._needed, as_unicode(s)) for s in zip(*sides, strict=True)), strict=True)
        )
        found: list[Encoded] = []
        lost = []
        for row, encoding in enumerate(self._encodings(parts)):
            ids = encoding.ids
            is_long = encoding.overflowing or parts[row] != tuple(sides[row])
            if is_long and (cut_at is None or cut_at > self.limit):
                found.append(self._windowed(sides[row], prompt, cut_at, row))
                continue
            found.append(self._typed(ids, encoding.type_ids) if len(sides[row]) > 1 else ids)
            if unknown in ids and ids.count(unknown) == encoding.special_tokens_mask.count(0):
                lost.append(row)
        if lost:
            warn(
                f"{len(lost)} of the texts hold only unknown tokens, and so all look alike; the "
                f"first is row {lost[0]} (counting from 0), {texts[lost[0]]!r:.40}"
            )
        return found

    def count(
        self, texts: Sequence[str] | Sequence[Pair], cut_at: int | None, prompt: str = ""
    ) -> list[int]:
        """The tokens that `encode` gives for each. One that two windows share counts once."""
        rows = [(prompt + text,) if isinstance(text, str) else text for text in texts]
        sides = [self.uncut.lengths(as_unicode(side)) for side in zip(*rows, strict=True)]
        special = self.backend.num_special_tokens_to_add(len(sides) == 2)
        counts = [sum(lengths) + special for lengths in zip(*sides, strict=True)]
        return [min(count, cut_at or count) for count in counts]

    def words(self, row: Row) -> list[str]:
        return [self.backend.id_to_token(i) or "" for i in row]

    @property
    def _truncation(self) -> Json:
        return self.backend.truncation or {}

    @property
    def _side(self) -> str:
        return str(self._truncation["direction"])

    def _encodings(self, parts: list[Any]) -> Iterator[Encoding]:
        if not parts or len(parts[0]) == 1:
            return encodings(self.backend, [text for (text,) in parts], special_tokens=True)
        if self.typed is None:
            raise ValueError(
                "this model was saved without what pairs of texts need; load its checkpoint again "
                "with from_pretrained"
            )
        if self.limit < (fewest := self.backend.num_special_tokens_to_add(True) + 2):
            raise ValueError(f"max_seq_len must be at least {fewest} for a pair of texts")
        return encodings(self.backend, parts, special_tokens=True)

    def _typed(self, ids: list[int], types: list[int]) -> Row:
        if self.typed:
            ids = TypedIds(ids)
            ids.types = types
        return ids

    def _windowed(self, texts: Sequence[str], prompt: str, cut_at: int | None, row: int) -> Encoded:
        """The longer of a pair is read in windows, each beside the whole of the other."""
        sides = [self.uncut.encode_long(text) for text in texts]
        longer = max(range(len(sides)), key=lambda side: len(sides[side]))
        start = shared_length(self.uncut.encode([prompt])[0], sides[longer])
        template = self.uncut.template(len(sides))
        fixed = sum(map(len, sides)) - len(sides[longer]) + start + len(template) - len(sides)
        if 4 * (room := self.limit - fixed) < self.limit:
            raise ValueError(
                f"row {row} (counting from 0) cannot be read whole: beside its "
                f"{'prompt' if prompt else 'shorter text'}, a window of {self.limit} tokens has "
                "too little room. Shorten that, or give max_seq_len= to cut"
            )
        tokens, repeated = sides[longer][start:], list(sides[longer][:start])
        if cut_at is not None:
            tokens = tokens[fixed - cut_at :] if self._side == "left" else tokens[: cut_at - fixed]

        def as_row(window: Row) -> Row:
            own = [repeated + window if side == longer else ids for side, ids in enumerate(sides)]
            parts = [[token] if side is None else own[side] for side, token, _ in template]
            types = [kind for part, (*_, kind) in zip(parts, template, strict=True) for _ in part]
            ids = list(chain.from_iterable(parts))
            return self._typed(ids, types) if len(sides) > 1 else ids

        return in_windows(tokens, room, as_row)

    def _needed(self, text: str) -> str:
        """The library tokenizes a whole text before it cuts, so it gets only enough of one."""
        first, most = _BYTES_PER_TOKEN
        if (part := self._part(text, first)) == text:
            return text
        (encoding,) = encodings(self.backend, [part], special_tokens=True)
        return part if encoding.overflowing else self._part(text, most)

    def _part(self, text: str, bytes_per_token: int) -> str:
        """A row's worth from the side that is kept, in whole words if it has any."""
        whole, size = text.encode(), min(self.limit * bytes_per_token, MOST_BYTES)
        if len(whole) <= size:
            return text
        if self._side == "left":
            kept = whole[max(whole.find(b" ", -size), len(whole) - size) :]
        else:
            kept = whole[:size].rpartition(b" ")[0] or whole[:size]
        return kept.decode(errors="ignore")  # a character may have been cut
