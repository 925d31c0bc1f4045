"""Text as the ids of subword pieces, through the `tokenizers` library."""

from __future__ import annotations

import json
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, islice
from typing import TYPE_CHECKING, cast

from transformer.core import Json, require

from .inputs import as_unicode, checked_size, normalized

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

BYTES = 256
BROKEN = "\ufffd"  # what the first bytes of a character decode to
_TEXTS_AT_ONCE = 2000  # the library's result for a text is far larger than its ids
_LONG = 100_000  # characters, past which a text is counted in parts
_PART = 100  # the fewest characters in a part of a long text
# Where a text might be parted, and an example of the two sides.
_AFTER_LINE = r"(?<=\S\n)(?=\S)", ("a\n", "b")
_BETWEEN_WORDS = r"(?<=\w)(?= \w)", ("a", " b")


class SubwordTokenizer:
    """A `tokenizers.Tokenizer`, which neither pads nor cuts."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.cut_side: str = (tokenizer.truncation or {}).get("direction", "right")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.backend = tokenizer
        self.size: int = tokenizer.get_vocab_size()
        # The bytes that follow a vocabulary of characters are only for reading unseen ones.
        spare_bytes = tokenizer.token_to_id("<0x00>") == self.size - BYTES
        self.writable = self.size - BYTES * spare_bytes
        self._spelled: dict[str, bool] = {}

    @property
    def joins_spaces(self) -> bool:
        """Whether a space before a word belongs to the word's first piece."""
        return bool(self.writable == self.size)

    @cached_property
    def _special_ids(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before a text, and after it."""
        encoding = self.backend.encode("a")
        own = [i for i, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        return (encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]) if own else (encoding.ids, [])

    def template(self, texts: int) -> list[tuple[int | None, int, int]]:
        """What a row of one text or of two is made of, as (side, id, type). A special token's side
        is None, and a whole text stands as one entry."""
        encoding = self.backend.encode("a", "a" if texts == 2 else None)
        entries = zip(encoding.sequence_ids, encoding.ids, encoding.type_ids, strict=True)
        runs = (list(run) for _, run in groupby(entries, key=lambda entry: entry[0]))
        return [entry for run in runs for entry in (run if run[0][0] is None else run[:1])]

    @cached_property
    def unknown_id(self) -> int | None:
        model = self.backend.model
        if isinstance(model, require("tokenizers").models.Unigram):  # which does not tell
            return cast("int | None", json.loads(self.backend.to_str())["model"]["unk_id"])
        return self.backend.token_to_id(getattr(model, "unk_token", None) or "")

    def check_known(self, texts: str | Sequence[str], name: str) -> None:
        """A model that writes would lose each character for which it has no token."""
        for row, text in enumerate([texts] if isinstance(texts, str) else texts):
            if all(map(self._can_spell, set(text))):
                continue
            for token in self.backend.get_added_tokens_decoder().values():  # such as <extra_id_0>
                text = text.replace(token.content, "")
            if first := next((c for c in normalized("NFC", text) if not self._can_spell(c)), ""):
                place = f"row {row} of the {name} (counting from 0)"
                raise ValueError(
                    f"{f'the {name}' if isinstance(texts, str) else place} has {first!r}, for "
                    "which this model has no token, so it would be lost; replace it, or use "
                    "another model"
                )

    def _can_spell(self, character: str) -> bool:
        """A tokenizer with no unknown token drops what it lacks, be that only one of the bytes."""
        if character not in self._spelled:
            ids, without = (self.backend.encode(f"a{c}a").ids for c in (character, ""))
            text = self.decode(ids)
            is_unknown = self.unknown_id in ids and self.unknown_id not in without
            is_lost = text == self.decode(without) or BROKEN in text.replace(character, "")
            self._spelled[character] = not (is_unknown or is_lost)
        return self._spelled[character]

    @cached_property
    def word_starts(self) -> list[int]:
        """The tokens that begin with a space."""
        texts = self.backend.decode_batch([[*self.letter, i] for i in range(self.size)])
        skipped = len(self.decode(self.letter))
        return [i for i, text in enumerate(texts) if text.startswith(" ", skipped)]

    @property
    def prefix_ids(self) -> list[int]:
        return self._special_ids[0]

    @property
    def suffix_ids(self) -> list[int]:
        return self._special_ids[1]

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, *, spaced: bool) -> SubwordTokenizer:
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
    def of_characters(cls, text: str, also: Iterable[str] = ()) -> SubwordTokenizer:
        """A piece for each of these characters. Any other is spelled in its bytes."""
        library = require("tokenizers")
        characters = sorted({*normalized("NFC", text), *also})
        names = [*characters, *(f"<0x{byte:02X}>" for byte in range(BYTES))]
        model = library.models.BPE(
            {name: i for i, name in enumerate(names)}, [], byte_fallback=True
        )
        tokenizer, decoders = library.Tokenizer(model), library.decoders
        tokenizer.normalizer = library.normalizers.NFC()
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
        return cls(tokenizer)

    @classmethod
    def from_json(cls, saved: Json) -> SubwordTokenizer:
        return cls(parsed(saved["subwords"]))

    def to_json(self) -> Json:
        return {"subwords": self.backend.to_str()}

    def encode(self, texts: list[str], *, special_tokens: bool = False) -> list[list[int]]:
        return [encoding.ids for encoding in encodings(self.backend, texts, special_tokens)]

    def encode_long(
        self, text: str, *, prefixed: bool = False, by_words: bool = False
    ) -> Sequence[int]:
        """The same ids for a book, in little memory: in parts, where that makes no difference.

        If they are `prefixed`, they follow the `prefix_ids`. A line is parted only `by_words`,
        which says that no token spans two words.
        """
        ids = array("i", self.prefix_ids if prefixed else [])
        for encoding in encodings(self.backend, self._parts(text, by_words), False):
            ids.extend(encoding.ids)
        return ids

    def lengths(self, texts: Sequence[str]) -> list[int]:
        """The number of each one's own tokens."""
        short = encodings(self.backend, [text for text in texts if len(text) <= _LONG], False)
        return [len(next(short)) if len(text) <= _LONG else self._length(text) for text in texts]

    def _length(self, text: str) -> int:
        parts = [
            checked_size(part, "longest run of the text without a space")
            for part in self._parts(text, by_words=True)
        ]
        return sum(map(len, encodings(self.backend, parts, False)))

    def count(self, texts: Sequence[str]) -> list[int]:
        """With the special tokens around each."""
        special = len(self.prefix_ids) + len(self.suffix_ids)
        return [length + special for length in self.lengths(as_unicode(texts))]

    def _parts(self, text: str, by_words: bool) -> list[str]:
        tried = [_AFTER_LINE, _BETWEEN_WORDS] if by_words else [_AFTER_LINE]
        seams = [seam for seam, sides in tried if self._is_seamless(sides)]
        return re.findall(f"(?s).{{{_PART},}}?(?:{'|'.join(seams)})|.+", text) if seams else [text]

    def _is_seamless(self, sides: tuple[str, str]) -> bool:
        whole, first, second = self.encode(["".join(sides), *sides])
        return whole == first + second

    def decode(self, ids: list[int]) -> str:
        """Ids beyond the vocabulary are left out."""
        return str(self.backend.decode([i for i in ids if i < self.size]))

    def words(self, text: str) -> tuple[list[int], list[tuple[str, list[int]]]]:
        """A text's ids, and each word or run of punctuation with the places of its pieces."""
        encoding = self.backend.encode(text, add_special_tokens=False)
        places: dict[int | None, list[int]] = {}
        for place, word in enumerate(encoding.word_ids):
            places.setdefault(word, []).append(place)
        ids = encoding.ids
        return ids, [(self.decode([ids[i] for i in at]).strip(), at) for at in places.values()]

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        """Those that `decode` leaves out, with their ids."""
        added = self.backend.get_added_tokens_decoder()
        return {token.content: i for i, token in added.items() if token.special}

    @cached_property
    def letter(self) -> list[int]:
        """The id of a plain letter or digit, if there is one."""
        names = ((i, self.backend.id_to_token(i) or "") for i in range(self.size))
        plain = (i for i, name in names if name.isascii() and name.isalnum() and self.decode([i]))
        return list(islice(plain, 1))


def parsed(text: str) -> Tokenizer:
    library = require("tokenizers")
    try:
        return check_ids(library.Tokenizer.from_str(text))
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"its tokenizer cannot be read: {error}") from None


def check_ids(tokenizer: Tokenizer) -> Tokenizer:
    """To copy or save a vocabulary, the library counts up to its highest id, and lists the gaps."""
    ids = tokenizer.get_vocab(with_added_tokens=False).values()
    if (highest := max(ids, default=0)) > len(ids) + 1_000_000:
        raise ValueError(f"it has {len(ids):,} tokens, but one has the id {highest:,}")
    return tokenizer


def encodings(
    tokenizer: Tokenizer, texts: Sequence[str] | Sequence[tuple[str, str]], special_tokens: bool
) -> Iterator[Encoding]:
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = texts[start : start + _TEXTS_AT_ONCE]
        yield from tokenizer.encode_batch_fast(some, add_special_tokens=special_tokens)
