"""From texts to vectors."""

import copy
from collections.abc import Iterable
from typing import Any

from fwmatrix import Matrix, to_numpy
from transformer.core.calls import inference
from transformer.core.checks import check_choice, check_sizes
from transformer.layers.pooling import Pooling
from transformer.pretrained.encoders import encoder_files, load_encoder
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import (
    ENCODER,
    GENERAL,
    encoder_folder,
    load_dense,
    own_limit,
    read_sentence_settings,
    sentence_files,
)
from transformer.text.encoder_input import EncoderInput
from transformer.text.inputs import as_texts

from .conventions import not_fitted, tags
from .estimator import finite
from .published import Published


class SentenceEncoder(Published):
    """Gives texts of like meaning vectors that point the same way. Make one by `from_pretrained`.

    Options left as None are the checkpoint's: `pooling` ("mean", "sqrtn", "first", "last" or
    "max"), whether to `normalize` to length 1, and `max_seq_len`, the tokens at which a text is
    cut. A plain encoder gets the mean, and is not normalised.

    It is also a scikit-learn transformer.
    """

    _input: EncoderInput
    _normalizes: bool
    _pools_prompt = True
    _LIVE = (*Published._LIVE, "pooling", "max_seq_len")

    def __init__(
        self,
        *,
        pretrained: str | None = None,
        revision: str | None = None,
        pooling: str | None = None,
        normalize: bool | None = None,
        max_seq_len: int | None = None,
        precision: str = "float32",
    ) -> None:
        self.pretrained, self.revision, self.precision = pretrained, revision, precision
        self.pooling, self.normalize, self.max_seq_len = pooling, normalize, max_seq_len

    def encode(
        self, texts: Iterable[str], *, prompt: str | None = None, prompt_name: str | None = None
    ) -> Matrix:
        """A row for each text, in the order given.

        A `prompt` goes before each text. `prompt_name` picks one of the checkpoint's, which may
        also have a default; `prompt=""` leaves that out.
        """
        if self._model is None:
            raise not_fitted("make a SentenceEncoder with SentenceEncoder.from_pretrained(name)")
        model = self.model  # before `_input`, which a changed option replaces
        prompt, skipped = self._prompt(prompt, prompt_name), 0
        if prompt and not self._pools_prompt:
            skipped = len(self._input.encode([prompt])[0]) - len(self._input.uncut.marks[1])
        vectors = model.embed(self._input.encode([prompt + t for t in as_texts(texts)]), skipped)
        if model.projection is not None:
            with inference():
                vectors = model.projection.forward(vectors)
        vectors = finite(vectors)
        if self._is_normalized():
            vectors = vectors.divide(
                vectors.power(2).sum(axis=1, keepdims=True).sqrt().maximum(1e-12)
            )
        width = self._source.get(GENERAL, {}).get("truncate_dim")
        return vectors if width is None else vectors[:, :width].copy()

    def fit(self, texts: Any = None, y: Any = None) -> "SentenceEncoder":
        """For a Pipeline. It learns nothing, and loads the checkpoint if that has not been done."""
        if self._model is None and self.pretrained is None:
            raise ValueError("a SentenceEncoder needs pretrained=, the checkpoint's name or folder")
        return self._load() if self._model is None else self

    def transform(self, texts: Iterable[str]) -> Any:
        """`encode`, as an ndarray."""
        return to_numpy(self.encode(texts))

    def fit_transform(self, texts: Iterable[str], y: Any = None) -> Any:
        return self.fit().transform(texts)

    def __sklearn_tags__(self) -> Any:
        return tags(None)

    def _apply(self, changed: set[str]) -> None:
        """What needs nothing more from the checkpoint is done without it, as for a saved file."""
        anew = changed & {"pretrained", "revision"} or any(
            getattr(self, n) is None for n in changed
        )
        if anew or ("precision" in changed and self._in_use["precision"] != "float32"):
            super()._apply(changed)
            return
        model: Any = copy.deepcopy(self._model)
        model.pooling = Pooling(self.pooling or model.pooling.mode)
        if self.max_seq_len is not None:
            check_sizes(max_seq_len=self.max_seq_len)
            self._input = self._input.cut_to(min(self.max_seq_len, model.max_seq_len))
        self._model, self._loaded_as = model.pack(self.precision), self._origin()

    def _is_normalized(self) -> bool:
        return self._normalizes if self.normalize is None else self.normalize

    def _prompt(self, given: str | None, name: str | None) -> str:
        if given is not None:
            if name is not None or not isinstance(given, str):
                raise TypeError("give a string as prompt, or else a prompt_name")
            return given
        settings = self._source.get(GENERAL, {})
        prompts = {"query": "", "document": ""} | (settings.get("prompts") or {})
        if (name := name or settings.get("default_prompt_name")) is None:
            return ""
        check_choice("prompt_name", name, prompts)
        return prompts[name] or ""

    def _read(self, folder: Folder) -> Folder:
        settings, inner = (
            read_sentence_settings(folder),
            encoder_folder(folder, "feature-extraction"),
        )
        limit = self.max_seq_len or own_limit(inner.source)
        lower_case = bool(inner.source.get(ENCODER, {}).get("do_lower_case"))
        pooling = Pooling(self.pooling or settings.pooling)
        model, self._input, _ = load_encoder(
            inner, self.precision, None, limit, lower_case=lower_case
        )
        model.pooling, model.projection = pooling, load_dense(settings.dense, model.d_model)
        self._model = model.pack(self.precision)
        self._normalizes, self._pools_prompt = settings.normalize, settings.pools_prompt
        return inner

    def _files(self, model: Any, source: dict[str, Any]) -> dict[str, Any]:
        around = self._input.limit, self._is_normalized(), self._pools_prompt
        return encoder_files(model, self._input, source) | sentence_files(model, source, *around)

    def _state(self) -> dict[str, Any]:
        own = {"normalizes": self._normalizes, "pools_prompt": self._pools_prompt}
        return super()._state() | {"tokenizer": self._input.to_json()} | own

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._input = EncoderInput.from_json(state["tokenizer"], None)
        self._normalizes, self._pools_prompt = state["normalizes"], state.get("pools_prompt", True)
