"""Replies whose tokens are guessed ahead, against the same replies written one at a time."""

import inspect
import textwrap
import time
from collections.abc import Iterator
from functools import partial

from published import LARGER_SMOLLM, SMOLLM
from timing import Row, ready

from transformer import TextGenerator

NEW_TOKENS = 128
PARAGRAPH = (
    "The village libary opens at nine on weekdays and at ten on Saturdays. Members can borow up to "
    "six books at a time, and each loan lasts three weeks. If a book is returned late, a small "
    "fine is charged for every day. Children under twelve must be acompanied by an adult, and the "
    "reading room on the first floor is kept quiet for people who want to study."
)
FIELDS = "first_name last_name job_title company_name city country phone_number favourite_colour"
RECORD = {
    "type": "object",
    "properties": {name: {"type": "string", "maxLength": 20} for name in FIELDS.split()},
    "required": FIELDS.split(),
}
CODE = inspect.getsource(textwrap.indent)
WORKS = [
    ("correcting a paragraph", f"Correct the spelling in this text:\n\n{PARAGRAPH}", None, 1.8),
    (
        "editing code",
        f"Rename `prefix` to `margin` in this code:\n\n```python\n{CODE}```",
        None,
        1.8,
    ),
    ("quoting a passage", f"Repeat this passage word for word:\n\n{PARAGRAPH}", None, 1.8),
    (
        "a record of eight fields",
        "As JSON: Ana Ruiz is a nurse at Mercy in Lima, Peru. She likes red. Phone: 5550.",
        RECORD,
        1.4,
    ),
    ("an explanation", "Why is the sky blue?", None, 0.97),
    ("a story", "Tell me a story about a lighthouse keeper.", None, 0.97),
]


def _seconds(llm: TextGenerator, message: str, **options: object) -> float:
    """Of a reply whose prompt is in the cache, so that only the writing counts."""
    start = time.perf_counter()
    llm.chat(message, NEW_TOKENS, **options)
    return time.perf_counter() - start


def guessing() -> Iterator[Row]:
    for name in SMOLLM, LARGER_SMOLLM:
        llm = TextGenerator.from_pretrained(name, precision="int8")
        for title, message, schema, target in WORKS:
            ask = partial(llm.chat, message, NEW_TOKENS, json_schema=schema)
            reply = ask()
            assert reply == ask(speculate=False)
            ours = partial(_seconds, llm, message, json_schema=schema)
            size, count = name.split("-")[1], reply.usage.completion_tokens
            peers = {"`speculate=False`": ready(partial(ours, speculate=False))}
            yield Row(f"SmolLM2-{size}, {title}, {count} tokens", ours, peers, target)
