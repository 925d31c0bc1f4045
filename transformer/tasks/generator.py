"""From a prompt to the text that follows it."""

import numbers
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from transformer.core.checks import Seed, check_choice, check_precision, check_sizes, warn
from transformer.decoding.search import Sampling, steps
from transformer.models.language import LanguageModel
from transformer.pretrained.families import load_language_model
from transformer.pretrained.folder import Folder
from transformer.pretrained.tokenizer import load_tokenizer
from transformer.text.inputs import as_unicode
from transformer.text.pieces import Pieces
from transformer.text.stops import until_stop
from transformer.training.data import WindowBatches
from transformer.training.history import History
from transformer.training.job import Job
from transformer.training.loop import Plan
from transformer.training.monitoring import check_minutes
from transformer.training.optimizers import Adam
from transformer.training.schedules import LinearDecay

from .published import Published

# By whether it is pretrained. A short text reaches the fewest steps by more epochs.
DEFAULTS: dict[bool, dict[str, Any]] = {
    False: {"max_seq_len": 64, "batch_size": 16, "lr": 3e-3, "epochs": 2, "fewest_steps": 300},
    True: {"max_seq_len": 128, "batch_size": 4, "lr": 1e-4, "epochs": 1, "fewest_steps": 20},
}
MOST_EPOCHS = 20  # within a time budget
LOGITS_AT_ONCE = 1 << 22


