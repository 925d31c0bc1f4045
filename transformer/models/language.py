"""The causal language model."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from fwmatrix import Generator, Matrix
from transformer import decoding
from transformer.layers.blocks import EncoderBlock
from transformer.layers.cache import KeyValueCache, with_cache
from transformer.layers.dropout import Dropout
from transformer.layers.embedding import Embedding, TiedProjection
from transformer.layers.inspection import watch_attention
from transformer.layers.linear import Linear
from transformer.layers.module import Module, Seed, check_sizes
from transformer.layers.norm import LayerNorm
from transformer.layers.positions import LearnedPositions, PositionalEncoding, check_length

from .packing import Packed, check_ids, check_pad_id, id_lists, unpadded, warn_if_zero_padded
from .states import Cached, Sliding, Uncached
from .tokens import TokenModel, check_pairs


class LanguageModel(TokenModel):
    """Embeddings times sqrt(d_model), plus positions; causal blocks; and at each position, a
    projection to the vocabulary. For training, y has the id that follows each one of x.

    `positions` is "learned" or "sinusoidal". With `tie_embeddings`, the projection uses the
    embedding's weight. The other keywords are Transformer's.
    """

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        n_heads: int,
        vocab_size: int,
        max_seq_len: int,
        *,
        d_ff: int | None = None,
        dropout: float = 0.0,
        norm_first: bool = False,
        activation: str = "relu",
        positions: str = "learned",
        tie_embeddings: bool = False,
        pad_id: int | None = None,
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(num_layers=num_layers, d_model=d_model)
        check_pad_id(pad_id)
        if positions not in ("learned", "sinusoidal"):
            raise ValueError(f'positions must be "learned" or "sinusoidal", not {positions!r}')
        self.num_layers, self.d_model, self.n_heads = num_layers, d_model, n_heads
        self.vocab_size, self.max_seq_len, self.pad_id = vocab_size, max_seq_len, pad_id

        drawn: dict[str, Any] = {"dtype": dtype, "seed": Generator(seed)}
        block = {"dropout": dropout, "norm_first": norm_first, "activation": activation, **drawn}
        self.embedding = Embedding(
            vocab_size, d_model, std=d_model**-0.5, scale=d_model**0.5, **drawn
        )
        self.positions: Module = PositionalEncoding(d_model, max_seq_len, dtype=dtype)
        if positions == "learned":
            self.positions = LearnedPositions(d_model, max_seq_len, **drawn)
        self.embedding_dropout = Dropout(dropout, **drawn)
        self.blocks = [
            EncoderBlock(d_model, n_heads, d_ff, causal=True, **block) for _ in range(num_layers)
        ]
        self.final_norm: Module | None = LayerNorm(d_model, dtype=dtype) if norm_first else None
        if tie_embeddings:
            self.projection = TiedProjection.of(self.embedding)
        else:
            self.projection = Linear(d_model, vocab_size, **drawn)
        self._shuffler = Generator(drawn["seed"])

    def forward(self, x: Any) -> Matrix:
        """(batch, seq, vocab_size): the probabilities of the token after each one of x."""
        return self._padded([x], softmax=True)

    def logits(self, x: Any) -> Matrix:
        """`forward` before its softmax. A `backward` after it takes the logits' gradient."""
        return self._padded([x], softmax=False)

    def predict(self, x: Iterable[Any], *, batch_size: int = 64) -> Matrix:
        """What `forward` gives, without dropout, and a batch at a time."""
        return self._predict([x], batch_size)

    def generate(
        self,
        x: Iterable[Any],
        max_new_tokens: int = 100,
        *,
        end_id: int | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        beam_size: int = 1,
        length_penalty: float = 1.0,
        use_cache: bool = True,
        seed: Seed = None,
    ) -> list[list[int]]:
        """The new ids that follow each prompt, up to `end_id`, which is left out.

        It is greedy, unless a `temperature` makes it sample or a `beam_size` makes it search. Past
        `max_seq_len`, the window slides on by a quarter of that at a time.
        """
        check_sizes(max_new_tokens=max_new_tokens, beam_size=beam_size)
        check_ids("end_id", [] if end_id is None else [end_id], self.vocab_size)
        prompts = [list(row[unpadded(row, self.pad_id)]) for row in id_lists(x, "x")]
        if [] in prompts:
            raise ValueError(f"prompt {prompts.index([])} is empty, and needs at least one id")
        check_length(max(map(len, prompts), default=0), self.max_seq_len)
        search: decoding.Search = decoding.Sampling(
            prompts, max_new_tokens, end_id, repetition_penalty, seed,
            temperature=temperature, top_k=top_k, top_p=top_p,
        )  # fmt: skip
        if beam_size > 1:
            if temperature or repetition_penalty != 1:
                raise ValueError("a beam takes neither a temperature nor a repetition_penalty")
            limits = [max_new_tokens] * len(prompts)
            search = decoding.likeliest(limits, end_id, beam_size, length_penalty)
        return decoding.decode(self._start(len(prompts), use_cache), prompts, search)

    def attention_weights(self, ids: Any) -> list[Matrix]:
        """For one sequence, each block's (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.logits, [ids])

    def _features(self, *batches: Packed, caches: list[KeyValueCache] | None = None) -> Matrix:
        (batch,) = batches
        x = self.embedding.forward(batch.ids)
        x = self.positions.forward(x, lengths=batch.lengths, positions=batch.positions)
        x = self.embedding_dropout.forward(x)
        for i, block in enumerate(self.blocks):
            x = block.forward(x, **with_cache(caches and caches[i], lengths=batch.lengths))
        return x if self.final_norm is None else self.final_norm._consume(x)

    def _features_backward(self, d_features: Matrix) -> None:
        d = d_features if self.final_norm is None else self.final_norm.backward(d_features)
        for block in reversed(self.blocks):
            d = block.backward(d)
        self.embedding.backward(self.positions.backward(self.embedding_dropout.backward(d)))

    def _start(self, count: int, use_cache: bool = True) -> decoding.State:
        def window(rows: int) -> decoding.State:
            if not use_cache or self._is_customised():
                return Uncached(lambda _, ids: self._decoding_logits(ids), rows)
            caches = [KeyValueCache() for _ in self.blocks]
            return Cached(lambda new: self._features(new, caches=caches), self.projection, caches)

        return Sliding(window, count, self.max_seq_len)

    def _examples(self, x: Any, y: Any) -> tuple[list[list[Any]], list[Any]]:
        inputs, targets = list(id_lists(x, "x")), list(id_lists(y, "y"))
        check_pairs(inputs, targets)
        for i, (ids, answers) in enumerate(zip(inputs, targets, strict=True)):
            span = unpadded(ids, self.pad_id)
            if len(answers) != len(ids):  # they may be padded differently
                answers = answers[unpadded(answers, self.pad_id)]
                if len(answers) != len(ids[span]):
                    raise ValueError(
                        f"row {i} (counting from 0) has {len(ids[span])} ids in x but "
                        f"{len(answers)} in y, which needs one for each position"
                    )
                inputs[i], targets[i] = ids[span], answers
            else:
                inputs[i], targets[i] = ids[span], answers[span]
        return [inputs], targets

    def _check_data(self, x: list[Any], y: list[Any]) -> None:
        (inputs,), targets = self._examples(x, y)
        check_length(max(map(len, inputs)), self.max_seq_len)
        check_ids("id", list(chain.from_iterable(inputs)), self.vocab_size)
        counted = [target for target in chain.from_iterable(targets) if target != self.pad_id]
        check_ids("target", counted, self.vocab_size)
        if self.pad_id is None:
            warn_if_zero_padded(x)
