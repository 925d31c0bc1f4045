"""The encoder-only Transformer, and the Classifier made of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from fwmatrix import Generator, Matrix, asmatrix, nn
from transformer.layers.blocks import EncoderBlock
from transformer.layers.dropout import Dropout
from transformer.layers.embedding import Embedding
from transformer.layers.inspection import watch_attention
from transformer.layers.linear import Linear
from transformer.layers.module import Module, Seed, check_sizes
from transformer.layers.norm import LayerNorm
from transformer.layers.pooling import Pooling
from transformer.layers.positions import PositionalEncoding, check_length
from transformer.monitoring import Outcome
from transformer.text.inputs import as_rows
from transformer.training import Model

from .packing import Packed, check_ids, check_pad_id, pack, warn_if_zero_padded


class Transformer(Model):
    """Embedding plus positions, encoder blocks, the mean over each sequence, a projection to the
    vocabulary, and a softmax.

    A batch is a list of id lists of any lengths, or a 2-D integer array. With `pad_id`, padding at
    either end is dropped. `vocab` lists the tokens by id, and `embeddings` maps some of them to
    their starting vectors. `d_ff` is 4 d_model by default. With `norm_first`, the blocks are
    pre-norm and one more norm follows them.
    """

    _outputs: int | None = None  # where it is not the vocabulary's size
    _last_batch: Packed | None = None

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        n_heads: int,
        vocab_size: int,
        max_seq_len: int,
        embeddings: Mapping[Any, Any] | None = None,
        vocab: Sequence[Any] | None = None,
        *,
        d_ff: int | None = None,
        dropout: float = 0.0,
        norm_first: bool = False,
        activation: str = "relu",
        pad_id: int | None = None,
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(num_layers=num_layers, d_model=d_model, n_heads=n_heads, vocab_size=vocab_size)
        check_pad_id(pad_id)
        self.num_layers, self.d_model, self.n_heads = num_layers, d_model, n_heads
        self.vocab_size, self.max_seq_len, self.pad_id = vocab_size, max_seq_len, pad_id
        self._vocab = _checked_vocab(vocab, vocab_size)

        seed = Generator(seed)
        options: dict[str, Any] = {"norm_first": norm_first, "activation": activation}
        self.embedding: Any = self._make_embedding(seed)
        self.positions: Module = PositionalEncoding(d_model, max_seq_len, dtype=dtype)
        self.embedding_norm: Module | None = None
        self.embedding_dropout = Dropout(dropout, dtype=dtype, seed=seed)
        self.blocks = [
            EncoderBlock(d_model, n_heads, d_ff, dropout=dropout, dtype=dtype, seed=seed, **options)
            for _ in range(num_layers)
        ]
        self.final_norm: Module | None = LayerNorm(d_model, dtype=dtype) if norm_first else None
        self.pooling: Module = Pooling(dtype=dtype)
        self.projection: Any = Linear(d_model, self._outputs or vocab_size, dtype=dtype, seed=seed)
        self._shuffler = Generator(seed)
        if embeddings is not None:
            self._start_embeddings(embeddings)

    @property
    def vocab(self) -> list[Any] | None:
        """The tokens by id, if they were given."""
        return self._vocab

    @vocab.setter
    def vocab(self, vocab: Sequence[Any] | None) -> None:
        self._vocab = _checked_vocab(vocab, self.vocab_size)

    def forward(self, src_indices: Any, pos_indices: Any = None) -> Matrix:
        """A row of probabilities for each sequence."""
        return nn.softmax(self._run(pack(src_indices, pos_indices, self.pad_id), softmax=True))

    def logits(self, src_indices: Any, pos_indices: Any = None) -> Matrix:
        """`forward` before its softmax. A `backward` after it takes the logits' gradient."""
        return self._run(pack(src_indices, pos_indices, self.pad_id), softmax=False).copy()

    def backward(
        self,
        d_output: Any = None,
        targets: Any = None,
        src_indices: Any = None,
        pos_indices: Any = None,
    ) -> None:
        """Add to every gradient, from the output's, or else from the loss against `targets`.

        The indices default to those of the last `forward`; other ones run it again.
        """
        if d_output is None and targets is None:
            raise TypeError("backward needs d_output, the output's gradient, or targets")
        if src_indices is not None or pos_indices is not None:
            self._rerun_if_other(src_indices, pos_indices)
        logits, softmax = record = self._take()
        try:
            if d_output is None:
                d_logits = nn.cross_entropy(logits, targets, from_logits=True)[1]
            elif softmax:
                d_logits = nn.softmax_backward(asmatrix(d_output, self.dtype), nn.softmax(logits))
            elif (d_logits := asmatrix(d_output, self.dtype)).shape != logits.shape:
                raise ValueError(f"d_output has shape {d_logits.shape}, not {logits.shape}")
        except (TypeError, ValueError):
            self._keep(*record)  # so that a corrected call can follow
            raise
        self._run_backward(d_logits)

    def attention_weights(self, ids: Any) -> list[Matrix]:
        """For one sequence, each block's (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.logits, [ids])

    def _make_embedding(self, seed: Seed) -> Module:
        return Embedding(self.vocab_size, self.d_model, dtype=self.dtype, seed=seed)

    def _run(self, batch: Packed, *, softmax: bool) -> Matrix:
        if self.training:  # a failure below must not leave an older record beside newer ones
            self.__dict__.pop("_kept", None)
            self.__dict__["_last_batch"] = batch
        logits: Matrix = self.projection.forward(self._pooled(batch))
        self._keep(logits, softmax)
        return logits

    def _pooled(self, batch: Packed) -> Matrix:
        check_length(max(batch.lengths, default=0), self.max_seq_len)
        x = self.embedding.forward(batch.ids)
        x = self.positions.forward(x, lengths=batch.lengths, positions=batch.positions)
        if self.embedding_norm is not None:
            x = self.embedding_norm._consume(x)
        x = self.embedding_dropout.forward(x)
        for block in self.blocks:
            x = block.forward(x, lengths=batch.lengths)
        if self.final_norm is not None:
            x = self.final_norm.forward(x)
        pooled: Matrix = self.pooling.forward(x, lengths=batch.lengths)
        return pooled

    def _run_backward(self, d_logits: Matrix) -> None:
        d = self.pooling.backward(self.projection.backward(d_logits))
        if self.final_norm is not None:
            d = self.final_norm.backward(d)
        for block in reversed(self.blocks):
            d = block.backward(d)
        d = self.embedding_dropout.backward(d)
        if self.embedding_norm is not None:
            d = self.embedding_norm.backward(d)
        self.embedding.backward(self.positions.backward(d))

    def _rerun_if_other(self, src_indices: Any, pos_indices: Any) -> None:
        last = self._last_batch
        if src_indices is None:
            raise TypeError("pos_indices needs src_indices beside it")
        batch = pack(src_indices, pos_indices, self.pad_id)
        if last is None or not last.holds(batch):
            self._run(batch, softmax=self.__dict__.get("_kept", (None, True))[1])

    def _loss(self, x: Any, y: Any, label_smoothing: float = 0.0) -> Outcome:
        if self._is_customised():
            return super()._loss(x, y, label_smoothing)
        logits = self._run(pack(x, None, self.pad_id), softmax=False)
        loss, d_logits = nn.cross_entropy(
            logits, y, from_logits=True, label_smoothing=label_smoothing
        )
        if self.training:
            self._take()
            self._run_backward(d_logits)
        return Outcome(loss, logits, y)

    def _check_data(self, x: list[Any], y: list[Any]) -> None:
        if self._is_customised():  # its rows and classes may be anything
            return
        batch = pack(x, None, self.pad_id)
        check_length(max(batch.lengths), self.max_seq_len)
        check_ids("id", batch.ids, self.vocab_size)
        classes = [c for row in y for c in (row if isinstance(row, list) else [row])]  # a column
        check_ids("target", classes, self._outputs or self.vocab_size)
        if self.pad_id is None:
            warn_if_zero_padded(x)

    def _start_embeddings(self, embeddings: Mapping[Any, Any]) -> None:
        if not hasattr(embeddings, "items") or self._vocab is None:
            raise ValueError(
                "embeddings maps tokens to vectors, and needs vocab to list the tokens"
            )
        ids = {token: i for i, token in enumerate(self._vocab)}
        for token, values in embeddings.items():
            vector = Matrix(values)
            if token not in ids:
                raise ValueError(f"embeddings has {token!r}, which is not in vocab")
            if vector.shape != (self.d_model,):
                raise ValueError(
                    f"the embedding of {token!r} has shape {vector.shape}, not ({self.d_model},)"
                )
            self.embedding.weight.value[ids[token]] = vector


class Classifier(Transformer):
    """A Transformer that projects to `num_classes` classes. It takes the same keywords."""

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        n_heads: int,
        vocab_size: int,
        max_seq_len: int,
        num_classes: int,
        **options: Any,
    ) -> None:
        check_sizes(num_classes=num_classes)
        if num_classes < 2:
            raise ValueError("num_classes must be at least 2: a single class leaves no choice")
        self.num_classes = self._outputs = num_classes
        super().__init__(num_layers, d_model, n_heads, vocab_size, max_seq_len, **options)


def _checked_vocab(vocab: Sequence[Any] | None, vocab_size: int) -> list[Any] | None:
    if vocab is None:
        return None
    tokens = as_rows(vocab, name="vocab")
    if len(tokens) > vocab_size:
        raise ValueError(f"vocab has {len(tokens)} tokens, but vocab_size is {vocab_size}")
    return tokens
