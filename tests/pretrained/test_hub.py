"""Fetching from a mirror of our own, which serves files and answers 404 for anything else."""

import hashlib
import json
import os
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sklearn.base import clone

from transformer import SentenceEncoder, TextGenerator

LOSS = """
from transformer import TextGenerator
print(TextGenerator.from_pretrained("some/model").loss("the cat"))
"""
TUNE = """
from transformer import TextGenerator
TextGenerator.from_pretrained("some/model").fit("the cat", lora=1, epochs=1).save_adapter({options})
TextGenerator.from_pretrained({options}, local_files_only=True)
"""
PROGRAM = """
from transformer import SentenceEncoder
print(SentenceEncoder.from_pretrained("some/model", {options}).encode(["the cat"]).tolist())
"""


@pytest.fixture
def fetch(tmp_path):
    """Runs PROGRAM against a mirror of a folder: (the process, the files that it asked for)."""

    def fetch(folder, options="", program=PROGRAM, **environment):
        asked, finished = [], threading.Event()

        class Mirror(BaseHTTPRequestHandler):
            def do_HEAD(self):
                name = self.path.partition("/some/model/resolve/")[2].partition("/")[2]
                asked.extend([name] * bool(name))
                if (folder / "down").exists():
                    self.send_error(503)
                    return b""
                if (folder / "hung").exists():
                    finished.wait()
                    return b""
                if "/tree/" in self.path and (folder / "lists").exists():
                    files = (f.relative_to(folder) for f in folder.glob("*/*.jinja"))
                    listed = [{"type": "file", "path": str(f), "size": 1, "oid": ""} for f in files]
                    self.send_response(200)
                    self.end_headers()
                    return json.dumps(listed).encode()
                if (folder / "private").exists() and self.headers["Authorization"] != "Bearer key":
                    self.send_error(401)
                    return b""
                if not (folder / name).is_file():
                    self.send_error(404)
                    return b""
                body = (folder / name).read_bytes()
                self.send_response(200)
                self.send_header("X-Repo-Commit", "a" * 40)
                self.send_header("ETag", hashlib.sha256(body).hexdigest())
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                is_cut = (folder / "cut").exists() and name.endswith(".safetensors")
                return body[: len(body) // 2] if is_cut else body

            def do_GET(self):
                self.wfile.write(self.do_HEAD())

        with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
            environment |= {"HF_HOME": str(tmp_path / "cache")}
            environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
            command = [sys.executable, "-c", program.format(options=options)]
            run = subprocess.run(
                command, env=os.environ | environment, capture_output=True, text=True, timeout=200
            )
            finished.set()
            server.shutdown()
        return run, asked

    return fetch


def test_files_come_by_name_and_then_serve_offline(publish, fetch):
    folder, _ = publish("BertModel", saving={"max_shard_size": "20KB"})
    expected = f"{SentenceEncoder.from_pretrained(folder).encode(['the cat']).tolist()}\n"
    run, asked = fetch(folder)
    assert (run.stdout, asked[0]) == (expected, "config.json"), run.stderr
    run, asked = fetch(folder, HF_HUB_OFFLINE="1")
    assert (run.stdout, asked) == (expected, []), run.stderr


def test_an_adapter_is_fetched_by_name(publish, fetch, tmp_path):
    llm = TextGenerator.from_pretrained(publish("LlamaForCausalLM")[0], lr=0.1, verbose=False)
    llm.fit("the cat sat", lora=1, epochs=2).save_adapter(tmp_path / "adapter")
    run, _ = fetch(tmp_path / "adapter", program=LOSS)
    assert float(run.stdout) == pytest.approx(llm.loss("the cat"), abs=1e-4), run.stderr


def test_an_adapter_names_its_base_on_the_hub_with_the_commit(publish, fetch, tmp_path):
    run, _ = fetch(publish("LlamaForCausalLM")[0], repr(str(tmp_path / "adapter")), TUNE)
    assert run.returncode == 0, run.stderr
    options = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (options["base_model_name_or_path"], options["revision"]) == ("some/model", "a" * 40)


def test_a_cut_download_is_an_error_and_shards_may_have_any_names(publish, fetch):
    folder, _ = publish("BertModel", saving={"max_shard_size": "20KB"})
    expected = f"{SentenceEncoder.from_pretrained(folder).encode(['the cat']).tolist()}\n"
    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text().replace('"model-', '"part-'))
    for shard in list(folder.glob("model-*")):
        shard.rename(folder / shard.name.replace("model-", "part-"))
    (folder / "cut").touch()
    assert "OSError: " in fetch(folder)[0].stderr
    (folder / "cut").unlink()
    run, _ = fetch(folder)
    assert run.stdout == expected, run.stderr


