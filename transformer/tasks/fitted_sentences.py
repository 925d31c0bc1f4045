"""What a SentenceEncoder has learned or loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fwmatrix import Matrix
from transformer.core import check_choice, inference
from transformer.layers import Pooling, unit_rows
from transformer.models.bert import Bert
from transformer.models.long_texts import Windows
from transformer.models.similarity import sentence_vectors
from transformer.pretrained.encoders import load_encoder
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import (
    ENCODER,
    GENERAL,
    encoder_folder,
    load_dense,
    own_limit,
    read_sentence_settings,
)
from transformer.text.encoder_tokenizer import EncoderTokenizer

from .fitted import Fitted
from .task import finite

# The names that checkpoints give the prompt for each side of a search.
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


@dataclass(frozen=True, kw_only=True)
class FittedSentences(Fitted[Bert, EncoderTokenizer]):
    normalizes: bool  # unless the task says otherwise
    pools_prompt: bool

    @classmethod
    def read(
        cls, folder: Folder, precision: str, limit: int | None, pooling: str | None = None
    ) -> "FittedSentences":
        settings = read_sentence_settings(folder)
        inner = encoder_folder(folder, "feature-extraction")
        limit = limit or own_limit(inner.source)
        lower_case = bool(inner.source.get(ENCODER, {}).get("do_lower_case"))
        pool = Pooling(pooling or settings.pooling)
        model, tokenizer, _ = load_encoder(inner, precision, None, limit, lower_case=lower_case)
        model.pooling, model.projection = pool, load_dense(settings.dense, model.d_model)
        return cls(
            model=model.pack(precision), tokenizer=tokenizer, source=inner.source,
            normalizes=settings.normalize, pools_prompt=settings.pools_prompt,
        )  # fmt: skip

    @property
    def width(self) -> int | None:
        """To which the checkpoint cuts its vectors."""
        width: int | None = self.source.get(GENERAL, {}).get("truncate_dim")
        return width

    def vectors(
        self, texts: Sequence[str], cut_at: int | None, prompt: str, normalize: bool
    ) -> Matrix:
        windows = Windows(self.tokenizer.encode(texts, cut_at, prompt))
        pooled = windows.run(partial(self.model._pooled, skipped=self.unpooled(prompt)))
        with inference():
            vectors = finite(sentence_vectors(self.model, windows, pooled))
        vectors = unit_rows(vectors) if normalize else vectors
        return vectors if self.width is None else vectors[:, : self.width].copy()

    def unpooled(self, prompt: str) -> int:
        """How many of a window's first tokens are read, but left out of its vector."""
        if self.pools_prompt or not prompt:
            return 0
        uncut = self.tokenizer.uncut
        return len(uncut.prefix_ids) + len(uncut.encode([prompt])[0])

    def prompt_named(self, name: str | None) -> str:
        """The checkpoint's; with no name, its default one."""
        settings = self.source.get(GENERAL, {})
        prompts = dict.fromkeys(_PROMPT_NAMES, "") | (settings.get("prompts") or {})
        if (name := name or settings.get("default_prompt_name")) is None:
            return ""
        check_choice("prompt_name", name, prompts)
        return prompts[name] or ""

    def prompt_for(self, side: str) -> str:
        """For a "query" or a "document". A checkpoint that names none gives its default one."""
        prompts = self.source.get(GENERAL, {}).get("prompts") or {}
        if found := [prompts[name] for name in _PROMPT_NAMES[side] if name in prompts]:
            return next(filter(None, found), "")
        return self.prompt_named(None)
