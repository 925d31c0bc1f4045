"""From texts to vectors."""

import copy
from collections.abc import Iterable
from typing import Any

from fwmatrix import Matrix, to_numpy
from transformer.core.checks import check_sizes
from transformer.layers.pooling import Pooling
from transformer.pretrained.families import load_encoder
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import read_sentence_settings
from transformer.pretrained.tokenizer import load_encoder_input
from transformer.text.inputs import as_texts
from transformer.text.pieces import EncoderInput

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

    def encode(self, texts: Iterable[str]) -> Matrix:
        """A row for each text, in the order given."""
        if self._model is None:
            raise not_fitted("make a SentenceEncoder with SentenceEncoder.from_pretrained(name)")
        model = self.model  # before `_input`, which a changed option replaces
        vectors = finite(model.embed(self._input.encode(as_texts(texts))))
        if not (self._normalizes if self.normalize is None else self.normalize):
            return vectors
        return vectors.divide(vectors.power(2).sum(axis=1, keepdims=True).sqrt().maximum(1e-12))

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
        if anew or ("precision" in changed and self.precision != "int8"):
            super()._apply(changed)
            return
        model: Any = copy.deepcopy(self._model)
        model.pooling = Pooling(self.pooling or model.pooling.mode)
        if self.max_seq_len is not None:
            check_sizes(max_seq_len=self.max_seq_len)
            self._input = self._input.cut_to(min(self.max_seq_len, model.max_seq_len))
        self._model, self._loaded_as = model.pack(self.precision), self._origin()

    def _read(self, folder: Folder) -> None:
        if self.max_seq_len is not None:
            check_sizes(max_seq_len=self.max_seq_len)
        settings = read_sentence_settings(folder)
        model, _ = load_encoder(folder, self.precision, with_head=False)
        model.pooling = Pooling(self.pooling or settings.pooling)
        limit = self.max_seq_len or settings.max_seq_len
        self._input = load_encoder_input(folder, model, limit, lower_case=settings.lower_case)
        self._model, self._normalizes = model, settings.normalize

    def _state(self) -> dict[str, Any]:
        own = {"tokenizer": self._input.to_json(), "normalizes": self._normalizes}
        return super()._state() | own

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._input = EncoderInput.from_json(state["tokenizer"])
        self._normalizes = state["normalizes"]
