"""How TextGenerator and Translator build and train a model: by the recipe "muon" or "adam"."""

from typing import Any

from transformer.core.checks import check_choice
from transformer.core.module import Module
from transformer.layers.positions import PositionalEncoding
from transformer.models.transformer_seq2seq import TransformerSeq2Seq
from transformer.training.job import Job
from transformer.training.muon import Muon
from transformer.training.optimizers import Adam, Optimizer
from transformer.training.schedules import LinearDecay

_BRANCH_ENDS = "attention.output.weight", "feed_forward.linear2.weight"


def recipe_of(task: Any, job: Job, warm_start: bool | None, lora: int | None) -> str:
    """The task's `recipe`. By default, whatever was begun with Adam or chosen for it stays so."""
    if task.recipe is not None:
        check_choice("recipe", task.recipe, ("muon", "adam"))
        return str(task.recipe)
    if job.saved is not None:
        return "muon" if job.saved.state["settings"].get("optimizer") == "Muon" else "adam"
    if task.lr is not None or task.pretrained is not None or lora is not None:
        return "adam"
    if warm_start and task._model is not None:
        has_norms = any(".query_norm." in name for name in task._model.parameters())
        return "muon" if has_norms else "adam"
    return "muon" if getattr(task, "architecture", "transformer") == "transformer" else "adam"


def muon_blocks(d_model: int, n_heads: int) -> dict[str, Any]:
    """A model's keywords. Norms of the queries and keys let it bear a high rate."""
    positions = "sinusoidal" if n_heads and d_model % (2 * n_heads) else "rotary"  # turns pairs
    blocks = {"qk_norm": True, "activation": "relu2", "norm": "rms", "bias": False}
    return blocks | {"positions": positions}


def start_as_identity(model: Module) -> None:
    """Each block adds nothing at first."""
    for name, parameter in model.parameters().items():
        if name.endswith(_BRANCH_ENDS):
            parameter.value[...] = 0


def suit_to_translation(model: TransformerSeq2Seq, max_seq_len: int) -> None:
    """What a translator with those blocks needs besides."""
    model.source_embedding.weight.value *= 0.4  # as the head, it would foretell the token just read
    for block in model.decoder:  # no norm bounds these scores
        block.cross_attention.scale = model.n_heads / model.d_model
    # Rotations tell the cross-attention nothing of the order.
    model.source_positions = PositionalEncoding(model.d_model, max_seq_len)
    model.target_positions = PositionalEncoding(model.d_model, max_seq_len)


def new_optimizer(recipe: str, peak: float, steps: int, beta2: float) -> Optimizer:
    rate = LinearDecay(peak, steps, warmup_steps=steps // 16)
    options: dict[str, Any] = {"beta2": beta2, "weight_decay": 0.05, "clip_norm": 1.0}
    return Muon(rate, momentum=0.9, **options) if recipe == "muon" else Adam(rate, **options)
