"""Tuning an encoder with sentence-transformers' model and losses, as its trainer does by default:
AdamW, a tenth of warm-up, a linear decay, and gradients clipped to 1. The trainer itself needs the
`datasets` library, and cannot end its schedule by the clock."""

import random
import time
from typing import Any


def trained_peer(
    name: str,
    pairs: list[tuple[str, str]],
    scores: list[float] | None,
    *,
    batch_size: int,
    rate: float,
    seed: int,
    minutes: float | None = None,
) -> Any:
    """After one epoch, or those `minutes`. With no scores, the rest of a batch are negatives."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import losses

    torch.manual_seed(seed)
    model = SentenceTransformer(name, device="cpu").train()
    kind = losses.CosineSimilarityLoss if scores else losses.MultipleNegativesRankingLoss
    loss, optimizer = kind(model), torch.optim.AdamW(model.parameters(), weight_decay=0, fused=True)
    order, began = random.Random(seed).sample(range(len(pairs)), len(pairs)), time.perf_counter()
    for start in range(0, len(order), batch_size):
        spent = (time.perf_counter() - began) / (60 * minutes) if minutes else 0
        if (done := max(start / len(order), spent)) >= 1:
            break
        optimizer.param_groups[0]["lr"] = rate * min(done / 0.1, (1 - done) / 0.9)
        rows = order[start : start + batch_size]
        sides = [model.preprocess([pairs[row][side] for row in rows]) for side in (0, 1)]
        loss(sides, torch.tensor([scores[row] for row in rows]) if scores else None).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()
