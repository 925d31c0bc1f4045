"""Sentences and words, in any script."""

import re
import unicodedata

_UNSPACED_END = "[。！？][」』”）]*"  # in Chinese and Japanese
_END = re.compile(rf"""[.!?…।؟]["'”’»)]* |{_UNSPACED_END}""")
# A word before a full stop that does not end a sentence: an initial, or a title.
_SHORTENED = re.compile(r"(\b[A-HJ-Z]|\.\w|\b(?i:mrs?|ms|dra?|prof|sra?|srta|st|jr|vs|nr|uds?))$")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff]")  # Thai to kana
_HAN = re.compile("[\u3400-\u9fff]")


def split_sentences(text: str) -> list[str]:
    """Of a text with single spaces. A sentence does not begin in lower case."""
    sentences, start = [], 0
    for end in _END.finditer(text):
        is_shortened = end[0] == ". " and _SHORTENED.search(
            text[max(end.start() - 5, 0) : end.start()]
        )
        if not (is_shortened or text[end.end() : end.end() + 1].islower()):
            sentences.append(text[start : end.end()].strip())
            start = end.end()
    return [sentence for sentence in [*sentences, text[start:].strip()] if sentence]


def joined_sentences(sentences: list[str]) -> str:
    """With spaces, but not after a Chinese or Japanese stop."""
    spaced = (s if re.search(f"{_UNSPACED_END}$", s[-8:]) else f"{s} " for s in sentences if s)
    return "".join(spaced).removesuffix(" ")


def single_spaced(text: str) -> str:
    return re.sub(r"[ \t\r\n]+", " ", text).strip()


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def only_words(text: str) -> str:
    """In lower case, with single spaces. Marks, such as the vowel signs of Hindi, are kept."""
    kept = (c if c == "_" or unicodedata.category(c)[0] in "LMN" else " " for c in text.lower())
    return " ".join("".join(kept).split())


def bleu_tokenizer(references: list[str]) -> str | None:
    """sacrebleu's for a script that has no spaces, or None."""
    for name, script in (("char", _UNSPACED), ("zh", _HAN)):
        if 2 * sum(1 for text in references if script.search(text)) > len(references):
            return name
    return None


def is_unspaced(character: str) -> bool:
    """Whether its script puts no spaces between words."""
    return bool(_UNSPACED.match(character) or _HAN.match(character))


def joined_up(text: str) -> str:
    """Without the spaces that some tokenizers leave before punctuation and English endings."""
    return re.sub(r" (?=[.?!,]|n't|'m|'s|'ve|'re)", "", text.replace(" ' ", "'"))
