"""Text as the ids of subword pieces, through the `tokenizers` library."""

from collections.abc import Iterable, Iterator
from typing import Any

from transformer.extras import require

BYTES = 256
_TEXTS_AT_ONCE = 2000  # the library's result for a text is far larger than its ids


class Pieces:
    """A `tokenizers.Tokenizer`, which neither pads nor cuts."""

    def __init__(self, tokenizer: Any) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer = tokenizer
        self.size: int = tokenizer.get_vocab_size()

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
        tokenizer.train_from_iterator(map(_encodable, texts), trainer)
        return cls(tokenizer)

    @classmethod
    def from_json(cls, text: str) -> "Pieces":
        library = require("tokenizers")
        try:
            return cls(library.Tokenizer.from_str(text))
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(f"its tokenizer cannot be read: {error}") from None

    def to_json(self) -> str:
        return str(self.tokenizer.to_str())

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.encodings(texts)]

    def encodings(self, texts: list[str]) -> Iterator[Any]:
        """Without the tokens that a model puts around a text."""
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = list(map(_encodable, texts[start : start + _TEXTS_AT_ONCE]))
            yield from self.tokenizer.encode_batch_fast(some, add_special_tokens=False)

    def decode(self, ids: list[int]) -> str:
        """Ids beyond the vocabulary are left out."""
        return str(self.tokenizer.decode([i for i in ids if i < self.size]))

    def words(self, text: str) -> tuple[list[int], list[tuple[str, list[int]]]]:
        """A text's ids, and each word or run of punctuation with the places of its pieces."""
        encoding = self.tokenizer.encode(_encodable(text), add_special_tokens=False)
        places: dict[int, list[int]] = {}
        for place, word in enumerate(encoding.word_ids):
            places.setdefault(word, []).append(place)
        ids = encoding.ids
        return ids, [(self.decode([ids[i] for i in at]).strip(), at) for at in places.values()]


def _encodable(text: str) -> str:
    """Half a surrogate pair raises here, with a clearer message than the library's."""
    text.encode()
    return text
