"""A vocabulary of words or characters, numbered by frequency as in Keras."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from transformer.core import as_rows

from .inputs import as_text, normalized

DEFAULT_FILTERS = string.punctuation.replace("'", "") + "\t\n"

_OPTIONS = ("num_words", "filters", "lower", "split", "char_level", "oov_token")
_CURLY_APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"
# Anywhere but inside a word, the same character closes a quotation.
_APOSTROPHE_IN_WORD = re.compile(rf"(?<=\w){_CURLY_APOSTROPHE}(?=\w)")


class Tokenizer:
    """Turns texts into lists of ids, and back, as Keras's `Tokenizer` does.

    Unlike Keras, it normalises text to NFC and keeps non-ASCII punctuation out of words.

    Args:
        num_words: use only the ids below this, which are the most frequent words.
        filters: characters that separate words and are dropped. If any of them is punctuation,
            all non-ASCII punctuation is dropped too.
        lower: convert text to lower case.
        split: the word separator. A space stands for any white space.
        char_level: make every character a token, filtering none.
        oov_token: stands for unknown words, with id 1. Without it, they are left out.

    >>> tokenizer = Tokenizer()
    >>> tokenizer.fit_on_texts(["¿Quién eres tú?", "¡Tú!"])
    >>> tokenizer.word_index
    {'tú': 1, 'quién': 2, 'eres': 3}
    """

    def __init__(
        self,
        num_words: int | None = None,
        filters: str = DEFAULT_FILTERS,
        lower: bool = True,
        split: str = " ",
        char_level: bool = False,
        oov_token: str | None = None,
    ) -> None:
        if num_words is not None and num_words < 0:
            raise ValueError(f"num_words must not be negative, but is {num_words}")
        if not split and not char_level:
            raise ValueError("split must not be empty; for characters, pass char_level=True")
        self.num_words = num_words
        self.filters = filters
        self.lower = lower
        self.split = split
        self.char_level = char_level
        self.oov_token = oov_token
        self.word_counts: Counter[str] = Counter()
        self.word_index: dict[str, int] = {}
        self.index_word: dict[int, str] = {}

    def fit_on_texts(self, texts: Iterable[str | list[str]]) -> None:
        """Add the words of `texts` to the counts, and number all words again from 1.

        A text that is a list of strings is taken as already split.
        """
        # Counted apart, so that a bad row leaves the tokenizer as it was.
        counts: Counter[str] = Counter()
        for row, text in enumerate(as_rows(texts, name="texts")):
            counts.update(self._tokens(text, row))
        self.word_counts.update(counts)

        words = [word for word, _ in self.word_counts.most_common() if word != self.oov_token]
        if self.oov_token is not None:
            words.insert(0, self.oov_token)
        self.index_word = dict(enumerate(words, start=1))
        self.word_index = {word: index for index, word in self.index_word.items()}

    def texts_to_sequences(self, texts: Iterable[str | list[str]]) -> list[list[int]]:
        """Return a list of ids for each text."""
        return [
            self._in_vocabulary(map(self.word_index.get, self._tokens(text, row)))
            for row, text in enumerate(as_rows(texts, name="texts"))
        ]

    def sequences_to_texts(self, sequences: Iterable[Iterable[int]]) -> list[str]:
        """Return each sequence's words, joined by spaces. Padding counts as an unknown id."""
        texts = []
        for sequence in as_rows(sequences, name="sequences"):
            ids = map(int, as_rows(sequence, name="each sequence"))
            kept = self._in_vocabulary(index if index in self.index_word else None for index in ids)
            texts.append(" ".join(self.index_word[index] for index in kept))
        return texts

    def get_config(self) -> dict[str, Any]:
        """Return the options and the vocabulary, as data that `json.dumps` accepts."""
        return {
            **{option: getattr(self, option) for option in _OPTIONS},
            "num_words": None if self.num_words is None else int(self.num_words),
            # Pairs, because their order breaks ties and a JSON object need not keep it.
            "word_counts": [[word, count] for word, count in self.word_counts.items()],
            "word_index": dict(self.word_index),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Tokenizer":
        """Rebuild a tokenizer from what `get_config` returned."""
        missing = [key for key in (*_OPTIONS, "word_counts", "word_index") if key not in config]
        if missing:
            raise ValueError(f"the tokenizer's configuration lacks {', '.join(missing)}")
        tokenizer = cls(**{option: config[option] for option in _OPTIONS})
        tokenizer.word_counts = Counter(dict(config["word_counts"]))
        tokenizer.word_index = dict(config["word_index"])
        tokenizer.index_word = {index: word for word, index in tokenizer.word_index.items()}
        return tokenizer

    def _tokens(self, text: object, row: int) -> list[str]:
        if isinstance(text, list):
            return [self._normalise(as_text(word, name="texts", row=row)) for word in text]
        normal = self._normalise(as_text(text, name="texts", row=row))
        return list(normal) if self.char_level else split_words(normal, self.filters, self.split)

    def _normalise(self, text: str) -> str:
        return normalized("NFC", text.lower() if self.lower else text)

    def _in_vocabulary(self, ids: Iterable[int | None]) -> list[int]:
        """Replace unknown (None) and too rare ids by that of `oov_token`, or drop them."""
        unknown = None if self.oov_token is None else self.word_index.get(self.oov_token)
        limit = self.num_words or float("inf")
        replaced = (unknown if index is None or index >= limit else index for index in ids)
        return [index for index in replaced if index is not None]


def split_words(text: str, filters: str = DEFAULT_FILTERS, split: str = " ") -> list[str]:
    """Split `text` at `split` and at the characters that `filters` stands for."""
    table = _filter_table(filters, split)
    if table.drops_punctuation and _CURLY_APOSTROPHE in text and _CURLY_APOSTROPHE not in filters:
        text = _APOSTROPHE_IN_WORD.sub("'", text)
    return [word for word in text.translate(table).split(None if split == " " else split) if word]


class _FilterTable(dict[int, str]):
    """A table for `str.translate`, filled on demand because scanning Unicode is slow."""

    def __init__(self, filters: str, split: str) -> None:
        separators = filters.replace("\n", "\r\n")  # a line ends with either
        super().__init__((ord(character), split) for character in separators)
        self.split = split
        self.drops_punctuation = any(map(_is_punctuation, filters))

    def __missing__(self, code: int) -> str:
        character = chr(code)
        dropped = self.drops_punctuation and not character.isascii() and _is_punctuation(character)
        self[code] = self.split if dropped else character
        return self[code]


_filter_table = lru_cache(maxsize=16)(_FilterTable)


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
