"""Checksums that show a damaged safetensors file: one for its header, and one for each tensor.

They are 64-bit XXH3 hashes, which cost much less than reading the bytes. They are no defence
against someone who edits the file on purpose.
"""

import json
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_64 as checksum

__all__ = ["KEY", "checksum", "digest_of", "recorded_sums"]

KEY, MARK = "fwmatrix_digest", "fwmatrix-xxh3 "


def digest_of(metadata: Mapping[str, str], tensors: Mapping[str, tuple[str, Any, str]]) -> str:
    """`tensors` gives each one's dtype as safetensors names it, its shape, and its checksum."""
    others = {key: value for key, value in metadata.items() if key != KEY}
    header = checksum(json.dumps([others, tensors], sort_keys=True).encode()).hexdigest()
    return MARK + " ".join([header, *(tensors[name][2] for name in sorted(tensors))])


def recorded_sums(metadata: Mapping[str, str], entries: Mapping[str, Any]) -> dict[str, str] | None:
    """Each tensor's, if the header is sound; an empty dict if there is no digest; or else None."""
    # By its key or by its mark, so that damage to one does not make it a file without a digest.
    if KEY not in metadata and not any(value.startswith(MARK) for value in metadata.values()):
        return {}
    listed = metadata.get(KEY, "").split()[2:]
    if KEY not in metadata or len(listed) != len(entries):
        return None
    sums = dict(zip(sorted(entries), listed, strict=True))
    tensors = {name: (e["dtype"], e["shape"], sums[name]) for name, e in entries.items()}
    return sums if digest_of(metadata, tensors) == metadata[KEY] else None
