"""The causal language model."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any

from fwmatrix import Generator, Matrix, nn
from transformer.core.calls import traced
from transformer.core.checks import Seed, check_sizes
from transformer.decoding import search as searches
from transformer.decoding.states import Sliding
from transformer.layers.cache import KeyValueCache
from transformer.layers.inspection import watch_attention
from transformer.layers.positions import check_length
from transformer.training.losses import UNSCORED, Objective

from .batch import TokenBatch, check_ids, flatten, id_lists, unpadded, warn_if_zero_padded
from .stack import Stack, StackConfig
from .tokens import Features, TokenModel, check_pairs

PROBE_TOKENS = 128


class LanguageModel(TokenModel):
    """Embeddings times sqrt(d_model), plus positions; causal blocks; and at each position, a
    projection to the vocabulary. For training, y has the id that follows each one of x, or -100
    where that is not to count.

    With `tie_embeddings`, the projection uses the embedding's weight; otherwise it has a bias as
    the blocks do, unless `projection_bias` says. The other keywords are Transformer's.
    """

    embedding: Any
    blocks: list[Any]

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
        projection_bias: bool | None = None,
        pad_id: int | None = None,
        dtype: Any = "float32",
        seed: Seed = None,
        **options: Any,
    ) -> None:
        super().__init__(pad_id, dtype)
        config = StackConfig(
            num_layers=num_layers, d_model=d_model, n_heads=n_heads, vocab_size=vocab_size,
            max_seq_len=max_seq_len, d_ff=d_ff, dropout=dropout, norm_first=norm_first,
            activation=activation, positions=positions, causal=True, dtype=dtype,
            **{"embedding": "scaled", **options},
        )  # fmt: skip
        self.num_layers, self.d_model, self.n_heads = num_layers, d_model, n_heads
        self.vocab_size, seed = vocab_size, Generator(seed)
        Stack.build(config, seed).give_to(self)
        tied_to = self.embedding if tie_embeddings else None
        self.projection = config.new_projection(vocab_size, seed, tied_to, projection_bias)
        self._shuffler = Generator(seed)

    def forward(self, x: Any) -> Matrix:
        """(batch, seq, vocab_size): the probabilities of the token after each one of x."""
        return nn.softmax(self._padded([x]))

    @traced
    def logits(self, x: Any) -> Matrix:
        """`forward` before its softmax. A `backward` after it takes the logits' gradient."""
        return self._padded([x])

    def predict(self, x: Iterable[Any], *, batch_size: int = 64) -> Matrix:
        """What `forward` gives, without dropout, and a batch at a time."""
        return self._predict([x], batch_size)

    def generate(
        self,
        x: Iterable[Any],
        max_new_tokens: int = 100,
        *,
        end_id: searches.Ends = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        beam_size: int = 1,
        length_penalty: float = 1.0,
        use_cache: bool = True,
        seed: Seed = None,
    ) -> list[list[int]]:
        """The new ids that follow each prompt, up to `end_id` or one of a list, which is left out.

        It is greedy, unless a `temperature` makes it sample or a `beam_size` makes it search. Past
        `max_seq_len`, the window slides on by a quarter of that at a time.
        """
        check_sizes(max_new_tokens=max_new_tokens, beam_size=beam_size)
        check_ids("end_id", searches.as_ids(end_id), self.vocab_size)
        prompts = [list(row[unpadded(row, self.pad_id)]) for row in id_lists(x, "x")]
        if [] in prompts:
            raise ValueError(f"prompt {prompts.index([])} is empty, and needs at least one id")
        check_length(max(map(len, prompts), default=0), self.max_seq_len)
        search: searches.Search = searches.Sampling(
            prompts, max_new_tokens, end_id, repetition_penalty, seed,
            temperature=temperature, top_k=top_k, top_p=top_p,
        )  # fmt: skip
        if beam_size > 1:
            if temperature or repetition_penalty != 1:
                raise ValueError("a beam takes neither a temperature nor a repetition_penalty")
            limits = [max_new_tokens] * len(prompts)
            search = searches.likeliest(limits, end_id, beam_size, length_penalty)
        return searches.decode(self._start(len(prompts), use_cache), prompts, search)

    def attention_weights(self, ids: Any) -> list[Matrix]:
        """For one sequence, each block's (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.logits, [ids])

    def _features(self, *batches: TokenBatch) -> Any:
        return Stack.of(self).run(*batches)

    def _probe(self) -> None:
        """Random tokens show which features are large, nearly as well as text does."""
        draws = Matrix.uniform(min(PROBE_TOKENS, self.max_seq_len), seed=0, dtype="float64")
        ids = [int(draw * self.vocab_size) for draw in draws.tolist()]
        self._features(flatten([ids], None, None))

    def _start(self, count: int, use_cache: bool = True) -> Sliding:
        def cached() -> tuple[Features, list[KeyValueCache]]:
            caches = [KeyValueCache() for _ in self.blocks]
            return partial(Stack.of(self).run, caches=caches), caches

        window = partial(self._decoder, [], cached=cached if use_cache else None)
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

    def _check_data(self, x: Any, y: Any, objective: Objective) -> None:
        (inputs,), targets = self._examples(x, y)
        check_length(max(map(len, inputs)), self.max_seq_len)
        check_ids("id", list(chain.from_iterable(inputs)), self.vocab_size)
        counted = [t for t in chain.from_iterable(targets) if t not in (self.pad_id, UNSCORED)]
        check_ids("target", counted, self.vocab_size)
        if self.pad_id is None:
            warn_if_zero_padded(x)
