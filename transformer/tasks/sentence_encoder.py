"""From texts to vectors."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from fwmatrix import Matrix, to_numpy
from fwmatrix.typing import Array
from transformer.core import Json, check_choice, inference
from transformer.layers import Pooling
from transformer.models.bert import Bert
from transformer.models.long_texts import Windows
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
from transformer.text.encoder_tokenizer import EncoderTokenizer
from transformer.text.inputs import as_texts

from .estimator import TableOutput
from .fitted import Fitted
from .task import Task, finite


@dataclass(frozen=True, kw_only=True)
class FittedEncoder(Fitted[Bert, EncoderTokenizer]):
    normalizes: bool  # unless the task says otherwise
    pools_prompt: bool


@dataclass(kw_only=True, eq=False, repr=False)
class SentenceEncoder(Task[FittedEncoder], TableOutput):
    """Gives texts of like meaning vectors that point the same way. Make one by `from_pretrained`.

    Options left as None are the checkpoint's: `pooling` ("mean", "sqrtn", "first", "last" or
    "max"), and whether to `normalize` to length 1. A plain encoder gets the mean, and is not
    normalised. A long text is read in windows, unless `max_seq_len` says where to cut it.

    It is also a scikit-learn transformer.
    """

    _MODEL_OPTIONS = (*Task._MODEL_OPTIONS, "pooling")
    _FITTED, _KIND = FittedEncoder, "transformer"
    pooling: str | None = None
    normalize: bool | None = None

    def encode(
        self, texts: Iterable[str], *, prompt: str | None = None, prompt_name: str | None = None
    ) -> Matrix:
        """A row for each text, in the order given.

        A `prompt` goes before each text. `prompt_name` picks one of the checkpoint's, which may
        also have a default; `prompt=""` leaves that out.
        """
        fitted, prompt, skipped = self._value, self._prompt(prompt, prompt_name), 0
        model, tokenizer = fitted.model, fitted.tokenizer
        if prompt and not fitted.pools_prompt:
            skipped = len(tokenizer.uncut.prefix_ids) + len(tokenizer.uncut.encode([prompt])[0])
        windows = Windows(tokenizer.encode(as_texts(texts), self.max_seq_len, prompt))
        takes_best = cast(Pooling, model.pooling).mode == "max"
        vectors = windows.combined(windows.run(partial(model._pooled, skipped=skipped)), takes_best)
        if model.projection is not None:
            with inference():
                vectors = model.projection.forward(vectors)
        vectors = finite(vectors)
        if self._is_normalized():
            vectors = vectors.divide(
                vectors.power(2).sum(axis=1, keepdims=True).sqrt().maximum(1e-12)
            )
        width = self._value.source.get(GENERAL, {}).get("truncate_dim")
        return vectors if width is None else vectors[:, :width].copy()

    def fit(self, texts: object = None, y: object = None) -> "SentenceEncoder":
        """For a Pipeline. It learns nothing, and loads the checkpoint if that has not been done."""
        self._fitted = self._fitted or self._published(self.precision)
        return self

    def transform(self, texts: Iterable[str]) -> Any:
        """`encode`, as an ndarray, or as the table that `set_output` asks for."""
        return self._as_output(to_numpy(self.encode(texts)), texts)

    def fit_transform(self, texts: Iterable[str], y: object = None) -> Any:
        return self.fit().transform(texts)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that `transform` gives."""
        return self._column_names(self.encode([]).shape[1])

    def _adapted(self, fitted: FittedEncoder, changed: set[str]) -> FittedEncoder:
        if "pooling" in changed:
            if self.pooling is None:
                raise ValueError("pooling=None is the checkpoint's own; name that by pretrained=")
            fitted = replace(fitted, model=copy.deepcopy(fitted.model))
            fitted.model.pooling = Pooling(self.pooling)
        return super()._adapted(fitted, changed)

    def _token_counts(self, texts: list[Any]) -> list[int]:
        prompt = self._prompt(None, None)
        return self._value.tokenizer.count(as_texts(texts), self.max_seq_len, prompt)

    def _is_normalized(self) -> bool:
        return self._value.normalizes if self.normalize is None else self.normalize

    def _prompt(self, given: str | None, name: str | None) -> str:
        if given is not None:
            if name is not None or not isinstance(given, str):
                raise TypeError("give a string as prompt, or else a prompt_name")
            return given
        settings = self._value.source.get(GENERAL, {})
        prompts = {"query": "", "document": ""} | (settings.get("prompts") or {})
        if (name := name or settings.get("default_prompt_name")) is None:
            return ""
        check_choice("prompt_name", name, prompts)
        return prompts[name] or ""

    def _read(self, folder: Folder, precision: str) -> FittedEncoder:
        settings = read_sentence_settings(folder)
        inner = encoder_folder(folder, "feature-extraction")
        limit = self.max_seq_len or own_limit(inner.source)
        lower_case = bool(inner.source.get(ENCODER, {}).get("do_lower_case"))
        pooling = Pooling(self.pooling or settings.pooling)
        model, tokenizer, _ = load_encoder(inner, precision, None, limit, lower_case=lower_case)
        model.pooling, model.projection = pooling, load_dense(settings.dense, model.d_model)
        return FittedEncoder(
            model=model.pack(precision), tokenizer=tokenizer, source=inner.source,
            normalizes=settings.normalize, pools_prompt=settings.pools_prompt,
        )  # fmt: skip

    def _files(self, fitted: FittedEncoder) -> Json:
        model, tokenizer, source = fitted.model, fitted.tokenizer, fitted.source
        around = tokenizer.limit, self._is_normalized(), fitted.pools_prompt
        return encoder_files(model, tokenizer, source) | sentence_files(model, source, *around)
