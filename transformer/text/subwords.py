"""Text as the ids of subword pieces, through the `tokenizers` library."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, islice
from typing import TYPE_CHECKING, NamedTuple, cast

from transformer.core import Json, require

from .encodings import PART, encodings, in_parts, passages
from .inputs import as_unicode, normalized

if TYPE_CHECKING:
    from tokenizers import Tokenizer

BYTES = 256
BROKEN = "\ufffd"  # what the first bytes of a character decode to


class Piece(NamedTuple):
    """A token, and the characters of its text that it stands for."""

    id: int
    start: int
    end: int
    begins_word: bool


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
        tokenizer.train_from_iterator([each for text in texts for each in passages(text)], trainer)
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

    def encode(self, texts: Sequence[str], *, special_tokens: bool = False) -> list[list[int]]:
        before, after = self._special_ids if special_tokens else ([], [])
        return [[*before, *ids, *after] for ids in self._own_ids(texts)]

    def encode_long(self, text: str, *, prefixed: bool = False) -> Sequence[int]:
        """The same ids for a book, in little memory. If `prefixed`, after the `prefix_ids`."""
        ids = array("i", self.prefix_ids if prefixed else [])
        for part, encoding in in_parts(self.backend, text):
            ids.extend(encoding.ids[part.repeated :])
        return ids

    def pieces(self, text: str) -> Iterator[Piece]:
        for part, encoding in in_parts(self.backend, text, offsets=True):
            ids, offsets, words = encoding.ids, encoding.offsets, [None, *encoding.word_ids]
            for i in range(part.repeated, len(ids)):
                start, end = offsets[i]
                yield Piece(ids[i], part.start + start, part.start + end, words[i] != words[i + 1])

    def lengths(self, texts: Sequence[str]) -> list[int]:
        """The number of each one's own tokens."""
        return list(map(len, self._own_ids(texts)))

    def count(self, texts: Sequence[str]) -> list[int]:
        """With the special tokens around each."""
        special = len(self.prefix_ids) + len(self.suffix_ids)
        return [length + special for length in self.lengths(as_unicode(texts))]

    def _own_ids(self, texts: Sequence[str]) -> Iterator[Sequence[int]]:
        short = encodings(self.backend, (text for text in texts if len(text) <= PART))
        return (next(short).ids if len(text) <= PART else self.encode_long(text) for text in texts)

    def decode(self, ids: list[int]) -> str:
        """Ids beyond the vocabulary are left out."""
        return str(self.backend.decode([i for i in ids if i < self.size]))

    def words(self, text: str) -> tuple[list[int], list[tuple[str, list[int]]]]:
        """A text's ids, and each word or run of punctuation with the places of its pieces."""
        ids, places = list[int](), list[list[int]]()
        for place, piece in enumerate(self.pieces(text)):
            if piece.begins_word:
                places.append([])
            places[-1].append(place)
            ids.append(piece.id)
        return ids, [(self.decode([ids[i] for i in at]).strip(), at) for at in places]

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
