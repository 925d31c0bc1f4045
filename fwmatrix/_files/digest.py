"""Checksums that show a damaged safetensors file: one for its header, and one for each tensor.

They are CRC-32s, which find every flipped bit and cost little. They are no defence against someone
who edits the file on purpose.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

KEY, MARK = "fwmatrix_digest", "fwmatrix-crc32 "


def digest_of(metadata: Mapping[str, str], tensors: Mapping[str, tuple[str, Any, int]]) -> str:
    """`tensors` gives each one's dtype as safetensors names it, its shape, and its bytes' CRC."""
    others = {key: value for key, value in metadata.items() if key != KEY}
    header = zlib.crc32(json.dumps([others, tensors], sort_keys=True).encode())
    return MARK + " ".join(
        f"{crc:08x}" for crc in [header, *(tensors[n][2] for n in sorted(tensors))]
    )


def recorded_crcs(metadata: Mapping[str, str], entries: Mapping[str, Any]) -> dict[str, int] | None:
    """Each tensor's, if the header is sound; an empty dict if there is no digest; or else None."""
    # By its key or by its mark, so that damage to one does not make it a file without a digest.
    if KEY not in metadata and not any(value.startswith(MARK) for value in metadata.values()):
        return {}
    try:
        listed = metadata[KEY].split()[2:]
        crcs = {name: int(crc, 16) for name, crc in zip(sorted(entries), listed, strict=True)}
    except (KeyError, ValueError):
        return None
    tensors = {name: (e["dtype"], e["shape"], crcs[name]) for name, e in entries.items()}
    return crcs if digest_of(metadata, tensors) == metadata[KEY] else None
