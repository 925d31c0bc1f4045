"""A batch of id lists as one list of tokens and their lengths, with no padding."""

import operator
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from fwmatrix import Matrix
from transformer.core import IdRows
from transformer.layers import check_length, counted, highest_position
from transformer.text.encoder_tokenizer import TypedIds
from transformer.training import Column, plain_rows

Row: TypeAlias = Sequence[int]

CALIBRATION_TOKENS = 128


class TokenBatch(NamedTuple):
    ids: list[int]
    lengths: list[int]
    positions: list[int] | None = None  # None: from 0 in each sequence
    types: list[int] | None = None  # None: all of the first type

    def holds(self, other: "TokenBatch") -> bool:
        """Whether `other` is this batch; positions that it leaves out are taken to be these."""
        if (self.ids, self.lengths, self.types) != (other.ids, other.lengths, other.types):
            return False
        return other.positions in (None, self.positions or counted(self.lengths))

    def within(self, max_seq_len: int) -> "TokenBatch":
        """Itself, if no sequence is longer than that and no position beyond it."""
        check_length(max(self.lengths or [0]), max_seq_len)
        if self.positions:
            highest_position(self.positions, max_seq_len)
        return self


def flatten(
    batch: IdRows, positions: IdRows | None = None, pad_id: int | None = None
) -> TokenBatch:
    rows = id_lists(batch, "the batch")
    places = None if positions is None else id_lists(positions, "pos_indices")
    if places is not None and list(map(len, places)) != list(map(len, rows)):
        raise ValueError(
            f"pos_indices has rows of lengths {list(map(len, places))!r:.80}, but the batch has "
            f"{list(map(len, rows))!r:.80}"
        )
    types: list[Row] | None = None
    if TypedIds in map(type, rows):
        types = [getattr(row, "types", [0] * len(row)) for row in rows]
    if pad_id is not None:
        spans = [unpadded(row, pad_id) for row in rows]
        rows = list(map(operator.getitem, rows, spans))
        places, types = (
            each and list(map(operator.getitem, each, spans)) for each in (places, types)
        )
    return TokenBatch(
        list(chain.from_iterable(rows)),
        list(map(len, rows)),
        None if places is None else list(chain.from_iterable(places)),
        None if types is None else list(chain.from_iterable(types)),
    )


def random_ids(count: int, vocab_size: int) -> list[int]:
    """The same ones each time."""
    draws = Matrix.uniform(count, seed=0, dtype="float64")
    return [int(draw * vocab_size) for draw in draws.tolist()]


def calibration_batch(
    text: list[list[int]] | None, vocab_size: int, max_seq_len: int
) -> TokenBatch:
    """Random tokens show which features are large, nearly as well as text does."""
    return flatten(text or [random_ids(min(CALIBRATION_TOKENS, max_seq_len), vocab_size)])


def id_lists(batch: IdRows, name: str) -> list[Row]:
    if type(batch) is list and set(map(type, batch)) == {list}:  # the usual case, at once
        return batch
    rows = plain_rows(batch, name)
    for row in rows:
        if isinstance(row, (list, tuple, range)):
            continue
        if isinstance(row, str):
            raise TypeError(f"{name} must hold lists of ids, not text; a Tokenizer makes them")
        raise TypeError(
            f"{name} must be a list of lists, but a row is {row!r:.40}; for one sequence, "
            "pass [ids]"
        )
    return rows


def unpadded(row: Row, pad_id: int | None) -> slice:
    start, stop = 0, len(row)
    while stop and row[stop - 1] == pad_id:
        stop -= 1
    while start < stop and row[start] == pad_id:
        start += 1
    return slice(start, stop)


def check_ids(what: str, values: Sequence[int], limit: int) -> None:
    if set(map(type, values)) == {int} and min(values) >= 0 and max(values) < limit:
        return
    for value in values:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"each {what} must be an integer, not {value!r:.60}")
        if not 0 <= value < limit:
            raise ValueError(
                f"{what} {value} is out of range: it must be at least 0 and below {limit}"
            )


class PadId:
    """A model's `pad_id`. False says that there is none, where None leaves that unsaid."""

    def __get__(self, model: object, owner: type) -> int | None:
        pad_id = vars(owner if model is None else model).get("pad_id")
        return None if pad_id is False else pad_id

    def __set__(self, model: object, pad_id: int | None) -> None:
        if pad_id is not None and not hasattr(pad_id, "__index__"):
            raise TypeError(f"pad_id must be an integer, False or None, not {pad_id!r}")
        vars(model)["pad_id"] = pad_id


def check_padding(model: object, rows: Column) -> None:
    """Refuses what `pad_sequences` makes, unless the model says what the zeros are: rows of one
    length, with zeros only at their ends, which cannot be a start token or an end token."""
    is_ids = all(isinstance(r, list | tuple) and r and hasattr(r[0], "__index__") for r in rows)
    if vars(model).get("pad_id") is not None or not is_ids or len(set(map(len, rows))) != 1:
        return
    spans = [unpadded(row, 0) for row in rows]
    if any(0 in row[span] for row, span in zip(rows, spans, strict=True)):
        return
    full = [span for span in spans if span.stop]
    before, after = {span.start for span in full}, {len(rows[0]) - span.stop for span in full}
    if (len(before) > 1) != (len(after) > 1) or max(before | after, default=0) > 2:
        raise ValueError(
            "the rows look padded with zeros, which would count as tokens; build the model with "
            "pad_id=0, or if 0 is a token, with pad_id=False"
        )
