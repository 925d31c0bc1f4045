"""Text as tokens that are each a bag of features, so a rare word borrows from its relatives."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from transformer.core import Json

from .inputs import normalized

NGRAM_SIZES = (3, 4, 5)
LONGEST_WORD = 40  # characters; a longer run, as in Thai or a URL, is cut into several
# Chinese and Japanese have no spaces, and one character there says about as much as a word.
IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"

Bag = tuple[int, ...]


class NgramTokenizer:
    """Numbers the features of words: the word, its character n-grams, and its pair with the last.

    "not good" gives "<not>", "<no", "not", "ot>", ... for its first token, and "<good>", "<go",
    ..., "not good" for its second. Features that are not in `features` are left out.
    """

    def __init__(self, features: list[str], max_words: int) -> None:
        self.features, self.max_words = features, max_words
        self._ids = {feature: i for i, feature in enumerate(features)}

    @classmethod
    def learn(cls, texts: Iterable[str], max_features: int, max_words: int) -> "NgramTokenizer":
        """Keep the most frequent features of the first `max_words` words of each text."""
        words: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for text in texts:
            tokens = split(text, max_words)
            words.update(tokens)
            counts.update(_pairs(tokens))
            if len(counts) > 4 * max_features:  # most pairs come once, and would fill the memory
                counts = Counter(dict(counts.most_common(2 * max_features)))
        for word, count in words.most_common(max_features):
            for feature in _word_features(word):
                counts[feature] += count
        return cls([feature for feature, _ in counts.most_common(max_features)], max_words)

    def to_json(self) -> Json:
        return {"features": self.features, "max_words": self.max_words}

    def cut_to(self, max_words: int) -> "NgramTokenizer":
        return NgramTokenizer(self.features, max_words)

    def words(self, text: str) -> list[str]:
        return split(text, self.max_words)

    def encode(self, texts: Iterable[str]) -> list[list[Bag]]:
        """A bag of ids for each of the first `max_words` words of each text."""
        ids = self._ids

        # Equal bags are one object, so a token costs no more memory than a pointer.
        @cache
        def bag(word: str, pair_id: int | None) -> Bag:
            if pair_id is not None:
                return (*bag(word, None), pair_id)
            return tuple(ids[feature] for feature in _word_features(word) if feature in ids)

        rows = (split(text, self.max_words) for text in texts)
        return [list(map(bag, words, map(ids.get, _pairs(words)))) for words in rows]


def split(text: str, limit: int) -> list[str]:
    """The first words and punctuation marks, without case or differences of Unicode form."""
    folded = normalized("NFKC", text[: limit * 1000]).casefold().replace("’", "'")
    return [match[0] for match in islice(_token_pattern().finditer(folded), limit)]


@cache
def _token_pattern() -> re.Pattern[str]:
    # \w leaves out combining marks, such as the vowels of Indian scripts.
    marks = "".join(c for c in map(chr, range(0x3000)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"(?:[^\W{IDEOGRAPHS}]|[{marks}]){{1,{LONGEST_WORD}}}|\S")


def _word_features(word: str) -> list[str]:
    whole = f"<{word}>"
    sizes = [size for size in NGRAM_SIZES if size < len(whole)]
    return [whole] + [whole[i : i + size] for size in sizes for i in range(len(whole) - size + 1)]


def _pairs(words: list[str]) -> Iterator[str]:
    return map(" ".join, zip(["", *words], words, strict=False))
