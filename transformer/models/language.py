"""The causal language model."""

import copy
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from fwmatrix import Generator, Matrix, nn
from fwmatrix.typing import DTypeLike
from transformer import decoding
from transformer.core import IdRows, Module, Seed, bare, bypassable, check_sizes
from transformer.layers import (
    Embedding,
    KeyValueCache,
    Linear,
    TiedProjection,
    check_length,
    watch_attention,
)
from transformer.training import UNSCORED, Column, Model, Objective, Prediction

from . import tokens
from .batch import (
    PadId,
    Row,
    TokenBatch,
    calibration_batch,
    check_ids,
    check_padding,
    id_lists,
    random_ids,
    unpadded,
)
from .reader import ModelReader, own_caches
from .stack import InStack, Stack, uniform_stack

OWN_TOKENS, OWN_LENGTH = 8192, 256  # of the text that it writes to be calibrated, and of each row


class LanguageModel(Model):
    """Embeddings times sqrt(d_model), plus positions; causal blocks; and at each position, a
    projection to the vocabulary. For training, y has the id that follows each one of x, or -100
    where that is not to count.

    With `tie_embeddings`, the projection uses the embedding's weight; otherwise it has a bias as
    the blocks do, unless `projection_bias` says. The other keywords are Transformer's.
    """

    embedding = InStack[Embedding]()
    positions = InStack[Module | None]()
    relative_positions = InStack[Module | None]()
    embedding_norm = InStack[Module | None]()
    embedding_dropout = InStack[Module | None]()
    blocks = InStack[list[Module]]()
    final_norm = InStack[Module | None]()

    projection: Module
    pad_id = PadId()
    _has_classes = False

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        n_heads: int,
        vocab_size: int,
        max_seq_len: int,
        *,
        positions: str = "learned",
        tie_embeddings: bool = False,
        projection_bias: bool | None = None,
        pad_id: int | None = None,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
        **options: Any,
    ) -> None:
        super().__init__(dtype=dtype)
        seed = Generator(seed)
        self._stack = uniform_stack(
            num_layers, d_model, n_heads, vocab_size, max_seq_len, seed, is_scaled=True,
            causal=True, positions=positions, dtype=dtype, **options,
        )  # fmt: skip
        bias = options.get("bias", True) if projection_bias is None else projection_bias
        self.projection = (
            TiedProjection(self.embedding)
            if tie_embeddings
            else Linear(d_model, vocab_size, bias=bias, dtype=dtype, seed=seed)
        )
        self.num_layers, self.d_model, self.n_heads = num_layers, d_model, n_heads
        self.vocab_size, self.max_seq_len = vocab_size, max_seq_len
        self.pad_id, self.shuffler = pad_id, Generator(seed)

    @classmethod
    def from_parts(cls, stack: Stack, projection: Module, max_seq_len: int) -> "LanguageModel":
        """The stack's blocks must be causal, and may all differ."""
        model = bare(cls)
        model._stack, model.projection, model.dtype = stack, projection, projection.dtype
        model.vocab_size, model.d_model = stack.table_shape
        model.max_seq_len, model.pad_id = max_seq_len, None
        return model

    @bypassable
    def forward(self, x: IdRows) -> Matrix:
        """(batch, seq, vocab_size): the probabilities of the token after each one of x."""
        return nn.softmax(tokens.padded_logits(self, [x], self.pad_id))

    def logits(self, x: IdRows) -> Matrix:
        """`forward` before its softmax."""
        return tokens.padded_logits(self, [x], self.pad_id)

    def predict(self, x: IdRows, *, batch_size: int = 64) -> Matrix:
        """What `forward` gives, without dropout, and a batch at a time."""
        return tokens.predict(self, [x], batch_size)

    def generate(
        self,
        x: IdRows,
        max_new_tokens: int = 100,
        *,
        end_id: decoding.Ends = None,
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
        check_ids("end_id", decoding.as_ids(end_id), self.vocab_size)
        prompts = [list(row[unpadded(row, self.pad_id)]) for row in id_lists(x, "x")]
        if [] in prompts:
            raise ValueError(f"prompt {prompts.index([])} is empty, and needs at least one id")
        check_length(max(map(len, prompts), default=0), self.max_seq_len)
        searches: list[decoding.Search]
        if beam_size == 1:
            sampler = partial(
                decoding.Sampler, temperature=temperature, top_k=top_k, top_p=top_p,
                repetition_penalty=repetition_penalty, seed=Generator(seed),
            )  # fmt: skip
            searches = [
                decoding.Request(prompt, max_new_tokens, end_id, sampler=sampler())
                for prompt in prompts
            ]
        elif temperature or repetition_penalty != 1:
            raise ValueError("a beam takes neither a temperature nor a repetition_penalty")
        else:
            searches = [
                decoding.likeliest(
                    prompt, max_new_tokens, end_id, beam_size, length_penalty=length_penalty
                )
                for prompt in prompts
            ]
        engine = decoding.Engine(self, most_rows=beam_size * len(prompts), use_cache=use_cache)
        return engine.complete(searches)

    def attention_weights(self, ids: Sequence[int]) -> list[Matrix]:
        """For one sequence, each block's (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.logits, [ids])

    def get_head(self) -> Module:
        return self.projection

    def _features(self, *batches: TokenBatch, caches: Sequence[KeyValueCache] = ()) -> Matrix:
        return self._stack.forward(batches[0].within(self.max_seq_len), caches=caches)

    def _calibrate(self, text: list[list[int]] | None) -> None:
        self._features(calibration_batch(text, self.vocab_size, self.max_seq_len))

    def _own_text(self) -> list[list[int]]:
        """Drawn from its own probabilities, by a copy in int8, which is faster."""
        writer, length = copy.deepcopy(self).pack("int8"), min(OWN_LENGTH, self.max_seq_len)
        writer.pad_id = None
        starts = [[i] for i in random_ids(OWN_TOKENS // length, self.vocab_size)]
        texts = writer.generate(starts, length, temperature=1.0, seed=0)
        return [(start + text)[:length] for start, text in zip(starts, texts, strict=True)]

    def _reader(self, use_cache: bool) -> ModelReader:
        attentions = (getattr(block, "attention", block) for block in self.blocks)
        breaks = {length for each in attentions for length in getattr(each, "cache_breaks", ())}
        return ModelReader(self, use_cache, self.vocab_size, self.max_seq_len, sorted(breaks))

    def _read(self, rows: list[decoding.Row], new: TokenBatch) -> Matrix:
        return self._features(new, caches=own_caches(rows, len(self.blocks)))

    def _prediction(self, x: Column, y: Column) -> Prediction:
        inputs, targets = self._examples(x, y)
        return tokens.prediction(self, [inputs], targets)

    def _examples(self, x: IdRows, y: IdRows) -> tuple[list[Row], list[Row]]:
        """Without padding."""
        inputs, targets = list(id_lists(x, "x")), list(id_lists(y, "y"))
        tokens.check_pairs(inputs, targets)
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
        return inputs, targets

    def _check_data(self, x: Column, y: Column, objective: Objective) -> None:
        inputs, targets = self._examples(x, y)
        check_length(max(map(len, inputs)), self.max_seq_len)
        check_ids("id", list(chain.from_iterable(inputs)), self.vocab_size)
        counted = [t for t in chain.from_iterable(targets) if t not in (self.pad_id, UNSCORED)]
        check_ids("target", counted, self.vocab_size)
        check_padding(self, x)
