"""From tokens, as they come, to text."""

import re
from collections.abc import Collection, Sequence

from transformer.core import require

from .stops import Stops
from .subwords import BROKEN, BYTES, SubwordTokenizer

_SURROGATES = 0xD800
# A byte-level vocabulary spells a printable byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, BYTES)]
_OTHERS = [byte for byte in range(BYTES) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(BYTES + i): byte for i, byte in enumerate(_OTHERS)
}


class Detokenizer:
    """Gives whole characters, up to the first of the `stops`.

    Special tokens are left out, but for the `shown` ones. A decoder may drop the space that starts
    a text, so what `runs_on` from an earlier one is decoded after a letter.
    """

    def __init__(
        self,
        tokenizer: SubwordTokenizer,
        runs_on: bool = True,
        stops: Sequence[str] = (),
        shown: Collection[str] = (),
    ) -> None:
        self._tokenizer, self._new_stream = tokenizer, require("tokenizers.decoders").DecodeStream
        self._restart(tokenizer.letter * runs_on)
        special = tokenizer.special_tokens
        self._spelled = {special[text]: text for text in shown if text in special}
        # A hidden token that a stop names goes through as a surrogate, which no text can hold.
        named = [text for text in special if text not in shown and any(text in s for s in stops)]
        marks = {text: chr(_SURROGATES + i) for i, text in enumerate(named)}
        self._spelled |= {special[text]: mark for text, mark in marks.items()}
        self._unmarked = dict.fromkeys(map(ord, marks.values()))
        marked = list(stops)
        for text, mark in marks.items():
            marked = [stop.replace(text, mark) for stop in marked]
        self._stops = Stops(list({*stops, *marked}))

    @property
    def has_stopped(self) -> bool:
        return self._stops.is_met

    def take(self, token: int) -> str:
        self._pending.append(token)
        if token in self._spelled:
            text = self._unfinished() + self._spelled[token]
        elif not (text := self._stream.step(self._tokenizer.backend, token)):
            return ""
        # One stream for all would raise where a stray byte spoils a byte that it has given.
        self._restart(self._tokenizer.letter)
        return self._stops.take(text).translate(self._unmarked)

    def end(self) -> str:
        """What was held back."""
        text = "" if self.has_stopped else self._stops.take(self._unfinished())
        return (text + self._stops.held).translate(self._unmarked)

    def _restart(self, before: list[int]) -> None:
        self._before, self._pending = before, list[int]()
        self._stream = self._new_stream(before, True)

    def _unfinished(self) -> str:
        """The stream holds back all that ends in half of a character."""
        decode, ids = self._tokenizer.decode, [i for i in self._pending if i not in self._spelled]
        return decode(self._before + ids)[len(decode(self._before)) :].rstrip(BROKEN)


def token_bytes(tokenizer: SubwordTokenizer, token: int) -> bytes:
    """Its UTF-8, which may be part of a character. A special token is spelled out."""
    name, letter = tokenizer.backend.id_to_token(token) or "", tokenizer.letter
    if name in tokenizer.special_tokens:
        return name.encode()
    text = tokenizer.decode([*letter, token])[len(tokenizer.decode(letter)) :]
    if BROKEN not in text or BROKEN in name:
        return text.encode()
    if byte := re.fullmatch("<0x(..)>", name):
        return bytes.fromhex(byte[1])
    return bytes(map(_BYTE_OF.__getitem__, name))
