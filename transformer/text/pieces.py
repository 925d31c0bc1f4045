"""Text as the ids of subword pieces, through the `tokenizers` library."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from transformer.core.checks import warn
from transformer.core.extras import require

from .inputs import as_unicode, normalized

BYTES = 256
_CHARACTERS_PER_TOKEN = 16, 1000  # to try first, and at most, in the part of a text that is read
_TEXTS_AT_ONCE = 2000  # the library's result for a text is far larger than its ids


class Pieces:
    """A `tokenizers.Tokenizer`, which neither pads nor cuts."""

    def __init__(self, tokenizer: Any) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer = tokenizer
        self.size: int = tokenizer.get_vocab_size()
        # The bytes that follow a vocabulary of characters are only for reading unseen ones.
        spare_bytes = tokenizer.token_to_id("<0x00>") == self.size - BYTES
        self.writable = self.size - BYTES * spare_bytes

    @property
    def joins_spaces(self) -> bool:
        """Whether a space before a word belongs to the word's first piece."""
        return bool(self.writable == self.size)

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, *, spaced: bool) -> "Pieces":
        """Byte-pair encoding. It starts from all 256 bytes, so no text has an unknown piece.

        With `spaced`, a text's first word is read as if a space came before it, as the others are.
        """
        if size < BYTES:
            raise ValueError(f"vocab_size must be at least {BYTES}, one for each byte, not {size}")
        library = require("tokenizers")
        byte_level = library.pre_tokenizers.ByteLevel
        tokenizer = library.Tokenizer(library.models.BPE())
        tokenizer.normalizer = library.normalizers.NFC()
        tokenizer.pre_tokenizer = byte_level(add_prefix_space=spaced)
        tokenizer.decoder = library.decoders.ByteLevel()
        trainer = library.trainers.BpeTrainer(
            vocab_size=size, min_frequency=2, initial_alphabet=byte_level.alphabet(),
            max_token_length=48, show_progress=False,
        )  # fmt: skip
        tokenizer.train_from_iterator(texts, trainer)
        return cls(tokenizer)

    @classmethod
    def of_characters(cls, text: str) -> "Pieces":
        """A piece for each character of the text. Any other is spelled in its bytes."""
        library = require("tokenizers")
        characters = sorted(set(normalized("NFC", text)))
        names = [*characters, *(f"<0x{byte:02X}>" for byte in range(BYTES))]
        model = library.models.BPE(
            {name: i for i, name in enumerate(names)}, [], byte_fallback=True
        )
        tokenizer, decoders = library.Tokenizer(model), library.decoders
        tokenizer.normalizer = library.normalizers.NFC()
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
        return cls(tokenizer)

    @classmethod
    def from_json(cls, text: str) -> "Pieces":
        return cls(_parsed(text))

    def to_json(self) -> str:
        return str(self.tokenizer.to_str())

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in _encodings(self.tokenizer, texts, False)]

    def encode_long(self, text: str) -> Sequence[int]:
        """The same ids for a book, in little memory: by lines, where that makes no difference."""
        whole, first, second = self.encode(["a\nb", "a\n", "b"])
        parts = re.split(r"(?<=\S\n)(?=\S)", text) if whole == first + second else [text]
        ids = array("i")
        for encoding in _encodings(self.tokenizer, parts, False):
            ids.extend(encoding.ids)
        return ids

    def decode(self, ids: list[int]) -> str:
        """Ids beyond the vocabulary are left out."""
        return str(self.tokenizer.decode([i for i in ids if i < self.size]))

    def decode_as_they_come(self, ids: Iterable[int]) -> Iterator[str]:
        """The text, a whole number of characters at a time."""
        stream = require("tokenizers").decoders.DecodeStream(skip_special_tokens=True)
        for each in ids:
            if each < self.size and (text := stream.step(self.tokenizer, each)):
                yield text

    def words(self, text: str) -> tuple[list[int], list[tuple[str, list[int]]]]:
        """A text's ids, and each word or run of punctuation with the places of its pieces."""
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        places: dict[int, list[int]] = {}
        for place, word in enumerate(encoding.word_ids):
            places.setdefault(word, []).append(place)
        ids = encoding.ids
        return ids, [(self.decode([ids[i] for i in at]).strip(), at) for at in places.values()]


class EncoderInput:
    """Texts as a published encoder reads them: between its special tokens, and cut to fit."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    @classmethod
    def of(cls, pieces: Pieces, limit: int, side: str = "right") -> "EncoderInput":
        if limit <= (special := pieces.tokenizer.num_special_tokens_to_add(False)):
            raise ValueError(f"max_seq_len must be above {special}, for the special tokens")
        pieces.tokenizer.enable_truncation(limit, direction=side)
        return cls(pieces.tokenizer)

    @classmethod
    def from_json(cls, text: str) -> "EncoderInput":
        return cls(_parsed(text))

    def to_json(self) -> str:
        return str(self.tokenizer.to_str())

    def encode(self, texts: list[str]) -> list[list[int]]:
        unknown = self.tokenizer.token_to_id(getattr(self.tokenizer.model, "unk_token", None) or "")
        rows, cut, lost = [], 0, []
        for row, encoding in enumerate(self._encodings(texts)):
            rows.append(ids := encoding.ids)
            cut += bool(encoding.overflowing)
            if unknown in ids and ids.count(unknown) == encoding.special_tokens_mask.count(0):
                lost.append(row)
        if cut:
            limit = self.tokenizer.truncation["max_length"]
            warn(f"{cut} of the {len(rows)} texts were cut to {limit} tokens")
        if lost:
            warn(
                f"{len(lost)} of the texts hold only unknown tokens, and so all look alike; the "
                f"first is row {lost[0]} (counting from 0), {texts[lost[0]]!r:.40}"
            )
        return rows

    def words(self, text: str) -> list[str]:
        return list(map(self.tokenizer.id_to_token, next(self._encodings([text])).ids))

    def cut_to(self, limit: int) -> "EncoderInput":
        side = self.tokenizer.truncation["direction"]
        return self.of(Pieces.from_json(self.to_json()), limit, side)

    def _encodings(self, texts: list[str]) -> Iterator[Any]:
        """The library tokenizes a whole text before it cuts, so it gets only what is needed."""
        first, most = (self.tokenizer.truncation["max_length"] * n for n in _CHARACTERS_PER_TOKEN)
        parts = [self._part(text, first) for text in as_unicode(texts)]
        for text, encoding in zip(texts, _encodings(self.tokenizer, parts, True), strict=True):
            if len(text) > first and not encoding.overflowing:
                (encoding,) = _encodings(self.tokenizer, [self._part(text, most)], True)
            yield encoding

    def _part(self, text: str, size: int) -> str:
        """About that many characters from the side that is kept, in whole words if it has any."""
        if len(text) <= size:
            return text
        if self.tokenizer.truncation["direction"] == "left":
            return text[max(text.find(" ", -size), len(text) - size) :]
        return text[:size].rpartition(" ")[0] or text[:size]


def _parsed(text: str) -> Any:
    library = require("tokenizers")
    try:
        return library.Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"its tokenizer cannot be read: {error}") from None


def _encodings(tokenizer: Any, texts: list[str], special_tokens: bool) -> Iterator[Any]:
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = texts[start : start + _TEXTS_AT_ONCE]
        yield from tokenizer.encode_batch_fast(some, add_special_tokens=special_tokens)
