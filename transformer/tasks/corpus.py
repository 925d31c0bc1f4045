"""What a TextGenerator is trained on: one text, a list of texts, or a list of conversations."""

import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeGuard, TypeVar

from transformer.core import Seed, as_rows
from transformer.text.chat import Example
from transformer.text.conversation import Conversation, as_conversation, is_conversation
from transformer.text.inputs import as_unicode
from transformer.text.subwords import SubwordTokenizer
from transformer.training import UNSCORED, RowBatches, Rows, hold_out

Examples = Callable[[Conversation], list[Example]]
Result = TypeVar("Result")
Corpus: TypeAlias = str | list[str] | list[Conversation]


def as_corpus(data: Any, name: str) -> Corpus:
    if isinstance(data, str):
        return as_unicode([data], name=name)[0]
    if isinstance(data, bytes) or not hasattr(data, "__iter__") or hasattr(data, "read"):
        raise TypeError(
            f"{name} must be one string, a list of them or a list of conversations, not a "
            f"{type(data).__name__}; read a file first"
        )
    if not (rows := [data] if is_conversation(data) else as_rows(data, name=name)):
        raise ValueError(f"{name} is an empty list")
    if is_conversation(rows[0]):
        return list(_for_each(as_conversation, rows))
    return as_unicode(rows, name=name)


def holds_conversations(corpus: Corpus) -> TypeGuard[list[Conversation]]:
    return isinstance(corpus, list) and not isinstance(corpus[0], str)


def split(corpus: Corpus, validation: object, seed: Seed) -> tuple[Corpus, Corpus | None]:
    """A fraction is taken from the end of one text, and at random from a list."""
    if not isinstance(validation, numbers.Real):
        return corpus, None if validation is None else as_corpus(validation, "validation")
    if not isinstance(corpus, str):
        (kept,), (held,) = hold_out([corpus], validation, seed)
        return kept, held
    if not 0 < float(validation) < 1:
        raise ValueError(f"the fraction to hold out must be between 0 and 1, not {validation}")
    cut = round(len(corpus) * (1 - float(validation)))
    return corpus[:cut], corpus[cut:]


def ids_of_text(tokenizer: SubwordTokenizer, text: str) -> Sequence[int]:
    ids = tokenizer.encode_long(text, prefixed=True)
    if len(ids) < 2:
        raise ValueError(f"the text {text!r} is too short: it needs at least two tokens")
    return ids


def text_batches(
    tokenizer: SubwordTokenizer, texts: list[str], end: int | None, width: int, size: int
) -> RowBatches:
    """Each text is followed by the end token, and a long one makes several rows."""
    opening, closing = tokenizer.prefix_ids, [] if end is None else [end]
    whole = (opening + ids + closing for ids in tokenizer.encode(texts) if ids)
    rows = [ids[i : i + width + 1] for ids in whole for i in range(0, len(ids) - 1, width)]
    if not rows:
        raise ValueError("the texts are too short: one at least needs two tokens")
    return RowBatches([row[:-1] for row in rows], [row[1:] for row in rows], size)


def conversation_batches(
    examples: Examples, conversations: list[Conversation], width: int, size: int, cuts: bool
) -> RowBatches:
    """Only the assistant's tokens are scored. One of over `width` is refused, unless it `cuts`."""
    rows: Rows = [], []
    for number, found in enumerate(_for_each(examples, conversations)):
        if not found:
            raise ValueError(
                f"conversation {number} (counting from 0) has no reply by the assistant to learn"
            )
        if not cuts and (longest := max(len(ids) for ids, _ in found)) > width + 1:
            raise ValueError(
                f"conversation {number} (counting from 0) has {longest} tokens or more, and the "
                f"model's window holds {width}; shorten it, or give max_seq_len= to cut"
            )
        for ids, replies in found:
            scored = {place for reply in replies for place in reply if 0 < place <= width}
            if scored:
                places = range(1, max(scored) + 1)
                rows[0].append(ids[: max(scored)])
                rows[1].append([ids[i] if i in scored else UNSCORED for i in places])
    if not rows[0]:
        raise ValueError(f"no reply begins within max_seq_len, which is {width} tokens")
    return RowBatches(*rows, size)


def _for_each(work: Callable[[Any], Result], conversations: list[Any]) -> Iterator[Result]:
    """An error says which one it concerns."""
    for number, conversation in enumerate(conversations):
        try:
            yield work(conversation)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"conversation {number} (counting from 0): {error}") from None
