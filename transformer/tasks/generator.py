"""From a prompt to the text that follows it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast, overload

from transformer.core import (
    FilePath,
    Json,
    as_rows,
    check_calibrate,
    check_choice,
    check_sizes,
    given,
)
from transformer.decoding import CACHE_BYTES, MOST_ROWS
from transformer.pretrained.families import DECODERS, family_of
from transformer.pretrained.folder import Folder
from transformer.pretrained.generation import (
    check_generation,
    decoding_defaults,
    load_writer,
    token_ids,
    with_ends,
    writer_files,
)
from transformer.pretrained.tokenizer import load_tokenizer
from transformer.text.conversation import as_conversation, is_conversation
from transformer.text.inputs import as_unicode
from transformer.text.subwords import SubwordTokenizer
from transformer.training import Job, Plan, WindowBatches

from . import corpus, recipes
from .chat_turns import chat_turns
from .fitted_generator import FittedGenerator, Prompt
from .replies import Reply
from .reply_forms import ReplyForm
from .reply_options import ChatOptions, Options, Settings
from .reply_stream import ReplyStream, whole_replies
from .trainable import Defaults
from .writer import WritingTask

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULTS = {
    "muon": Defaults(1.5e-2, epochs=1, fewest_steps=300),
    "adam": Defaults(3e-3, epochs=2, fewest_steps=300),
    "published": Defaults(1e-4, epochs=1, fewest_steps=20, short_lora_lr=3e-3),
}
WINDOW = 128  # the default max_seq_len
MOST_EPOCHS = 20  # within a time budget
NEW_TOKENS = 200  # the default for generate and stream
LOGITS_AT_ONCE, MOST_LOGITS = 1 << 22, 1 << 27  # in a batch, and in one window

Messages: TypeAlias = str | Sequence[Mapping[str, object]] | Mapping[str, object]


@dataclass(kw_only=True, eq=False, repr=False)
class TextGenerator(WritingTask[FittedGenerator]):
    """Learns to continue a text, with a language model over "characters" or "subwords".

    `max_seq_len` is the tokens in a training window, which for a new model is all that it sees.
    With `from_pretrained`, the sizes and the tokens are the checkpoint's, `fit` fine-tunes, and
    if the checkpoint has a chat template, `chat` holds a conversation.

    `recipe` is the optimiser: "muon", which learns about twice as fast, or "adam", which is the
    default for a published model and for `lora`. `lr` and `epochs` default to what suits it.

    With `calibrate`, int8 or int4 weights are chosen to err least on text that the model writes.
    That takes minutes and the memory of float32, once: `save` keeps the result.

    `cache_bytes` is the most memory in which it keeps the prompts and replies that it has read, so
    that a prompt which begins as one of them is read only from there on.
    """

    _FITTED = FittedGenerator
    _MODEL_OPTIONS = "precision", "calibrate", "pretrained", "revision", "cache_bytes"
    _KIND = "unsupervised"

    tokens: str = "characters"
    vocab_size: int = 2000
    num_layers: int = 3
    d_model: int = 128
    n_heads: int = 4
    d_ff: int | None = None
    dropout: float = 0.0
    batch_size: int | None = None
    recipe: str | None = None
    calibrate: bool = False
    cache_bytes: int = CACHE_BYTES

    def fit(
        self,
        text: str | Iterable[object],
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        lora: int | None = None,
        validation: float | str | Iterable[object] | None = None,
        template_options: Mapping[str, object] | None = None,
        warm_start: bool | None = None,
        checkpoint: FilePath | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "TextGenerator":
        """Train afresh, from the published weights, or with `warm_start` from the present ones.

        `text` is one string, a list of them, or a list of conversations, where only the
        assistant's tokens are scored and `template_options` are `chat`'s. With `lora`, only
        adapters of that rank are trained, and then merged.

        It ends after `epochs` or `minutes`. `validation` is more such data, or the fraction to
        hold out, from the end of one text or at random from a list. The weights that are kept are
        then those with the lowest loss on it. `checkpoint` and `distributed` are `Model.fit`'s.
        """
        with self._job(checkpoint, distributed, verbose, minutes) as job:
            data, held = corpus.split(corpus.as_corpus(text, "text"), validation, job.generator)
            is_new = self.pretrained is None
            if corpus.holds_conversations(data):  # which are read whole, unless it says otherwise
                width = job.choose("cut_at", self.max_seq_len, None)
            else:
                width = job.choose("max_seq_len", self.max_seq_len, WINDOW)
            size = job.choose("batch_size", self.batch_size, 8 if is_new else 4)
            check_sizes(batch_size=size)
            recipe = recipes.chosen_recipe(job, self.recipe, is_new and lora is None)

            def prepare(base: FittedGenerator | None) -> FittedGenerator:
                return base.knowing(data) if base else self._new(data, width or WINDOW, job)

            start = self._start(job, [data], warm_start, lora, prepare)
            layout = width, size, template_options or {}
            batches = start.batches(data, *layout)
            held_out = None if held is None else start.batches(held, *layout)
            usual = DEFAULTS[recipe if is_new else "published"]
            usual = usual._replace(epochs=MOST_EPOCHS) if minutes else usual
            epochs, rate = self._schedule(job, epochs, lora, usual, batches.count)
            plan = Plan(
                batches=batches, held_out=held_out, shuffler=job.generator,
                optimizer=recipes.new_optimizer(recipe, rate, epochs * batches.count, beta2=0.99),
                epochs=epochs, minutes=minutes, keep_best="val_loss" if held_out else None,
            )  # fmt: skip
            self._train(job, start, plan)
        return self

    @overload
    def generate(  # type: ignore[overload-overlap]  # a string is an iterable of strings
        self, prompt: str = "", max_new_tokens: int | None = None, **options: "Unpack[Options]"
    ) -> Reply: ...
    @overload
    def generate(
        self, prompt: Iterable[str], max_new_tokens: int | None = None, **options: "Unpack[Options]"
    ) -> list[Reply]: ...
    def generate(
        self,
        prompt: str | Iterable[str] = "",
        max_new_tokens: int | None = None,
        **options: "Unpack[Options]",
    ) -> Reply | list[Reply]:
        """The new text alone; or for a list of prompts, a list. The options are `stream`'s."""
        if isinstance(prompt, str):
            return whole_replies([self.stream(prompt, max_new_tokens, **options)])[0]
        texts = as_unicode(prompt, name="prompt")
        return whole_replies(self._continuations(texts, max_new_tokens, options))

    def stream(
        self, prompt: str = "", max_new_tokens: int | None = None, **options: "Unpack[Options]"
    ) -> ReplyStream:
        """The new text as it comes, in whole characters, for 200 tokens by default.

        An option that is None has its default, which a published model's generation_config.json
        may set. But `top_k=None` lifts that file's limit.

        Keyword Args:
            temperature (float): divides the logits; 1 by default, and 0 is greedy.
            top_k (int): draw only from this many of the likeliest tokens.
            top_p (float): of those, draw from the fewest that hold this share of their mass.
            min_p (float): leave out each token that has less than this share of the likeliest
                one's probability.
            repetition_penalty (float): above 1, it makes the tokens so far less likely.
            presence_penalty (float): is taken from the logit of each token in the new text.
            frequency_penalty (float): is taken from it each time that the token has come.
            logit_bias (dict): a number to add to the logit of each of these ids.
            stop (str | list[str]): the text ends before the first of these to appear.
            json_schema (dict | type): a schema or a Pydantic class, which the text is to fit.
            logprobs (int): record each token's log-probability, and this many of the likeliest.
            seed (int | Generator): the same seed gives the same text.
            speculate (bool): if it is False, no tokens are guessed ahead. The text is the same.
        """
        return next(self._continuations([_as_string(prompt, "prompt")], max_new_tokens, options))

    @overload
    def chat(
        self,
        messages: Messages,
        max_new_tokens: int | None = None,
        *,
        stream: Literal[True],
        **options: "Unpack[ChatOptions]",
    ) -> ReplyStream: ...
    @overload
    def chat(  # type: ignore[overload-overlap]  # a string is an iterable of strings
        self,
        messages: Messages,
        max_new_tokens: int | None = None,
        *,
        stream: Literal[False] | None = False,
        **options: "Unpack[ChatOptions]",
    ) -> Reply: ...
    @overload
    def chat(  # type: ignore[overload-overlap]
        self,
        messages: Messages,
        max_new_tokens: int | None = None,
        *,
        stream: bool,
        **options: "Unpack[ChatOptions]",
    ) -> Reply | ReplyStream: ...
    @overload
    def chat(
        self,
        messages: Iterable[Messages],
        max_new_tokens: int | None = None,
        *,
        stream: Literal[False] | None = False,
        **options: "Unpack[ChatOptions]",
    ) -> list[Reply]: ...
    def chat(
        self,
        messages: Messages | Iterable[Messages],
        max_new_tokens: int | None = None,
        *,
        stream: bool | None = False,
        **options: "Unpack[ChatOptions]",
    ) -> Reply | ReplyStream | list[Reply]:
        """The assistant's reply to a list of {"role", "content"}, or to one string from the user.

        With `stream` it comes in pieces, and a list of conversations gets a list of replies.
        Without `max_new_tokens`, a reply goes on to its end, or to that of the model's window.
        It takes `stream`'s options too, but is greedy unless they or the checkpoint ask to sample.

        Keyword Args:
            tools (list): functions that the model may call, in OpenAI's form or in Python.
            tool_choice (str | dict): "auto", "none", "required", or the one function to call.
            parallel_tool_calls (bool): if it is False, the reply ends with its first call.
            continue_final_message (bool): write on in the last message, not in a new one.
            template_options (dict): variables for the checkpoint's template.
        """
        check_sizes(**given(max_new_tokens=max_new_tokens))
        fitted, window = self._value, self.model.max_seq_len
        settings = Settings(options, fitted.source, is_chat=True)
        is_one = isinstance(messages, str) or is_conversation(messages)
        is_one |= isinstance(messages, list) and not messages
        if stream and not is_one:
            raise ValueError("stream is for one conversation, and this is a list of them")
        listed = [messages] if is_one else as_rows(messages, name="chat")
        turns = chat_turns(fitted, listed, options)
        streams = (
            self._stream(
                prompt, min(max_new_tokens or window, window - len(prompt.ids)), form, settings
            )
            for prompt, form in turns
        )
        if stream:
            return next(streams)
        replies = whole_replies(streams)
        return replies[0] if is_one else replies

    def loss(
        self,
        text: str | Iterable[object],
        *,
        per: str | None = None,
        template_options: Mapping[str, object] | None = None,
    ) -> float:
        """The surprise at the text, in nats `per` "character", which is the default, or "token".

        It is read in windows side by side, of the model's length, or of as many tokens as have
        512 MB of logits. Its first token is only context.

        For a conversation or a list of them, it is in nats per token of the assistant's: those
        that `fit` would learn. `template_options` are `chat`'s.
        """
        model, data = self.model, corpus.as_corpus(text, "text")
        if corpus.holds_conversations(data):
            check_choice("for conversations, per", per or "token", ("token",))
            batches = self._value.batches(data, self.max_seq_len, 1, template_options or {})
            return float(model._evaluate(batches)["loss"])
        check_choice("per", per or "character", ("character", "token"))
        if template_options:
            raise ValueError("template_options are for conversations, and this is plain text")
        self._value.tokenizer.check_known(text := _as_string(text, "text"), "text")
        ids = corpus.ids_of_text(self._value.tokenizer, text)
        width = min(model.max_seq_len, MOST_LOGITS // model.vocab_size)
        rows = max(min(LOGITS_AT_ONCE // model.vocab_size, 4096) // width, 1)
        mean: float = model._evaluate(WindowBatches(ids, width, rows))["loss"]
        characters = max(len(text) - len(self._value.tokenizer.decode([ids[0]])), 1)
        return mean if per == "token" else mean * (len(ids) - 1) / characters

    def count_tokens(
        self,
        texts: str | Iterable[object],
        *,
        tools: Iterable[object] | None = None,
        continue_final_message: bool = False,
        template_options: Mapping[str, object] | None = None,
    ) -> Any:
        """How many tokens a prompt has for `generate`, or a conversation for `chat`.

        A list of either gives a list. The keywords are `chat`'s, and with any of them a string is
        the user's message. The count may exceed the model's window.
        """
        fitted, is_one = self._value, isinstance(texts, str) or is_conversation(texts)
        rows: list[Any] = [texts] if is_one else as_rows(texts, name="texts")
        is_chat = tools is not None or continue_final_message or template_options is not None
        if is_chat or any(map(is_conversation, rows)):
            layout = template_options or {}, continue_final_message
            talks = (as_conversation(row, tools) for row in rows)
            counts = [len(fitted.template.prompt(fitted.tokenizer, c, *layout)) for c in talks]
        else:
            counts = fitted.tokenizer.count(rows)
        return counts[0] if is_one else counts

    def _prompt(self, text: str) -> Prompt:
        fitted = self._value  # a published model's max_seq_len concerns only its training
        return fitted.prompt(text, cuts=self.max_seq_len is not None and not fitted.source)

    def _continuations(
        self, texts: list[str], limit: int | None, options: Options
    ) -> Iterator[ReplyStream]:
        fitted = self._value
        settings = Settings(options, fitted.source, is_chat=False)
        if limit is None:
            limit = decoding_defaults(fitted.source).get("max_new_tokens", NEW_TOKENS)
        check_sizes(max_new_tokens=limit)
        prompts, form = (
            list(map(self._prompt, texts)),
            ReplyForm(fitted, options.get("json_schema")),
        )
        return (self._stream(prompt, limit, form, settings) for prompt in prompts)

    def _stream(
        self, prompt: Prompt, limit: int, form: ReplyForm, settings: Settings
    ) -> ReplyStream:
        engine = self._engine_of(form.fitted, self.cache_bytes, MOST_ROWS)
        return ReplyStream(engine, prompt, limit, form, settings)

    @property
    def _calibrates(self) -> bool:
        return self.calibrate

    def _check_options(self) -> None:
        super()._check_options()
        check_calibrate(self.calibrate, self.precision)
        if not hasattr(self.cache_bytes, "__index__") or self.cache_bytes < 0:
            raise ValueError(f"cache_bytes must be an integer from 0, not {self.cache_bytes!r}")

    def _new(self, data: corpus.Corpus, width: int, job: Job) -> FittedGenerator:
        if corpus.holds_conversations(data):
            raise ValueError("conversations need a model with a chat template; see from_pretrained")
        check_choice("tokens", self.tokens, ("characters", "subwords"))
        lines = data.splitlines(keepends=True) if isinstance(data, str) else cast(list[str], data)
        text = "".join(lines)
        if self.tokens == "characters":
            tokenizer = SubwordTokenizer.of_characters(text)
        else:
            tokenizer = SubwordTokenizer.learn(lines, self.vocab_size, spaced=False)
        ids = corpus.ids_of_text(tokenizer, text)
        sizes = self.num_layers, self.d_model, self.n_heads, self.d_ff
        architecture = recipes.Architecture(*sizes, self.dropout, job.generator)
        model = architecture.language_model(tokenizer.size, min(width, len(ids) - 1))
        start = tokenizer.encode(["\n"])[0][0] if "\n" in text else ids[0]
        return FittedGenerator(model=model, tokenizer=tokenizer, start_id=start, end_id=None)

    def _read(self, folder: Folder, precision: str) -> FittedGenerator:
        family = family_of(folder, DECODERS)
        check_generation(folder, num_beams=1)
        tokenizer, model = load_tokenizer(folder, family), load_writer(folder, family, precision)
        starts, ends = (
            token_ids(folder.source, role, model.vocab_size, family.usual_end_id)
            for role in ("bos", "eos")
        )
        return FittedGenerator(
            model=model, tokenizer=tokenizer, source=folder.source,
            end_id=ends[0] if ends else None,
            start_id=[*starts, *ends, *tokenizer.encode(["\n"])[0], 0][0],
        )  # fmt: skip

    def _files(self, fitted: FittedGenerator) -> Json:
        source = with_ends(fitted.source, fitted.ends, fitted.model.vocab_size)
        return writer_files(fitted.model, fitted.tokenizer, source)


def _as_string(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise TypeError(
            f"{name} must be one string, not a {type(text).__name__}; read a file first, and join "
            "several texts"
        )
    return as_unicode([text], name=name)[0]
