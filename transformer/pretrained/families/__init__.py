"""The families, by the `model_type` in a checkpoint's config.json."""

from typing import Any

from transformer.pretrained.family import Family
from transformer.pretrained.folder import Folder

from .bert import BERT
from .distilbert import DISTILBERT
from .gpt2 import GPT2
from .llama import LLAMA, QWEN2, QWEN3
from .mpnet import MPNET
from .roberta import ROBERTA, XLM_ROBERTA
from .t5 import T5

FAMILIES = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "mpnet": MPNET,
    "gpt2": GPT2,
    "llama": LLAMA,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "t5": T5,
}


def family_of(folder: Folder, model: type) -> Family:
    """It must be one that gives that class of ours, and that can run this configuration."""
    if folder.has("adapter_config.json"):
        raise ValueError(
            f"{folder.name} has an adapter_config.json, which is not read; merge the adapter with "
            "peft's merge_and_unload, save that model, and give its folder"
        )
    kind = folder.config.get("model_type")
    kinds = [name for name, family in FAMILIES.items() if family.model is model]
    if kind not in kinds:
        raise folder.unsupported("model_type", kind, f"{' or '.join(kinds)}, for this task,")
    FAMILIES[kind].keywords(folder)
    return FAMILIES[kind]


def family_in(source: dict[str, Any]) -> Family:
    """Of a checkpoint that has been read; see `Folder.source`."""
    return FAMILIES[source["config.json"]["model_type"]]
