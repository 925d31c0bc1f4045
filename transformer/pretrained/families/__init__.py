"""The families, by the `model_type` in a checkpoint's config.json."""

from collections.abc import Mapping
from typing import TypeVar

from transformer.core import Json
from transformer.models.language import LanguageModel
from transformer.models.transformer_seq2seq import TransformerSeq2Seq
from transformer.pretrained.config import Config
from transformer.pretrained.family import EncoderFamily, Family, WriterFamily
from transformer.pretrained.folder import Folder

from .bart import BartEncoder, BartWriter
from .bert import Bert
from .distilbert import DistilBert
from .gemma3 import Gemma3, Gemma3Encoder
from .gpt2 import GPT2
from .llama import Llama
from .mistral import Mistral
from .modernbert import ModernBert
from .mpnet import MPNet
from .phi3 import Phi3
from .qwen import Qwen2, Qwen3
from .roberta import Roberta, XLMRoberta
from .smollm3 import SmolLM3
from .t5 import T5

_LLAMAS = {
    "llama": Llama,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "mistral": Mistral,
    "phi3": Phi3,
    "smollm3": SmolLM3,
}
ENCODERS: dict[str, type[EncoderFamily]] = {
    "bert": Bert,
    "distilbert": DistilBert,
    "roberta": Roberta,
    "xlm-roberta": XLMRoberta,
    "mpnet": MPNet,
    "modernbert": ModernBert,
    "bart": BartEncoder,
    **_LLAMAS,
    "gemma3_text": Gemma3Encoder,
}
DECODERS: dict[str, type[WriterFamily[LanguageModel]]]
DECODERS = {"gpt2": GPT2, **_LLAMAS, "gemma3_text": Gemma3}
ENCODER_DECODERS: dict[str, type[WriterFamily[TransformerSeq2Seq]]]
ENCODER_DECODERS = {"t5": T5, "bart": BartWriter}
FAMILIES: dict[str, type[Family]] = {**DECODERS, **ENCODER_DECODERS, **ENCODERS}

Kind = TypeVar("Kind", bound=Family)


def family_of(folder: Folder, families: Mapping[str, type[Kind]]) -> Kind:
    """It must be one of these, and able to run this configuration."""
    if folder.has("adapter_config.json"):
        raise ValueError(
            f"{folder.name} has an adapter_config.json beside a model, which may or may not have "
            "that adapter merged into it; give each a folder of its own"
        )
    config, kind = folder.checked(), folder.config.get("model_type")
    if not isinstance(kind, str) or kind not in families:
        raise config.unsupported("model_type", kind, f"{' or '.join(families)}, for this task,")
    return families[kind](config)


def family_in(source: Json, families: Mapping[str, type[Kind]]) -> Kind:
    """Of a checkpoint that has been read; see `Folder.source`."""
    config = source["config.json"]
    return families[config["model_type"]](Config("the checkpoint", config))
