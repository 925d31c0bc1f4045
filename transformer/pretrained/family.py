"""What a family of checkpoints has to say: how to build its model, and its weights' names."""

import re
from collections.abc import Iterator, Mapping
from typing import ClassVar, Generic, NamedTuple, TypeVar

from fwmatrix import Matrix
from transformer.core import Contents, Module, Parameter, Seed
from transformer.layers import Embedding, FeedForward, Linear, Pooling, TiedProjection, fused_widths
from transformer.models.bert import Bert, Head

from .config import Config

ACTIVATIONS = {"relu": "relu", "relu2": "relu2", "silu": "silu", "swish": "silu", "tanh": "tanh"}
ACTIVATIONS |= dict.fromkeys(["gelu", "gelu_python"], "gelu")
ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")
ACTIVATIONS |= dict.fromkeys(["gelu_python_tanh", "gelu_accurate"], "gelu_tanh")
_GATED = {"silu": "swiglu", "gelu": "geglu", "gelu_tanh": "geglu_tanh", "relu": "reglu"}
GATED_ACTIVATIONS = {name: _GATED[ours] for name, ours in ACTIVATIONS.items() if ours in _GATED}

MOST_LAYERS, WIDEST_HEAD = 10_000, 1 << 16
TEXTS, TOKENS = "ForSequenceClassification", "ForTokenClassification"  # an encoder's kinds of head
AS_IN_FILE = "TokenizersBackend"  # a family's tokenizer, whatever class a checkpoint names
_REQUIRED_OF_ALL = {
    "quantization_config": None,
    "add_cross_attention": False,
    "pruned_heads": None,
    "per_layer_config": None,
}
_ENDINGS = {"weight": "weight", "bias": "bias", "gamma": "weight", "beta": "bias"}


class Tensor(NamedTuple):
    """One of theirs, as some of the last axis of one of our parameters."""

    name: str  # without the family's prefix
    in_head: bool  # and so never has it
    columns: slice
    is_transposed: bool
    shift: float  # what ours is, less theirs

    def shape_within(self, whole: tuple[int, ...]) -> tuple[int, ...]:
        """As a file holds it, where our parameter has the `whole` shape."""
        shape = (*whole[:-1], self.columns.stop - self.columns.start)
        return shape[::-1] if self.is_transposed else shape


class Family:
    """The constructor reads the configuration, and refuses whatever would change the outputs and
    is not honoured. It builds nothing, so that comes before any weight is fetched."""

    architecture: ClassVar[str]  # how its classes' names begin in `transformers`
    tokenizer: ClassVar[str]  # and its usual tokenizer's
    # Our modules to theirs, from the embedding on, with {} for a block's number. Several are joined
    # side by side, and one that starts with / belongs to a head.
    names: Mapping[str, str]
    prefix = ""  # before the other names, in a checkpoint with a head
    linear_is_transposed = True  # (d_out, d_in)
    gains_start_at = 0.0  # what is added to a norm's weight, to give its gain
    adopted_code: tuple[str, ...] = ()  # how its makers' entries in auto_map begin
    zeros: tuple[str, ...] = ()  # tensors that we have no place for, and that training leaves at 0

    vocab_size: int
    d_model: int
    max_seq_len: int

    def __init__(self, config: Config) -> None:
        config.require(_REQUIRED_OF_ALL)
        # A checkpoint's own code is refused, but for that which `transformers` has taken in.
        code = config.table("auto_map")
        if not all(str(name).startswith(self.adopted_code) for name in code.values()):
            raise config.unsupported("auto_map", code, "None")

    def tensors(
        self, model: Module, has_head: bool = True
    ) -> Iterator[tuple[Parameter, list[Tensor]]]:
        """Each parameter, with what it is made of."""
        fused, left_out = fused_widths(model), set() if has_head else Contents(model).of_heads()
        for name, parameter in model.parameters().items():
            if parameter in left_out:
                continue
            owner, _, kind = name.rpartition(".")
            pattern, numbers = re.sub(r"\.\d+\.", ".{}.", owner), re.findall(r"\.(\d+)\.", owner)
            if pattern not in self.names or kind not in _ENDINGS:
                raise ValueError(f"a {self.architecture} checkpoint has no place for {name}")
            sources = [source.format(*numbers) for source in self.names[pattern].split()]
            tensors, start, shift = [], 0, self.gains_start_at if kind == "gamma" else 0.0
            is_map = owner in fused and kind == "weight"
            widths = fused[owner] if len(sources) > 1 else parameter.shape[-1:]
            for source, width in zip(sources, widths, strict=True):
                in_head, columns = source.startswith("/"), slice(start, start + width)
                flipped = is_map and (self.linear_is_transposed or in_head)
                theirs = f"{source.lstrip('/')}.{_ENDINGS[kind]}"
                tensors.append(Tensor(theirs, in_head, columns, flipped, shift))
                start += width
            yield parameter, tensors


