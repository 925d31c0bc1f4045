"""From a prompt to the text that follows it."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from transformer.core.checks import (
    Seed,
    as_rows,
    check_choice,
    check_precision,
    check_sizes,
    warn,
)
from transformer.models.language import LanguageModel
from transformer.pretrained.families import family_of
from transformer.pretrained.folder import Folder
from transformer.pretrained.generation import check_generation, token_ids, writer_files
from transformer.pretrained.reading import load_model
from transformer.pretrained.tokenizer import chat_template, load_tokenizer
from transformer.text.chat import ChatTemplate, as_conversation, is_conversation
from transformer.text.inputs import as_unicode
from transformer.text.pieces import Pieces
from transformer.training.data import Batches, WindowBatches
from transformer.training.job import Job
from transformer.training.loop import Plan
from transformer.training.monitoring import check_minutes

from . import corpus, recipes
from .last_turn import LastTurn
from .published import Published, with_checkpoint_defaults
from .replies import Options, Replies

# A short text reaches the fewest steps by more epochs.
DEFAULTS: dict[str, dict[str, Any]] = {
    "muon": {"max_seq_len": 128, "batch_size": 8, "lr": 1.5e-2, "epochs": 1, "fewest_steps": 300},
    "adam": {"max_seq_len": 64, "batch_size": 16, "lr": 3e-3, "epochs": 2, "fewest_steps": 300},
    "published": {"max_seq_len": 128, "batch_size": 4, "lr": 1e-4, "epochs": 1, "fewest_steps": 20},
}
MOST_EPOCHS = 20  # within a time budget
LONGEST_CONVERSATION = 1024  # the default max_seq_len for those
PROMPTS_AT_ONCE = 32
LOGITS_AT_ONCE, MOST_LOGITS = 1 << 22, 1 << 27  # in a batch, and in one window


class TextGenerator(Published):
    """Learns to continue a text, with a language model over "characters" or "subwords".

    `max_seq_len` is the tokens in a training window, which for a new model is all that it sees.
    With `from_pretrained`, the sizes and the tokens are the checkpoint's, `fit` fine-tunes, and
    if the checkpoint has a chat template, `chat` holds a conversation.

    `recipe` is "muon", which learns about twice as fast, or "adam". It is "muon" for a new model
    unless `lr` is given. The other options that are left as None take the recipe's values.
    """

    _pieces: Pieces
    _marks: tuple[int, int | None]  # what an empty prompt stands for, and the end token
    _last_turn: LastTurn | None = None
    _DECODING = "max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "stop"

    def __init__(
        self,
        *,
        tokens: str = "characters",
        vocab_size: int = 2000,
        num_layers: int = 3,
        d_model: int = 128,
        n_heads: int = 4,
        d_ff: int | None = None,
        dropout: float = 0.0,
        max_seq_len: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        recipe: str | None = None,
        pretrained: str | None = None,
        revision: str | None = None,
        precision: str = "float32",
        seed: Seed = None,
        verbose: bool = True,
    ) -> None:
        self.tokens, self.vocab_size, self.max_seq_len = tokens, vocab_size, max_seq_len
        self.num_layers, self.d_model, self.n_heads, self.d_ff = num_layers, d_model, n_heads, d_ff
        self.dropout, self.epochs, self.batch_size, self.lr = dropout, epochs, batch_size, lr
        self.pretrained, self.revision, self.precision = pretrained, revision, precision
        self.recipe, self.seed, self.verbose = recipe, seed, verbose

    def fit(
        self,
        text: Any,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        lora: int | None = None,
        validation: Any = None,
        template_options: Mapping[str, Any] | None = None,
        warm_start: bool | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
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
        with self._job(checkpoint, distributed, verbose) as job:
            check_minutes(minutes)
            check_precision(self.precision)
            sides = corpus.split(corpus.as_corpus(text, "text"), validation, job.generator)
            self._fit(job, sides, minutes, epochs, lora, template_options or {}, warm_start)
        return self

    def _fit(
        self,
        job: Job,
        sides: Any,
        minutes: float | None,
        epochs: int | None,
        lora: int | None,
        template_options: Mapping[str, Any],
        warm_start: bool | None,
    ) -> None:
        recipe = recipes.recipe_of(self, job, warm_start, lora)
        defaults = DEFAULTS[recipe if self.pretrained is None else "published"]
        if corpus.holds_conversations(sides[0]):
            defaults = defaults | {"max_seq_len": LONGEST_CONVERSATION}
        width, size = self._setting("max_seq_len", defaults), self._setting("batch_size", defaults)
        check_sizes(max_seq_len=width, batch_size=size)
        twin = self._to_train(warm_start, job, self.dropout, lora)
        twin = twin or self._new(sides[0], width, recipe, job)
        width = min(width, twin.model.max_seq_len)
        batches, held_out = (
            None if side is None else twin._batches(side, width, size, recipe, template_options)
            for side in sides
        )
        assert batches is not None
        usual = MOST_EPOCHS if minutes else defaults["epochs"]
        epochs = self._epochs(epochs, usual, defaults["fewest_steps"], batches.count)
        rate = self._rate(defaults["lr"], lora)
        plan = Plan(
            batches=batches, held_out=held_out, shuffler=job.generator,
            optimizer=recipes.new_optimizer(recipe, rate, epochs * batches.count, beta2=0.99),
            epochs=epochs, minutes=minutes, keep_best="val_loss" if held_out else None,
        )  # fmt: skip
        learned = {"_model": twin.model, "_pieces": twin._pieces, "_marks": twin._marks}
        self._tune(plan, job, twin, lora, **learned)

    @with_checkpoint_defaults
    def generate(self, prompt: Any = "", max_new_tokens: int = 200, **options: Any) -> Any:
        """The new text alone; or for a list of prompts, a list. The options are `stream`'s."""
        if isinstance(prompt, str):
            return "".join(self.stream(prompt, max_new_tokens, **options))
        check_sizes(max_new_tokens=max_new_tokens)
        prompts = list(map(self._prompt_ids, as_unicode(prompt, name="prompt")))
        return self._write(prompts, [max_new_tokens] * len(prompts), Options(**options), True)

    @with_checkpoint_defaults
    def stream(
        self,
        prompt: str = "",
        max_new_tokens: int = 200,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        stop: str | Iterable[str] | None = None,
        json_schema: Mapping[str, Any] | None = None,
        seed: Seed = None,
    ) -> Iterator[str]:
        """The new text as it comes, in whole characters. It ends before any string in `stop`.

        A temperature of 0 is greedy. Only the `top_k` likeliest tokens are drawn from, and of
        those, the fewest that hold `top_p` of their mass. A `repetition_penalty` above 1 makes the
        tokens so far less likely. With a `json_schema`, the text is JSON that fits it.

        A published model's generation_config.json may set other defaults.
        """
        check_sizes(max_new_tokens=max_new_tokens)
        options = Options(
            temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, stop=stop,
            repetition_penalty=repetition_penalty, json_schema=json_schema,
        )  # fmt: skip
        prompts = [self._prompt_ids(_as_string(prompt, "prompt"))]
        replies = self._replies(prompts, [max_new_tokens], options)
        return replies.streams(self.model._start(1), prompts, runs_on=True)[0]

    @with_checkpoint_defaults
    def chat(
        self,
        messages: Any,
        max_new_tokens: int = 512,
        *,
        stream: bool = False,
        template_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Any:
        """The assistant's reply to a list of {"role", "content"}, or to one string from the user.

        With `stream` it comes in pieces, and a list of conversations gets a list of replies.
        `template_options` go to the checkpoint's template. The other options are `stream`'s, but
        it is greedy unless they or the checkpoint ask for sampling.
        """
        check_sizes(max_new_tokens=max_new_tokens)
        draws = options.get("top_k") is not None or options.get("top_p", 1) != 1
        chosen = Options(temperature=options.pop("temperature", float(draws)), **options)
        is_one = isinstance(messages, str | Mapping) or is_conversation(messages)
        is_one |= isinstance(messages, list) and not messages
        if stream and not is_one:
            raise ValueError("stream is for one conversation, and this is a list of them")
        template, window = self._template(), self.model.max_seq_len
        conversations = map(
            as_conversation, [messages] if is_one else as_rows(messages, name="chat")
        )
        prompts = [template.prompt(self._pieces, c, template_options or {}) for c in conversations]
        for ids in prompts:
            if not 0 < len(ids) < window:
                raise ValueError(
                    f"the conversation has {len(ids)} tokens, and the model's window of {window} "
                    "must hold the reply too; leave out its older turns"
                )
        limits = [min(max_new_tokens, window - len(ids)) for ids in prompts]
        if not is_one:
            return self._write(prompts, limits, chosen, False, max_new_tokens)
        reply = self._next_turn(self._replies(prompts, limits, chosen), prompts[0], max_new_tokens)
        return reply if stream else "".join(reply)

    def loss(self, text: str, *, per: str = "character") -> float:
        """The surprise at the text, in nats `per` "character" or "token".

        It is read in windows side by side, of the model's length, or of as many tokens as have
        512 MB of logits. Its first token is only context.
        """
        check_choice("per", per, ("character", "token"))
        model = self.model
        ids = corpus.ids_of_text(self._pieces, _as_string(text, "text"))
        width = min(model.max_seq_len, MOST_LOGITS // model.vocab_size)
        rows = max(min(LOGITS_AT_ONCE // model.vocab_size, 4096) // width, 1)
        mean: float = model._evaluate(WindowBatches(ids, width, rows))["loss"]
        characters = max(len(text) - len(self._pieces.decode([ids[0]])), 1)
        return mean if per == "token" else mean * (len(ids) - 1) / characters

    def __getstate__(self) -> dict[str, Any]:
        """A conversation is neither copied nor pickled."""
        return vars(self) | {"_last_turn": None}

    def _prompt_ids(self, prompt: str) -> list[int]:
        pieces, limit = self._pieces, self.model.max_seq_len
        ids = [*pieces.encode_long(prompt, opened=True), *pieces.marks[1]] or [self._marks[0]]
        if prompt.endswith(" ") and pieces.joins_spaces and pieces.decode(ids[-1:]) == " ":
            warn(
                "the prompt ends in a space, which this model reads as the start of the next "
                "word's token, so it may go on oddly; leave the space out"
            )
        if len(ids) > limit:
            warn(f"the prompt was cut to its last {limit} tokens")
        return ids[-limit:]

    def _replies(self, prompts: list[list[int]], limits: list[int], options: Options) -> Replies:
        choices = self.model.vocab_size if self._source else self._pieces.writable
        return Replies(self._pieces, choices, self._ends(), prompts, limits, options)

    def _write(
        self,
        prompts: list[list[int]],
        limits: list[int],
        options: Options,
        runs_on: bool,
        wanted: int = 0,
    ) -> list[str]:
        texts: list[str] = []
        for first in range(0, len(prompts), PROMPTS_AT_ONCE):
            some = slice(first, first + PROMPTS_AT_ONCE)
            replies = self._replies(prompts[some], limits[some], options)
            state = self.model._start(len(prompts[some]))
            texts += map("".join, replies.streams(state, prompts[some], runs_on))
            replies.warn_if_out_of_room(wanted)
        return texts

    def _next_turn(self, replies: Replies, prompt: list[int], wanted: int) -> Iterator[str]:
        """The last turn is taken away while it is in use, so another thread starts its own."""
        turn, model = vars(self).pop("_last_turn", None), self.model
        if turn is None or not turn.is_of(model):
            turn = LastTurn(model)
        yield from replies.streams(turn.state, [turn.unread(prompt)], runs_on=False)[0]
        self._last_turn = turn
        replies.warn_if_out_of_room(wanted)

    def _ends(self) -> tuple[int, ...]:
        listed = token_ids(self._source, "eos", self.model.vocab_size, None) if self._source else []
        return tuple(listed or [i for i in self._marks[1:] if i is not None])

    def _template(self) -> ChatTemplate:
        if (template := chat_template(self._source)) is None:
            raise ValueError(
                "this model has no chat template, so it only continues plain text, by generate; "
                'a model for chat often has "Instruct" in its name'
            )
        return template

    def _batches(
        self, data: Any, width: int, size: int, recipe: str, options: Mapping[str, Any]
    ) -> Batches:
        if corpus.holds_conversations(data):
            examples = partial(
                self._template().examples, self._pieces, ends=self._ends(), options=options
            )
            return corpus.conversation_batches(examples, data, width, size)
        if options:
            raise ValueError("template_options are for conversations, and this is plain text")
        if isinstance(data, str):
            ids = corpus.ids_of_text(self._pieces, data)
            return WindowBatches(ids, width, size, spread=recipe == "muon")
        return corpus.text_batches(self._pieces, data, self._marks[1], width, size)

    def _new(self, data: Any, width: int, recipe: str, job: Job) -> "TextGenerator":
        """A copy with new pieces and a new model for the data."""
        if corpus.holds_conversations(data):
            raise ValueError("conversations need a model with a chat template; see from_pretrained")
        check_choice("tokens", self.tokens, ("characters", "subwords"))
        text = data if isinstance(data, str) else "".join(data)
        if self.tokens == "characters":
            pieces = Pieces.of_characters(text)
        else:
            lines = text.splitlines(keepends=True) if isinstance(data, str) else data
            pieces = Pieces.learn(lines, self.vocab_size, spaced=False)
        ids, twin = corpus.ids_of_text(pieces, text), copy.copy(self)
        blocks: dict[str, Any] = {"activation": "gelu", "positions": "sinusoidal"}
        if recipe == "muon":
            blocks = recipes.muon_blocks(self.d_model, self.n_heads)
        twin._model = LanguageModel(
            self.num_layers, self.d_model, self.n_heads, pieces.size, min(width, len(ids) - 1),
            d_ff=self.d_ff, dropout=self.dropout, norm_first=True, seed=job.generator, **blocks,
        )  # fmt: skip
        if recipe == "muon":
            recipes.start_as_identity(twin._model)
        twin._marks = pieces.encode(["\n"])[0][0] if "\n" in text else ids[0], None
        twin._pieces, twin._source, twin._in_use = pieces, {}, self._live()
        return twin

    def _read(self, folder: Folder) -> Folder:
        family = family_of(folder, LanguageModel)
        check_generation(folder, num_beams=1)
        self._pieces = load_tokenizer(folder, family)
        self._model = model = load_model(folder, family, self.precision)
        usual = 50256 if folder.config["model_type"] == "gpt2" else None
        starts, ends = (
            token_ids(folder.source, r, model.vocab_size, usual) for r in ("bos", "eos")
        )
        start = [*starts, *ends, *self._pieces.encode(["\n"])[0], 0][0]
        self._marks = start, ends[0] if ends else None
        return folder

    def _files(self, model: Any, source: dict[str, Any]) -> dict[str, Any]:
        return writer_files(model, self._pieces, source)

    def _state(self) -> dict[str, Any]:
        own = {"tokenizer": self._pieces.to_json(), "start_and_end": self._marks}
        return super()._state() | own

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._pieces = Pieces.from_json(state["tokenizer"])
        self._marks = state["start_and_end"][0], state["start_and_end"][1]


def _as_string(text: Any, name: str) -> str:
    if not isinstance(text, str):
        raise TypeError(
            f"{name} must be one string, not a {type(text).__name__}; read a file first, and join "
            "several texts"
        )
    return as_unicode([text], name=name)[0]
