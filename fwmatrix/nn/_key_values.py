"""What attention keeps of a sequence from one step of decoding to the next."""

from fwmatrix._matrix.matrix import concatenate
from fwmatrix.nn._attention import attention


class KeyValues:
    """One sequence's keys and values in one layer."""

    earliest = 0

    def __init__(self, room=0):
        self._rows = None

    def __len__(self):
        return 0 if self._rows is None else len(self._rows)

    @property
    def nbytes(self):
        return 0 if self._rows is None else self._rows.size * self._rows.dtype.itemsize

    def copy(self, length=None):
        other = KeyValues()
        other._rows = self._rows
        other.truncate(len(self) if length is None else length)
        return other

    def truncate(self, length):
        if not 0 <= length <= len(self):
            raise ValueError(f"cannot go back to {length} of {len(self)} tokens")
        self._rows = self._rows[:length] if length else None


def remember(caches, keys_values, lengths, *, kv_heads, window=None):
    """Appends flat keys and values, of which caches[i] gets lengths[i]."""
    done = 0
    for cache, length in zip(caches, lengths, strict=True):
        new = keys_values[done : done + length]
        cache._rows = new.copy() if cache._rows is None else concatenate([cache._rows, new])
        done += length


def cached_attention(q, caches, n_heads, *, lengths, **options):
    """`attention` of flat queries over what each cache has seen."""
    rows = concatenate([cache._rows for cache in caches if len(cache)])
    width, seen = rows.shape[1] // 2, [len(cache) for cache in caches]
    k, v = rows[:, :width], rows[:, width:]
    return attention(q, k, v, n_heads, lengths=lengths, key_lengths=seen, **options)