class EncoderFamily(Family):
    """Of models that give each token a vector, for a head to read."""

    heads: tuple[str, ...] = (TEXTS, TOKENS)  # the kinds that are read and written
    pooling, head_activation = "first", "tanh"  # of its head for texts
    last_id: int | None = None  # the token that must end a text, for that head to read
    sentence_pooling = "mean"  # unless the checkpoint says
    token_types = 0

    def encoder(self, head: Head, pooler: Module | None) -> Bert:
        raise NotImplementedError

    def check_head(self, kind: str) -> None:
        if kind not in self.heads:
            raise ValueError(
                f"the head of a {self.architecture}{kind} is not supported; choose a checkpoint of "
                "another family, such as BERT or ModernBERT"
            )

    def has_own_head(self, model: Bert) -> bool:
        """Whether it classifies texts as the family's class in `transformers` does."""
        if TEXTS not in self.heads or getattr(model.pooling, "mode", None) != self.pooling:
            return False
        heads = model.projection, self.new_head(TEXTS, 1, seed=0).projection
        found, own = (list(head.parameters()) if head is not None else [] for head in heads)
        return found == own

    def new_head(self, kind: str, count: int, seed: Seed) -> Head:
        """The family's own. That for texts starts by passing the pooled vector on."""
        width = self.d_model
        last = Linear(width, count, seed=seed)
        if kind == TOKENS:
            return Head(None, last, count)
        network = FeedForward(width, width, activation=self.head_activation, seed=0)
        network.linear1.weight.value, network.linear2 = Matrix.identity(width), last
        return Head(Pooling(self.pooling), network, count)


Writer = TypeVar("Writer", bound=Module, covariant=True)


class WriterFamily(Family, Generic[Writer]):
    """Of models that write text."""

    head_class = "ForCausalLM"  # how the name of its class in `transformers` ends
    ties_embeddings: bool  # unless the checkpoint holds a head that differs
    writes_tie = True  # whether tie_word_embeddings means that
    usual_end_id: int | None = None
    usual_source_length: int | None = None  # of an encoder-decoder, if below its max_seq_len

    def build(self, is_tied: bool) -> Writer:
        raise NotImplementedError

    def projection(self, embedding: Embedding, is_tied: bool) -> Module:
        if is_tied:
            return TiedProjection(embedding)
        return Linear(self.d_model, self.vocab_size, bias=False)


def layer_windows(config: Config, window: int | None, slides: list[bool]) -> list[int | None]:
    """Each layer's, by layer_types, or in an older checkpoint by whether it `slides`."""
    kinds: dict[str, int | None] = {"full_attention": None}
    kinds |= {"sliding_attention": window} if window else {}
    return config.per_layer("layer_types", [window if each else None for each in slides], kinds)


def in_blocks(ours: str, theirs: str, names: dict[str, str]) -> dict[str, str]:
    """The names within each block of a list."""
    return {
        f"{ours}.{{}}.{part}": " ".join(f"{theirs}.{{}}.{source}" for source in sources.split())
        for part, sources in names.items()
    }
