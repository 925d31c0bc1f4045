"""The families, by the `model_type` in a checkpoint's config.json."""

from collections.abc import Mapping
from typing import TypeVar

from transformer.core import Json
from transformer.models.transformer_seq2seq import TransformerSeq2Seq
from transformer.pretrained.config import Config
from transformer.pretrained.family import EncoderFamily, Family, WriterFamily
from transformer.pretrained.folder import Folder

from .bart import BartEncoder, BartWriter
from .bert import Bert
from .distilbert import DistilBert
from .gpt2 import GPT2
from .llama import Llama, Qwen2, Qwen3
from .mpnet import MPNet
from .roberta import Roberta, XLMRoberta
from .t5 import T5

ENCODERS: dict[str, type[EncoderFamily]] = {
    "bert": Bert,
    "distilbert": DistilBert,
    "roberta": Roberta,
    "xlm-roberta": XLMRoberta,
    "mpnet": MPNet,
    "bart": BartEncoder,
}
DECODERS = {"gpt2": GPT2, "llama": Llama, "qwen2": Qwen2, "qwen3": Qwen3}
ENCODER_DECODERS: dict[str, type[WriterFamily[TransformerSeq2Seq]]]
ENCODER_DECODERS = {"t5": T5, "bart": BartWriter}
FAMILIES: dict[str, type[Family]] = {**ENCODERS, **DECODERS, **ENCODER_DECODERS}

Kind = TypeVar("Kind", bound=Family)


def family_of(folder: Folder, families: Mapping[str, type[Kind]]) -> Kind:
    """It must be one of these, and able to run this configuration."""
    if folder.has("adapter_config.json"):
        raise ValueError(
            f"{folder.name} has an adapter_config.json, which is not read; merge the adapter with "
            "peft's merge_and_unload, save that model, and give its folder"
        )
    config, kind = folder.checked(), folder.config.get("model_type")
    if not isinstance(kind, str) or kind not in families:
        raise config.unsupported("model_type", kind, f"{' or '.join(families)}, for this task,")
    return families[kind](config)


def family_in(source: Json, families: Mapping[str, type[Kind]]) -> Kind:
    """Of a checkpoint that has been read; see `Folder.source`."""
    config = source["config.json"]
    return families[config["model_type"]](Config("the checkpoint", config))
