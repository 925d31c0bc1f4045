import copy
import pickle

import pytest

from fwmatrix import Matrix
from transformer.layers.cache import KeyValueCache


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda cache: pickle.loads(pickle.dumps(cache))])
@pytest.mark.parametrize("rows", [[0, 1], [1, 1]])
def test_a_copy_goes_on_as_the_original_does(clone, rows):
    cache, queries = KeyValueCache(), Matrix.normal(2, 4, seed=0)
    cache.extend(Matrix.normal(5, 8, seed=1), [3, 2])
    cache.select(rows)
    twin = clone(cache)
    for seed in (2, 3):
        for each in (cache, twin):
            each.extend(Matrix.normal(2, 8, seed=seed), [1, 1])
        assert twin.attend(queries, 2, [1, 1], True) == cache.attend(queries, 2, [1, 1], True)


@pytest.mark.parametrize("rows", [1, 3])
def test_the_wrong_number_of_rows_changes_nothing(rows):
    cache = KeyValueCache()
    cache.extend(Matrix.ones(2, 8), [1, 1])
    with pytest.raises(ValueError, match=f"holds 2 rows, but {rows}"):
        cache.extend(Matrix.ones(rows, 8), [1] * rows)
    assert cache.lengths == [1, 1]
