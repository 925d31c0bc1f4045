"""A model as a table."""

from .module import Module
from .structure import Contents


def summary(model: Module) -> str:
    """A row for each module that holds parameters of its own, and the totals."""
    contents = Contents(model)
    shapes: dict[str, list[str]] = {}
    counts = dict.fromkeys(contents.modules, 0)
    for name, parameter in contents.parameters.items():
        owner = max((m for m in contents.modules if name.startswith(f"{m}.")), key=len, default="")
        shape = " x ".join(map(str, parameter.shape))
        shapes.setdefault(owner, []).append(f"{name.removeprefix(owner).lstrip('.')} {shape}")
        counts[owner] += parameter.stored.size

    rows = [("part", "type", "weights", "count")]
    for owner, listed in shapes.items():
        kind = type(contents.modules[owner]).__name__
        rows.append((owner or "(its own)", kind, ", ".join(listed), f"{counts[owner]:,}"))
    part, kind_width, weights, count = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"{a:{part}}  {b:{kind_width}}  {c:{weights}}  {d:>{count}}" for a, b, c, d in rows]
    rule = "-" * len(lines[0])

    total = f"{type(model).__name__}: {sum(counts.values()):,} parameters in {model.dtype}"
    if frozen := sum(p.stored.size for p in contents.parameters.values() if not p.trainable):
        total += f", of which {frozen:,} are frozen"
    return "\n".join([lines[0], rule, *lines[1:], rule, total])
