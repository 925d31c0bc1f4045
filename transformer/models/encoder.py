"""The encoder-only Transformer, and the Classifier made of it."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from fwmatrix import Generator, Matrix, detach, nn
from transformer.core.calls import has_own_backward, traced
from transformer.core.checks import Seed, as_rows, check_sizes
from transformer.core.module import Module
from transformer.layers.inspection import watch_attention
from transformer.layers.pooling import Pooling
from transformer.layers.positions import check_length
from transformer.training.losses import Objective, Prediction

from .batch import TokenBatch, check_ids, flatten, warn_if_zero_padded
from .stack import Stack, StackConfig
from .tokens import IdModel


class Transformer(IdModel):
    """Embedding plus positions, encoder blocks, the mean over each sequence, a projection to the
    vocabulary, and a softmax.

    A batch is a list of id lists of any lengths, or a 2-D integer array. With `pad_id`, padding at
    either end is dropped. `vocab` lists the tokens by id, and `embeddings` maps some of them to
    their starting vectors. `d_ff` is 4 d_model by default. With `norm_first`, the blocks are
    pre-norm and one more norm follows them. `positions` is "sinusoidal", "learned", "rotary" or
    "none", and the other options are EncoderBlock's.
    """

    embedding: Any
    pooling: Any
    multilabel = False
    _outputs: int | None = None  # where it is not the vocabulary's size
    _stack_options: ClassVar[dict[str, Any]] = {}  # a subclass's own defaults
    _last_batch: tuple[TokenBatch, Matrix] | None = None  # and its logits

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
        **options: Any,
    ) -> None:
        super().__init__(pad_id, dtype)
        config = StackConfig(
            num_layers=num_layers, d_model=d_model, n_heads=n_heads, vocab_size=vocab_size,
            max_seq_len=max_seq_len, d_ff=d_ff, dropout=dropout, norm_first=norm_first,
            activation=activation, dtype=dtype, **self._stack_options | options,
        )  # fmt: skip
        self.num_layers, self.d_model, self.n_heads = num_layers, d_model, n_heads
        self.vocab_size, self._vocab = vocab_size, _checked_vocab(vocab, vocab_size)
        seed = Generator(seed)
        Stack.build(config, seed).give_to(self)
        self.pooling, self.projection = self._new_head(config, seed)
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
        return self._probabilities(Transformer.logits(self, src_indices, pos_indices))

    @traced
    def logits(self, src_indices: Any, pos_indices: Any = None) -> Matrix:
        """`forward` before its softmax. A `backward` after it takes the logits' gradient."""
        batch = flatten(src_indices, pos_indices, self.pad_id)
        logits = self._logits(batch)
        if self.training:
            self.__dict__["_last_batch"] = batch, detach(logits)
        return logits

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
        if d_output is None and self.multilabel:
            raise TypeError("targets are one class each, so a multilabel model needs d_output")
        if src_indices is not None or pos_indices is not None:
            self._rerun_if_other(src_indices, pos_indices)
        if d_output is not None:
            super().backward(d_output)
        elif (of_logits := self._recorded()[0]) and self._last_batch:
            of_logits.backward(nn.cross_entropy(self._last_batch[1], targets, from_logits=True)[1])

    def attention_weights(self, ids: Any) -> list[Matrix]:
        """For one sequence, each block's (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.logits, [ids])

    def _new_head(self, config: StackConfig, seed: Generator) -> tuple[Module, Any]:
        width = self._outputs or config.vocab_size
        return Pooling(dtype=config.dtype), config.new_projection(width, seed)

    def _features(self, batch: TokenBatch) -> Any:
        check_length(max([0, *batch.lengths]), self.max_seq_len)
        return Stack.of(self).run(batch)

    def _pooled(self, batch: TokenBatch) -> Any:
        return self.pooling.forward(self._features(batch), lengths=batch.lengths)

    def _logits(self, batch: TokenBatch) -> Matrix:
        logits: Matrix = self.projection.forward(self._pooled(batch))
        return logits

    def _probabilities(self, logits: Matrix) -> Matrix:
        return nn.sigmoid(logits) if self.multilabel else nn.softmax(logits)

    def _rerun_if_other(self, src_indices: Any, pos_indices: Any) -> None:
        if src_indices is None:
            raise TypeError("pos_indices needs src_indices beside it")
        batch = flatten(src_indices, pos_indices, self.pad_id)
        if self._last_batch is None or not self._last_batch[0].holds(batch):
            spans = self.__dict__.get("_spans", [])
            was_logits = len(spans) == 1 and not spans[0].is_spent
            run = Transformer.logits if was_logits else Transformer.forward
            run(self, src_indices, pos_indices)

    def _prediction(self, x: Any, y: Any) -> Prediction:
        if self.multilabel or not self._has_built_in_forward() or has_own_backward(self):
            return super()._prediction(x, y)
        return Prediction(self._logits(flatten(x, None, self.pad_id)), y, are_logits=True)

    def _check_data(self, x: Any, y: Any, objective: Objective) -> None:
        if not self._has_built_in_forward():  # its rows and classes may be anything
            return
        batch = flatten(x, None, self.pad_id)
        check_length(max(batch.lengths), self.max_seq_len)
        check_ids("id", batch.ids, self.vocab_size)
        if objective.loss == "cross_entropy":  # y may be a column
            classes = [c for row in y for c in (row if isinstance(row, list) else [row])]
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
    """A Transformer that projects to `num_classes` classes. It takes the same keywords.

    With `multilabel`, each class gets a probability of its own, for "binary_cross_entropy".
    """

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        n_heads: int,
        vocab_size: int,
        max_seq_len: int,
        num_classes: int,
        *,
        multilabel: bool = False,
        **options: Any,
    ) -> None:
        check_sizes(num_classes=num_classes)
        if num_classes < 2 and not multilabel:
            raise ValueError("num_classes must be at least 2: a single class leaves no choice")
        self.num_classes = self._outputs = num_classes
        self.multilabel = multilabel
        super().__init__(num_layers, d_model, n_heads, vocab_size, max_seq_len, **options)


def _checked_vocab(vocab: Sequence[Any] | None, vocab_size: int) -> list[Any] | None:
    if vocab is None:
        return None
    tokens = as_rows(vocab, name="vocab")
    if len(tokens) > vocab_size:
        raise ValueError(f"vocab has {len(tokens)} tokens, but vocab_size is {vocab_size}")
    return tokens
