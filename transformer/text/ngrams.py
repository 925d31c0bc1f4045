"""Text as tokens that are each a bag of features, so a rare word borrows from its relatives."""

import base64
import re
import struct
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, repeat
from operator import itemgetter

from xxhash import xxh3_64_intdigest

from transformer.core import Json

from .inputs import as_texts, normalized
from .windows import Encoded, in_windows

NGRAM_SIZES = (3, 4, 5)
LONGEST_WORD = 40  # characters; a longer run, as in Thai or a URL, is cut into several
# Chinese and Japanese have no spaces, and one character there says about as much as a word.
IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"


class NgramTokenizer:
    """Numbers the features of words: the word, its character n-grams, and its pair with the last.

    "not good" gives "<not>", "<no", "not", "ot>", ... for its first token, and "<good>", "<go",
    ..., "not good" for its second. It knows a feature only by its hash, so it holds no text, and
    leaves out those that it does not know. A row has at most `limit` words.
    """

    def __init__(self, hashes: Sequence[int], limit: int) -> None:
        self.hashes, self.limit = hashes, limit
        self._ids = dict(zip(hashes, range(len(hashes)), strict=True))

    @classmethod
    def from_json(cls, saved: Json) -> "NgramTokenizer":
        packed = base64.b64decode(saved["hashes"])
        if len(packed) % 8:
            raise ValueError("its features are cut off")
        return cls(struct.unpack(f"<{len(packed) // 8}Q", packed), saved["limit"])

    def to_json(self) -> Json:
        packed = struct.pack(f"<{len(self.hashes)}Q", *self.hashes)
        return {"hashes": base64.b64encode(packed).decode(), "limit": self.limit}

    def extended(self, texts: Iterable[str], most: int, cut_at: int | None) -> "NgramTokenizer":
        """With the new ones among the `most` frequent features of these texts, after its own.

        Their order owes nothing to that of the texts. A word's n-grams stay together, since rows
        that are stepped together are far faster as neighbours.
        """
        words: Counter[str] = Counter()
        pairs: Counter[str] = Counter()
        for text in texts:
            tokens = split(text, cut_at)
            words.update(tokens)
            pairs.update(_pairs(tokens))
            if len(pairs) > 4 * most:  # most pairs come once, and would fill the memory
                pairs = Counter(dict(pairs.most_common(2 * most)))
        ngrams: dict[str, int] = {}
        ranked = sorted(zip(words.values(), _hashes(words), words, strict=True), reverse=True)
        for count, _, word in ranked[:most]:
            for feature in _word_features(word):
                ngrams[feature] = ngrams.get(feature, 0) + count
        # Floats compare faster than such large integers.
        hashes = [*_hashes(ngrams), *sorted(_hashes(pairs), key=float)]
        if len(hashes) > most:
            kept = set(_hashes(dict(Counter({**pairs, **ngrams}).most_common(most))))
            hashes = [hashed for hashed in hashes if hashed in kept]
        return NgramTokenizer(list(dict.fromkeys([*self.hashes, *hashes])), self.limit)

    def cut_to(self, limit: int) -> "NgramTokenizer":
        return NgramTokenizer(self.hashes, limit)

    def encode(self, texts: Iterable[str], cut_at: int | None) -> list[Encoded]:
        """A bag of ids for each word, or for each of the first `cut_at`."""
        id_of = self._ids.get

        # Equal bags are one object, so a token costs no more memory than a pointer.
        @cache
        def bag(word: str, pair_id: int | None) -> tuple[int, ...]:
            if pair_id is not None:
                return (*bag(word, None), pair_id)
            return tuple([i for i in map(id_of, _hashes(_word_features(word))) if i is not None])

        rows = (split(text, cut_at) for text in texts)
        bags = (list(map(bag, words, map(id_of, _hashes(_pairs(words))))) for words in rows)
        return [row if len(row) <= self.limit else in_windows(row, self.limit) for row in bags]

    def count(self, texts: Iterable[str], cut_at: int | None) -> list[int]:
        return [len(split(text, cut_at)) for text in as_texts(texts)]


def split(text: str, limit: int | None = None) -> list[str]:
    """Its words and punctuation marks, or the first, without case or Unicode form."""
    folded = normalized("NFKC", text[: limit and limit * 1000]).casefold().replace("’", "'")
    pattern = _token_pattern(folded.isascii())
    if limit is None:
        return pattern.findall(folded)
    return [match[0] for match in islice(pattern.finditer(folded), limit)]


def _hashes(features: Iterable[str]) -> Iterator[int]:
    encoded = map(str.encode, features, repeat("utf-8"), repeat("surrogatepass"))
    return map(xxh3_64_intdigest, encoded)


@cache
def _token_pattern(is_ascii: bool) -> re.Pattern[str]:
    # \w leaves out combining marks, such as the vowels of Indian scripts.
    marks = (c for c in map(chr, range(0x3000)) if unicodedata.category(c)[0] == "M")
    letter = r"\w" if is_ascii else rf"(?:[^\W{IDEOGRAPHS}]|[{''.join(marks)}])"
    return re.compile(rf"{letter}{{1,{LONGEST_WORD}}}|\S")


def _word_features(word: str) -> tuple[str, ...]:
    whole = f"<{word}>"
    return (whole,) if len(word) == 1 else _with_ngrams(len(whole))(whole)


@cache
def _with_ngrams(length: int) -> Callable[[str], tuple[str, ...]]:
    """What gives a text of that length, and then its n-grams, in one call."""
    sizes = [size for size in NGRAM_SIZES if size < length]
    ngrams = [slice(i, i + size) for size in sizes for i in range(length - size + 1)]
    return itemgetter(slice(None), *ngrams)


def _pairs(words: list[str]) -> Iterator[str]:
    return map(" ".join, zip(["", *words], words, strict=False))
