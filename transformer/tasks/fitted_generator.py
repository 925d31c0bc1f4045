"""What a TextGenerator has learned or loaded, and how that turns texts into ids."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

from fwmatrix import asmatrix
from transformer.core import Parameter
from transformer.models.language import LanguageModel
from transformer.pretrained.generation import token_ids
from transformer.pretrained.tokenizer import chat_template
from transformer.text.chat import ChatTemplate
from transformer.text.inputs import checked_size
from transformer.text.subwords import SubwordTokenizer
from transformer.training import Batches, WindowBatches

from . import corpus
from .fitted import Fitted


class Prompt(NamedTuple):
    ids: list[int]
    has_space: bool = False  # after those, which must then begin the first new token
    runs_on: bool = True  # whether the reply continues its text, rather than begin a message
    is_thinking: bool = False  # whether it has opened the reasoning
    may_think: bool = False  # whether it leaves that to the model


@dataclass(frozen=True, kw_only=True)
class FittedGenerator(Fitted[LanguageModel, SubwordTokenizer]):
    start_id: int  # what an empty prompt stands for
    end_id: int | None  # what follows each text of a list

    @property
    def ends(self) -> tuple[int, ...]:
        """Each token that ends a text. A base model's settings lack the one that ends a turn."""
        listed = token_ids(self.source, "eos", self.model.vocab_size, None) if self.source else []
        ends = listed or ([] if self.end_id is None else [self.end_id])
        template = chat_template(self.source) if ends else None
        closing = template.end_of_turn(self.tokenizer) if template else None
        if closing is not None and closing not in ends and closing < self.model.vocab_size:
            ends.append(closing)
        return tuple(ends)

    @property
    def choices(self) -> int:
        """How many of the first ids can be written."""
        return self.model.vocab_size if self.source else self.tokenizer.writable

    @property
    def template(self) -> ChatTemplate:
        if (template := chat_template(self.source)) is None:
            raise ValueError(
                "this model has no chat template, so it only continues plain text, by generate; "
                'a model for chat often has "Instruct" in its name'
            )
        return template

    def knowing(self, data: corpus.Corpus) -> "FittedGenerator":
        """A model of characters gains those that it lacks. It is changed, so it must be a copy."""
        old, model = self.tokenizer, self.model
        if self.source or old.writable == old.size or corpus.holds_conversations(data):
            return self
        known = old.backend.get_vocab()
        characters = [token for token, i in known.items() if i < old.writable]
        tokenizer = SubwordTokenizer.of_characters("".join(cast(Iterable[str], data)), characters)
        if tokenizer.size == old.size:
            return self
        # A new character starts as the first of the bytes that spelled it.
        names = [tokenizer.backend.id_to_token(i) or "" for i in range(tokenizer.size)]
        ids = [known[n] if n in known else known[f"<0x{n.encode()[0]:02X}>"] for n in names]
        for part, axis in ((model.embedding, 0), (model.projection, -1)):
            for name, parameter in part.parameters().items():
                setattr(part, name, Parameter(asmatrix(parameter.stored).take(ids, axis=axis)))
        model.vocab_size = tokenizer.size
        return replace(
            self,
            tokenizer=tokenizer,
            start_id=names.index(old.backend.id_to_token(self.start_id) or ""),
        )

    def defers_space(self, text: str) -> bool:
        """A word's token has its own space, so a prompt's last one would rule out every word."""
        tokenizer = self.tokenizer
        return text.endswith(" ") and tokenizer.joins_spaces and bool(tokenizer.word_starts)

    def prompt(self, text: str, cuts: bool) -> Prompt:
        """One that is longer than the window is refused, unless it `cuts` that to its end."""
        tokenizer, limit = self.tokenizer, self.model.max_seq_len
        tokenizer.check_known(text if cuts else checked_size(text, "prompt"), "prompt")
        if has_space := self.defers_space(text) and not tokenizer.suffix_ids:
            text = text[:-1]
        ids = [*tokenizer.encode_long(text, prefixed=True), *tokenizer.suffix_ids]
        if len(ids) > limit and not cuts:
            advice = "" if self.source else f", or set max_seq_len={limit}, which cuts it to that"
            raise ValueError(
                f"a prompt has {len(ids)} tokens, and the model's window holds {limit}; give only "
                f"its end{advice}"
            )
        return Prompt(ids[-limit:] or [self.start_id], has_space)

    def batches(
        self, data: corpus.Corpus, limit: int | None, size: int, options: Mapping[str, object]
    ) -> Batches:
        """Texts are read in windows of that `limit`, and conversations are cut to it."""
        width = min(limit or self.model.max_seq_len, self.model.max_seq_len)
        if corpus.holds_conversations(data):
            examples = partial(
                self.template.examples, self.tokenizer, ends=self.ends, options=options, width=width
            )
            return corpus.conversation_batches(examples, data, width, size, limit is not None)
        if options:
            raise ValueError("template_options are for conversations, and this is plain text")
        self.tokenizer.check_known(cast("str | list[str]", data), "text")
        if isinstance(data, str):
            return WindowBatches(corpus.ids_of_text(self.tokenizer, data), width, size)
        return corpus.text_batches(self.tokenizer, cast(list[str], data), self.end_id, width, size)
