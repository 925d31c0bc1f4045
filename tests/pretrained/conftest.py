"""Tiny checkpoints, and the peers' answers about them. None needs the network, or a peer."""

import itertools
import json

import pytest
from checkpoints import (
    PEERS,
    REFERENCES,
    Peer,
    layout_of,
    layout_saved_by,
    published_layout,
    write_layout,
)


@pytest.fixture(scope="session")
def hf():
    return pytest.importorskip("transformers")


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def publish(tmp_path):
    """Saves a model of a `transformers` class, with its tokenizer: (the folder, its Peer)."""

    def publish(kind, **options):
        write_layout(folder := tmp_path / "published", published_layout(kind, **options))
        return folder, Peer(folder, kind)

    return publish


@pytest.fixture
def recorded(request):
    """A peer's answer, which is kept under the test's name and the number of the question."""
    numbers = itertools.count(1)

    def recorded(ask, atol=0, also=()):
        key = f"{request.node.name} {next(numbers)}"
        return REFERENCES.answer(key, ask, [*PEERS, *also], atol)

    return recorded


@pytest.fixture
def resave(recorded):
    """Adds to a published folder what a peer's `save(another_folder)` writes differently."""

    def resave(folder, save, also=()):
        def changes():
            before = layout_of(folder)
            return {n: new for n, new in layout_saved_by(save).items() if new != before.get(n)}

        write_layout(folder, recorded(changes, also=also))

    return resave


@pytest.fixture
def edit_json():
    def edit(path, without=(), **changes):
        old = json.loads(path.read_text("utf-8")) if path.exists() else {}
        kept = {key: value for key, value in old.items() if key not in without}
        path.write_text(json.dumps(kept | changes))

    return edit


@pytest.fixture
def reopen(hf, torch, tmp_path):
    """`save_pretrained`, and what the live `transformers` makes of it, with no weight missing or
    unused: (the folder, its Peer)."""

    def reopen(task, auto_class):
        task.save_pretrained(folder := tmp_path / "handed back")
        peer = Peer(folder, auto_class)
        assert not any(peer.loaded[1].values()), peer.loaded[1]
        return folder, peer

    return reopen