class TextGenerator(Published):
    """Learns to continue a text, with a language model over "characters" or "subwords".

    `max_seq_len` is the tokens in a training window, which for a new model is all that it sees.
    With `from_pretrained`, the sizes and the tokens are the checkpoint's, and `fit` fine-tunes.
    Options left as None have one default for a new model and another for a published one.
    """

    _pieces: Pieces
    _marks: tuple[int, int | None]  # what an empty prompt stands for, and the end token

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
        self.seed, self.verbose = seed, verbose

    def fit(
        self,
        text: str,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        validation: float | str | None = None,
        warm_start: bool | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "TextGenerator":
        """Train afresh, from the published weights, or with `warm_start` from the present ones.

        It ends after `epochs` or `minutes`. `validation` is a text, or the fraction to hold out
        from the end. The weights that are kept are then those with the lowest loss on it.
        `checkpoint` and `distributed` are `Model.fit`'s.
        """
        with self._job(checkpoint, distributed, verbose) as job:
            self._fit(job, text, minutes, epochs, validation, warm_start)
        return self

    def _fit(
        self, job: Job, text: str, minutes: Any, epochs: Any, validation: Any, warm_start: Any
    ) -> None:
        generator, defaults = job.generator, DEFAULTS[self.pretrained is not None]
        width, size = self._setting("max_seq_len", defaults), self._setting("batch_size", defaults)
        check_sizes(max_seq_len=width, batch_size=size)
        check_minutes(minutes)
        check_precision(self.precision)
        text, held_out = _split(_as_string(text, "text"), validation)
        if (twin := self._to_train(warm_start, job, self.dropout)) is None:
            pieces = self._learn_pieces(text)
            ids = _at_least_two(pieces, text)
            model = LanguageModel(
                self.num_layers, self.d_model, self.n_heads, pieces.size, min(width, len(ids) - 1),
                d_ff=self.d_ff, dropout=self.dropout, norm_first=True, activation="gelu",
                positions="sinusoidal", seed=generator,
            )  # fmt: skip
            start, end = pieces.encode(["\n"])[0][0] if "\n" in text else ids[0], None
        else:
            model, pieces, (start, end) = twin.model, twin._pieces, twin._marks
            ids = _at_least_two(pieces, text)

        width = min(width, model.max_seq_len)
        batches = WindowBatches(ids, width, size)
        usual = MOST_EPOCHS if minutes else defaults["epochs"]
        epochs = self._epochs(epochs, usual, defaults["fewest_steps"], batches.count)
        total = epochs * batches.count
        rate = LinearDecay(self._setting("lr", defaults), total, warmup_steps=total // 16)
        checked = None if held_out is None else _at_least_two(pieces, held_out)
        plan = Plan(
            batches=batches, held_out=WindowBatches(checked, width, size) if checked else None,
            optimizer=Adam(rate, beta2=0.99, weight_decay=0.05, clip_norm=1.0), shuffler=generator,
            epochs=epochs, minutes=minutes, keep_best="val_loss" if checked else None,
        )  # fmt: skip
        self._train(plan, job, _model=model, _pieces=pieces, _marks=(start, end), _loaded_as=None)

    def generate(self, prompt: str = "", max_new_tokens: int = 200, **options: Any) -> str:
        """The new text alone. The options are `stream`'s."""
        return "".join(self.stream(prompt, max_new_tokens, **options))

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
        seed: Seed = None,
    ) -> Iterator[str]:
        """The new text as it comes, in whole characters. It ends before any string in `stop`.

        A temperature of 0 is greedy. Only the `top_k` likeliest tokens are drawn from, and of
        those, the fewest that hold `top_p` of their mass. A `repetition_penalty` above 1 makes the
        tokens so far less likely.
        """
        model, (start, end) = self.model, self._marks
        check_sizes(max_new_tokens=max_new_tokens)
        stops = as_unicode([stop] if isinstance(stop, str) else stop or [], name="stop")
        if "" in stops:
            raise ValueError("a stop string cannot be empty")
        ids = list(self._pieces.encode_long(_as_string(prompt, "prompt"))) or [start]
        if (
            prompt.endswith(" ")
            and self._pieces.joins_spaces
            and self._pieces.decode(ids[-1:]) == " "
        ):
            warn(
                "the prompt ends in a space, which this model reads as the start of the next "
                "word's token, so it may go on oddly; leave the space out"
            )
        if len(ids) > (limit := model.max_seq_len):
            warn(f"the prompt was cut to its last {limit} tokens")
            ids = ids[-limit:]
        search = Sampling(
            [ids], max_new_tokens, end, repetition_penalty, seed, choices=self._pieces.writable,
            temperature=temperature, top_k=top_k, top_p=top_p,
        )  # fmt: skip
        taken = enumerate(steps(model._start(1), [ids], search))
        tokens = (token for step, _ in taken for token in search.outputs[0][step:])
        return until_stop(self._pieces.decode_as_they_come(tokens), stops)

    def loss(self, text: str, *, per: str = "character") -> float:
        """The surprise at the text, in nats `per` "character" or "token".

        It is read in windows of the model's length, side by side. Its first token is only context.
        """
        check_choice("per", per, ("character", "token"))
        model = self.model
        ids = _at_least_two(self._pieces, _as_string(text, "text"))
        rows = max(min(LOGITS_AT_ONCE // model.vocab_size, 4096) // model.max_seq_len, 1)
        mean: float = model._evaluate(WindowBatches(ids, model.max_seq_len, rows))["loss"]
        characters = max(len(text) - len(self._pieces.decode([ids[0]])), 1)
        return mean if per == "token" else mean * (len(ids) - 1) / characters

    def _learn_pieces(self, text: str) -> Pieces:
        if self.tokens == "characters":
            return Pieces.of_characters(text)
        check_choice("tokens", self.tokens, ("characters", "subwords"))
        return Pieces.learn(text.splitlines(keepends=True), self.vocab_size, spaced=False)

    def _read(self, folder: Folder) -> None:
        model = load_language_model(folder, self.precision)
        self._model, self._pieces = model, load_tokenizer(folder, model.vocab_size)
        marks = [folder.config.get(f"{role}_token_id", 50256) for role in ("bos", "eos")]
        start, end = (
            i if isinstance(i, int) and 0 <= i < model.vocab_size else None for i in marks
        )
        newline = self._pieces.encode(["\n"])[0] or [0]
        self._marks = next(i for i in (start, end, newline[0]) if i is not None), end
        self.history_ = History()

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


def _split(text: str, validation: Any) -> tuple[str, str | None]:
    if not isinstance(validation, numbers.Real):
        return text, None if validation is None else _as_string(validation, "validation")
    if not 0 < float(validation) < 1:
        raise ValueError(f"the fraction to hold out must be between 0 and 1, not {validation}")
    cut = round(len(text) * (1 - float(validation)))
    return text[:cut], text[cut:]


def _at_least_two(pieces: Pieces, text: str) -> Sequence[int]:
    ids = pieces.encode_long(text)
    if len(ids) < 2:
        raise ValueError(f"the text {text!r} is too short: it needs at least two tokens")
    return ids
