"""The networks that TextGenerator and Translator build, and the optimisers that train them."""

from dataclasses import dataclass

from fwmatrix import Generator
from transformer.core import Json, Module, check_choice, check_sizes
from transformer.layers import (
    CrossAttention,
    DecoderBlock,
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    Linear,
    MultiHeadAttention,
    PositionalEncoding,
    RMSNorm,
    TiedProjection,
)
from transformer.models.language import LanguageModel
from transformer.models.stack import Stack
from transformer.models.transformer_seq2seq import TransformerSeq2Seq
from transformer.training import Adam, Job, LinearDecay, Muon, Optimizer


@dataclass
class Architecture:
    """Pre-norm blocks with RMS norms, squared ReLU and no biases, each of which starts by adding
    nothing. Norms of the queries and keys let them bear a high rate."""

    num_layers: int
    d_model: int
    n_heads: int
    d_ff: int | None
    dropout: float
    seed: Generator

    def __post_init__(self) -> None:
        check_sizes(num_layers=self.num_layers, d_model=self.d_model, n_heads=self.n_heads)
        self.is_rotary = self.d_model % (2 * self.n_heads) == 0  # which turns pairs of features

    def language_model(self, vocab_size: int, max_seq_len: int) -> LanguageModel:
        blocks = [self._block(causal=True) for _ in range(self.num_layers)]
        stack = self._stack(
            self._embedding(vocab_size, 1), blocks, None if self.is_rotary else max_seq_len
        )
        projection = Linear(self.d_model, vocab_size, bias=False, seed=self.seed)
        return LanguageModel.from_parts(stack, projection, max_seq_len)

    def translator(self, vocab_size: int, max_seq_len: int) -> TransformerSeq2Seq:
        """It has sinusoidal positions too, as rotations tell the cross-attention nothing."""
        table = self._embedding(
            vocab_size, 0.4
        )  # as the head, it would foretell the token just read
        layers = range(self.num_layers)
        encoder = self._stack(table, [self._block(causal=False) for _ in layers], max_seq_len)
        decoder = self._stack(table, [self._decoder_block() for _ in layers], max_seq_len)
        return TransformerSeq2Seq.from_parts(encoder, decoder, TiedProjection(table), max_seq_len)

    def _embedding(self, vocab_size: int, size: float) -> Embedding:
        scale = self.d_model**0.5
        return Embedding(vocab_size, self.d_model, std=size / scale, scale=scale, seed=self.seed)

    def _stack(self, embedding: Embedding, blocks: list[Module], positions: int | None) -> Stack:
        return Stack(
            embedding,
            blocks,
            positions=PositionalEncoding(self.d_model, positions) if positions else None,
            embedding_dropout=Dropout(self.dropout, seed=self.seed),
            final_norm=RMSNorm(self.d_model),
        )

    def _block(self, causal: bool) -> Module:
        return EncoderBlock.from_parts(self._attention(causal), self._network(), **self._around(2))

    def _decoder_block(self) -> Module:
        scale = self.n_heads / self.d_model  # no norm bounds these scores
        across = CrossAttention(self.d_model, self.n_heads, scale=scale, bias=False, seed=self.seed)
        across.output.weight.value[...] = 0
        return DecoderBlock.from_parts(
            self._attention(True), across, self._network(), **self._around(3)
        )

    def _attention(self, causal: bool) -> Module:
        attention = MultiHeadAttention(
            self.d_model, self.n_heads, causal, rotary=self.is_rotary, qk_norm=True, bias=False,
            seed=self.seed,
        )  # fmt: skip
        attention.output.weight.value[...] = 0
        return attention

    def _network(self) -> Module:
        d_ff = 4 * self.d_model if self.d_ff is None else self.d_ff
        network = FeedForward(self.d_model, d_ff, activation="relu2", bias=False, seed=self.seed)
        network.linear2.weight.value[...] = 0
        return network

    def _around(self, steps: int) -> Json:
        norms = [RMSNorm(self.d_model) for _ in range(steps)]
        return {"norms": norms, "norm_first": True, "dropout": self.dropout, "seed": self.seed}


def chosen_recipe(job: Job, given: str | None, suits_muon: bool) -> str:
    recipe = job.choose("recipe", given, "muon" if suits_muon else "adam")
    check_choice("recipe", recipe, ("muon", "adam"))
    return recipe


def new_optimizer(recipe: str, peak: float, steps: int, beta2: float) -> Optimizer:
    rate = LinearDecay(peak, steps, warmup_steps=steps // 16)
    options: Json = {"beta2": beta2, "weight_decay": 0.05, "clip_norm": 1.0}
    return Muon(rate, momentum=0.9, **options) if recipe == "muon" else Adam(rate, **options)