def test_an_unsupported_family_is_refused_before_its_weights_are_fetched(publish, fetch, edit_json):
    folder, _ = publish("BertModel")
    edit_json(folder / "config.json", model_type="mamba")
    run, asked = fetch(folder)
    assert "model_type = 'mamba'" in run.stderr
    assert not any("safetensors" in name for name in asked)


def test_a_token_a_cache_of_ones_own_and_local_files_only(publish, fetch, tmp_path):
    folder, _ = publish("BertModel")
    (folder / "private").touch()
    own = f"cache_dir={str(tmp_path / 'own')!r}"
    run, _ = fetch(folder, f"{own}, token='key'")
    assert run.stdout.startswith("[["), run.stderr
    again, asked = fetch(folder, f"{own}, local_files_only=True")
    assert (again.stdout, asked) == (run.stdout, []), again.stderr
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


def test_a_token_is_never_saved_pickled_or_shown(publish, tmp_path):
    encoder = SentenceEncoder.from_pretrained(publish("BertModel")[0], token="secret-key")
    encoder.save(tmp_path / "file")
    shown = f"{encoder} {vars(encoder)} {encoder.get_params()}".encode()
    for record in (shown, pickle.dumps(encoder), (tmp_path / "file").read_bytes()):
        assert b"secret-key" not in record
    assert clone(encoder)._access.token == "secret-key"


@pytest.mark.parametrize("lost", ["modules.json", "1_Pooling"])
def test_a_partial_cache_is_refused_offline(publish, fetch, tmp_path, lost):
    folder, _ = publish("BertModel")
    SentenceEncoder.from_pretrained(folder, normalize=True).save_pretrained(tmp_path / "hub")
    assert json.loads(fetch(tmp_path / "hub")[0].stdout)
    (cached,) = (tmp_path / "cache").glob(f"hub/*/snapshots/*/{lost}")
    (cached / "config.json" if cached.is_dir() else cached).unlink()
    run, _ = fetch(tmp_path / "hub", HF_HUB_OFFLINE="1")
    assert (run.stdout, "the cache has no" in run.stderr) == ("", True)


def test_a_cached_model_asks_a_mirror_that_is_down_only_once(publish, fetch):
    folder, _ = publish("BertModel")
    first, _ = fetch(folder)
    assert first.stdout.startswith("[["), first.stderr
    for state in ("down", "hung"):
        (folder / state).touch()
        run, asked = fetch(folder)
        assert (run.stdout, asked) == (first.stdout, ["config.json"]), run.stderr
        (folder / state).unlink()


@pytest.mark.parametrize(("lists", "name"), [(True, "poem"), (False, "tool_use")])
def test_further_chat_templates_are_fetched(publish, fetch, tmp_path, lists, name):
    folder, _ = publish("LlamaForCausalLM")
    (folder / "additional_chat_templates").mkdir()
    (folder / (template := f"additional_chat_templates/{name}.jinja")).write_text("the cat")
    if lists:
        (folder / "lists").touch()
    program = "import transformer as t; t.TextGenerator.from_pretrained('some/model')"
    run, _ = fetch(folder, repr(str(tmp_path / "out")), program + ".save_pretrained({options})")
    assert (tmp_path / "out" / template).read_text() == "the cat", run.stderr
