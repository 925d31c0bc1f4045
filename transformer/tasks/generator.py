"""From a prompt to the text that follows it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from transformer.core import FilePath, Json, Seed, as_rows, check_choice, check_sizes, given
from transformer.decoding import CACHE_BYTES, Engine
from transformer.pretrained.families import DECODERS, family_of
from transformer.pretrained.folder import Folder
from transformer.pretrained.generation import check_generation, load_writer, token_ids, writer_files
from transformer.pretrained.tokenizer import load_tokenizer
from transformer.text.conversation import as_conversation, is_conversation
from transformer.text.inputs import as_unicode
from transformer.text.subwords import SubwordTokenizer
from transformer.training import Job, Plan, WindowBatches, check_minutes

from . import corpus, recipes
from .decoding_defaults import with_checkpoint_defaults
from .fitted_generator import FittedGenerator
from .replies import Options, Prompt, reply
from .trainable import Defaults, TrainableTask

DEFAULTS = {
    "muon": Defaults(1.5e-2, epochs=1, fewest_steps=300),
    "adam": Defaults(3e-3, epochs=2, fewest_steps=300),
    "published": Defaults(1e-4, epochs=1, fewest_steps=20),
}
WINDOW = 128  # the default max_seq_len
MOST_EPOCHS = 20  # within a time budget
LOGITS_AT_ONCE, MOST_LOGITS = 1 << 22, 1 << 27  # in a batch, and in one window


@dataclass(kw_only=True, eq=False, repr=False)
class TextGenerator(TrainableTask[FittedGenerator]):
    """Learns to continue a text, with a language model over "characters" or "subwords".

    `max_seq_len` is the tokens in a training window, which for a new model is all that it sees.
    With `from_pretrained`, the sizes and the tokens are the checkpoint's, `fit` fine-tunes, and
    if the checkpoint has a chat template, `chat` holds a conversation.

    `recipe` is the optimiser: "muon", which learns about twice as fast, or "adam", which is the
    default for a published model and for `lora`. `lr` and `epochs` default to what suits it.
    """

    _engine: Engine | None = field(default=None, init=False)
    _FITTED, _MODEL_OPTIONS = FittedGenerator, ("precision", "pretrained", "revision")
    _KIND = "unsupervised"
    _CACHES = ("_engine",)
    _DECODING = "max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "stop"

    tokens: str = "characters"
    vocab_size: int = 2000
    num_layers: int = 3
    d_model: int = 128
    n_heads: int = 4
    d_ff: int | None = None
    dropout: float = 0.0
    batch_size: int | None = None
    recipe: str | None = None

    def fit(
        self,
        text: corpus.Corpus,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        lora: int | None = None,
        validation: float | corpus.Corpus | None = None,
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
        with self._job(checkpoint, distributed, verbose) as job:
            check_minutes(minutes)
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

    @with_checkpoint_defaults
    def generate(
        self, prompt: str | Iterable[str] = "", max_new_tokens: int = 200, **options: Any
    ) -> Any:
        """The new text alone; or for a list of prompts, a list. The options are `stream`'s."""
        if isinstance(prompt, str):
            return "".join(self.stream(prompt, max_new_tokens, **options))
        check_sizes(max_new_tokens=max_new_tokens)
        prompts = list(map(self._prompt, as_unicode(prompt, name="prompt")))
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
        json_schema: Mapping[str, object] | None = None,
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
        prompts = [self._prompt(_as_string(prompt, "prompt"))]
        return self._reply(prompts[0], max_new_tokens, options, True)

    @with_checkpoint_defaults
    def chat(
        self,
        messages: Any,
        max_new_tokens: int | None = None,
        *,
        stream: bool = False,
        template_options: Mapping[str, object] | None = None,
        **options: Any,
    ) -> Any:
        """The assistant's reply to a list of {"role", "content"}, or to one string from the user.

        With `stream` it comes in pieces, and a list of conversations gets a list of replies.
        `template_options` go to the checkpoint's template. The other options are `stream`'s, but
        it is greedy unless they or the checkpoint ask for sampling. Without `max_new_tokens`, a
        reply goes on to its end, or to that of the model's window.
        """
        check_sizes(**given(max_new_tokens=max_new_tokens))
        draws = options.get("top_k") is not None or options.get("top_p", 1) != 1
        chosen = Options(temperature=options.pop("temperature", float(draws)), **options)
        is_one = isinstance(messages, str | Mapping) or is_conversation(messages)
        is_one |= isinstance(messages, list) and not messages
        if stream and not is_one:
            raise ValueError("stream is for one conversation, and this is a list of them")
        template, window = self._value.template, self.model.max_seq_len
        conversations = map(
            as_conversation, [messages] if is_one else as_rows(messages, name="chat")
        )
        prompts = [
            template.prompt(self._value.tokenizer, c, template_options or {}) for c in conversations
        ]
        for ids in prompts:
            if not 0 < len(ids) < window:
                raise ValueError(
                    f"the conversation has {len(ids)} tokens, and the model's window of {window} "
                    "must hold the reply too; leave out its older turns"
                )
        wanted, whole = max_new_tokens or window, list(map(Prompt, prompts))
        limits = [min(wanted, window - len(ids)) for ids in prompts]
        if not is_one:
            return self._write(whole, limits, chosen, False, wanted)
        pieces = self._reply(whole[0], limits[0], chosen, False, wanted)
        return pieces if stream else "".join(pieces)

    def loss(self, text: str, *, per: str = "character") -> float:
        """The surprise at the text, in nats `per` "character" or "token".

        It is read in windows side by side, of the model's length, or of as many tokens as have
        512 MB of logits. Its first token is only context.
        """
        check_choice("per", per, ("character", "token"))
        model = self.model
        self._value.tokenizer.check_known(text := _as_string(text, "text"), "text")
        ids = corpus.ids_of_text(self._value.tokenizer, text)
        width = min(model.max_seq_len, MOST_LOGITS // model.vocab_size)
        rows = max(min(LOGITS_AT_ONCE // model.vocab_size, 4096) // width, 1)
        mean: float = model._evaluate(WindowBatches(ids, width, rows))["loss"]
        characters = max(len(text) - len(self._value.tokenizer.decode([ids[0]])), 1)
        return mean if per == "token" else mean * (len(ids) - 1) / characters

    def _prompt(self, text: str) -> Prompt:
        fitted = self._value  # a published model's max_seq_len concerns only its training
        return fitted.prompt(text, cuts=self.max_seq_len is not None and not fitted.source)

    def _reply(
        self, prompt: Prompt, limit: int, options: Options, runs_on: bool, wanted: int = 0
    ) -> Iterator[str]:
        fitted, engine = self._value, self._engine
        if engine is None or engine.model is not fitted.model:
            engine = self._engine = Engine(fitted.model, cache_bytes=CACHE_BYTES)
        choices = fitted.model.vocab_size if fitted.source else fitted.tokenizer.writable
        return reply(
            engine, fitted.tokenizer, choices, fitted.ends, prompt, limit, options, runs_on, wanted
        )

    def _write(
        self,
        prompts: list[Prompt],
        limits: list[int],
        options: Options,
        runs_on: bool,
        wanted: int = 0,
    ) -> list[str]:
        streams = [
            self._reply(prompt, limit, options, runs_on, wanted)
            for prompt, limit in zip(prompts, limits, strict=True)
        ]
        return list(map("".join, streams))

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
        return writer_files(fitted.model, fitted.tokenizer, fitted.source)


def _as_string(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise TypeError(
            f"{name} must be one string, not a {type(text).__name__}; read a file first, and join "
            "several texts"
        )
    return as_unicode([text], name=name)[0]
