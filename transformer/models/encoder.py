"""The encoder-only Transformer, and the Classifier made of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fwmatrix import Generator, Matrix, nn
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import IdRows, Module, Seed, as_rows, bare, bypassable, check_sizes
from transformer.layers import Linear, Pooling, watch_attention
from transformer.training import Column, Model, Objective, Prediction

from .batch import PadId, TokenBatch, check_ids, check_padding, flatten
from .fivewin import Call, on_the_same_tape, refuse_own_backward
from .stack import InStack, Stack, uniform_stack


class Transformer(Model):
    """Embedding plus positions, encoder blocks, the mean over each sequence, a projection to the
    vocabulary, and a softmax.

    A batch is a list of id lists of any lengths, or a 2-D integer array. With `pad_id`, padding at
    either end is dropped. `vocab` lists the tokens by id, and `embeddings` maps some of them to
    their starting vectors. `d_ff` is 4 d_model by default. With `norm_first`, the blocks are
    pre-norm and one more norm follows them. `positions` is "sinusoidal", "learned", "rotary" or
    "none", and the other options are EncoderBlock's.
    """

    embedding = InStack[Module]()
    positions = InStack[Module | None]()
    types = InStack[Module | None]()
    relative_positions = InStack[Module | None]()
    embedding_norm = InStack[Module | None]()
    embedding_dropout = InStack[Module | None]()
    blocks = InStack[list[Module]]()
    final_norm = InStack[Module | None]()

    multilabel = False
    pad_id = PadId()
    _last_call: Call | None = None
    _transient = Model._transient | {"_last_call"}
    _has_backward = True

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        n_heads: int,
        vocab_size: int,
        max_seq_len: int,
        embeddings: Mapping[Any, MatrixLike] | None = None,
        vocab: Iterable[object] | None = None,
        *,
        pad_id: int | None = None,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
        **options: Any,
    ) -> None:
        seed, bias = Generator(seed), options.get("bias", True)
        stack = uniform_stack(
            num_layers, d_model, n_heads, vocab_size, max_seq_len, seed, dtype=dtype, **options,
        )  # fmt: skip
        self.num_layers, self.n_heads, self.vocab_size = num_layers, n_heads, vocab_size
        projection = Linear(d_model, self._outputs, bias=bias, dtype=dtype, seed=seed)
        self._assemble(stack, Pooling(dtype=dtype), projection, max_seq_len)
        self.pad_id, self.vocab, self.shuffler = pad_id, vocab, Generator(seed)
        if embeddings is not None:
            self._start_embeddings(embeddings)

    def __init_subclass__(cls, **options: object) -> None:
        """The `backward` that a subclass inherits must go through the `forward` that it writes."""
        super().__init_subclass__(**options)
        if cls.backward is Transformer.backward and cls.forward is not Transformer.forward:
            cls.forward = on_the_same_tape(cls.forward)  # type: ignore[method-assign]

    def _assemble(
        self, stack: Stack, pooling: Module | None, projection: Module | None, max_seq_len: int
    ) -> None:
        self._stack, self.max_seq_len = stack, max_seq_len
        super().__init__(dtype=stack.embedding.dtype)
        self.vocab_size, self.d_model = stack.table_shape
        self.pooling, self.projection = pooling, projection

    @property
    def vocab(self) -> list[object] | None:
        """The tokens by id, if they were given."""
        return vars(self).get("vocab")

    @vocab.setter
    def vocab(self, vocab: Iterable[object] | None) -> None:
        tokens = None if vocab is None else as_rows(vocab, name="vocab")
        if tokens and len(tokens) > self.vocab_size:
            raise ValueError(f"vocab has {len(tokens)} tokens, but vocab_size is {self.vocab_size}")
        vars(self)["vocab"] = tokens

    @bypassable
    def forward(self, src_indices: IdRows, pos_indices: IdRows | None = None) -> Matrix:
        """A row of probabilities for each sequence. In training, it keeps a Tape for `backward`."""
        with Call(self, flatten(src_indices, pos_indices, self.pad_id)) as call:
            call.logits = self._logits(call.batch)
            call.output = self._probabilities(call.logits)
        return call.output

    def logits(self, src_indices: IdRows, pos_indices: IdRows | None = None) -> Matrix:
        """`forward` before its softmax. A `backward` after it takes the logits' gradient."""
        with Call(self, flatten(src_indices, pos_indices, self.pad_id), gives_logits=True) as call:
            call.logits = self._logits(call.batch)
            call.output = call.logits.copy()  # which the caller may change
        return call.output

    def backward(
        self,
        d_output: MatrixLike | None = None,
        targets: Sequence[int] | None = None,
        src_indices: IdRows | None = None,
        pos_indices: IdRows | None = None,
    ) -> None:
        """Add to every gradient, from the output's, or else from the loss against `targets`.

        The indices default to those of the last `forward`; other ones run it again.
        """
        if d_output is None and self.multilabel:
            raise TypeError("targets are one class each, so a multilabel model needs d_output")
        if src_indices is None and pos_indices is not None:
            raise TypeError("pos_indices needs src_indices beside it")
        last = Call.last_of(self)
        if src_indices is not None and not last.batch.holds(
            flatten(src_indices, pos_indices, self.pad_id)
        ):
            inputs = [src_indices] if pos_indices is None else [src_indices, pos_indices]
            again = Transformer.forward if self._overrides_backward() else type(self).forward
            (Transformer.logits if last.gives_logits else again)(self, *inputs)
        Call.last_of(self).backward(d_output, targets)
        vars(self)["_last_call"] = None

    def attention_weights(self, ids: Sequence[int]) -> list[Matrix]:
        """For one sequence, each block's (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.logits, [ids])

    def get_head(self) -> Module | None:
        return self.projection

    @property
    def _outputs(self) -> int:
        return self.vocab_size

    def _overrides_backward(self) -> bool:
        return type(self).backward is not Transformer.backward

    def _features(self, batch: TokenBatch) -> Matrix:
        return self._stack.forward(batch.within(self.max_seq_len))

    def _pooled(self, batch: TokenBatch) -> Matrix:
        x = self._features(batch)
        return x if self.pooling is None else self.pooling.forward(x, lengths=batch.lengths)

    def _logits(self, batch: TokenBatch) -> Matrix:
        if self.projection is None:
            raise TypeError("this encoder has no head")
        logits: Matrix = self.projection.forward(self._pooled(batch))
        return logits

    def _probabilities(self, logits: Matrix) -> Matrix:
        return nn.sigmoid(logits) if self.multilabel else nn.softmax(logits)

    def _prediction(self, x: Column, y: Column) -> Prediction:
        if self.training:
            refuse_own_backward(self)
        if self.multilabel or not self._can_bypass_forward():
            return super()._prediction(x, y)
        return Prediction(self._logits(flatten(x, None, self.pad_id)), y, are_logits=True)

    def _check_data(self, x: Column, y: Column, objective: Objective) -> None:
        check_padding(self, x)
        if not self._can_bypass_forward():  # its rows and classes may be anything
            return
        check_ids("id", flatten(x, None, self.pad_id).within(self.max_seq_len).ids, self.vocab_size)
        if objective.loss == "cross_entropy":  # y may be a column
            classes = [c for row in y for c in (row if isinstance(row, list) else [row])]
            check_ids("target", classes, self._outputs)

    def _start_embeddings(self, embeddings: Mapping[Any, MatrixLike]) -> None:
        if not hasattr(embeddings, "items") or self.vocab is None:
            raise ValueError(
                "embeddings maps tokens to vectors, and needs vocab to list the tokens"
            )
        ids = {token: i for i, token in enumerate(self.vocab)}
        for token, values in embeddings.items():
            vector = Matrix(values)
            if token not in ids:
                raise ValueError(f"embeddings has {token!r}, which is not in vocab")
            if vector.shape != (self.d_model,):
                raise ValueError(
                    f"the embedding of {token!r} has shape {vector.shape}, not ({self.d_model},)"
                )
            self.embedding.parameters()["weight"].value[ids[token]] = vector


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
        self.num_classes, self.multilabel = num_classes, multilabel
        super().__init__(num_layers, d_model, n_heads, vocab_size, max_seq_len, **options)

    @classmethod
    def from_parts(
        cls, stack: Stack, projection: Linear, max_seq_len: int, *, multilabel: bool = False
    ) -> "Classifier":
        """It projects the mean of the stack's features."""
        model = bare(cls)
        model._assemble(stack, Pooling(dtype=projection.dtype), projection, max_seq_len)
        model.num_classes, model.multilabel = projection.weight.shape[1], multilabel
        return model

    @property
    def _outputs(self) -> int:
        return self.num_classes
