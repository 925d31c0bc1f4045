import json
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from transformer.commands import main
from transformer.commands.serving import id_of
from transformer.serving.listening import bound


@pytest.mark.posix
def test_it_says_where_it_listens_and_finishes_its_requests_at_sigterm(
    tool_checkpoint, tasks, tmp_path, endless, until
):
    tasks["router"].save(router := tmp_path / "router.safetensors")
    command = [sys.executable, "-m", "transformer", "serve", tool_checkpoint, router, "--port=0"]
    command += ["--precision=int8", "--api-key=sesame", "--cache-bytes=0"]
    body = endless | {"model": "caller", "prompt": "secret", "max_tokens": 200}

    def has_stopped_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0

    def with_a_signal_within():
        yield json.dumps(body | {"stream": True}).encode()
        assert client.get("/health").status_code == 200  # by when that request has begun
        process.send_signal(signal.SIGTERM)
        until(has_stopped_listening)

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            first = process.stderr.readline()
            (url,) = re.findall(r"^serving caller, router at (http://127\.0\.0\.1:\d+)$", first)
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                assert client.get("/secret").status_code == 401
                client.headers["authorization"] = "Bearer sesame"
                client.post("/v1/completions", json=body | {"max_tokens": 1}).raise_for_status()
                last = client.post("/v1/completions", content=with_a_signal_within())
            log = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert last.text.endswith("data: [DONE]\n\n") and process.returncode == 0
    assert "completion_tokens=200 cached_tokens=0" in log.splitlines()[-1]
    assert len(log.splitlines()) == 4 and "secret" not in log and "sesame" not in log


@pytest.fixture
def refused(capsys):
    def refused(*arguments):
        assert main(["serve", *map(str, arguments)]) == 1
        return capsys.readouterr().err

    return refused


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "0"])
def test_another_address_needs_a_key(refused, tool_checkpoint, monkeypatch, host):
    """No socket is ever made, so nothing could listen."""

    def no_socket(*_):
        raise OSError(0, "it got as far as a socket")

    monkeypatch.setattr(socket, "socket", no_socket)
    assert "needs a key; give --api-key" in refused(tool_checkpoint, "--host", host)
    assert "a key must be" in refused(tool_checkpoint, "--host", host, "--api-key=")
    assert "as far as a socket" in refused(tool_checkpoint, "--host", host, "--api-key=a")
    monkeypatch.setenv("FWMATRIX_API_KEY", "a")
    assert "as far as a socket" in refused(tool_checkpoint, "--host", host)


def test_a_socket_that_cannot_be_bound_is_closed():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError) as raised:
        bound(*taken.getsockname(), api_key=None)
    assert raised.traceback[-1].locals["listener"].fileno() == -1


def test_mistakes_are_told_at_the_start(refused, tasks, tool_checkpoint, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: " in refused(tool_checkpoint, "--port", port)
    assert "from 0 to 65535" in refused(tool_checkpoint, "--port=65536")
    assert "both have the id caller" in refused(tool_checkpoint, tool_checkpoint)
    tasks["router"].save(saved := tmp_path / "saved")
    assert "--cache-bytes is for a generator" in refused(saved, "--port=0", "--cache-bytes=1")
    tasks["router"].model.save(saved)
    assert "this needs a TextClassifier or" in refused(saved, "--port=0")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert '".[serve]"' in refused(tool_checkpoint)


def test_ids(tmp_path, monkeypatch):
    (folder := tmp_path / "Qwen2.5-0.5B").mkdir()
    (folder / "a.v2.safetensors").touch()
    monkeypatch.chdir(folder)
    names = ".", f"{folder}/", "a.v2.safetensors", "org/model.name"
    assert list(map(id_of, names)) == ["Qwen2.5-0.5B", "Qwen2.5-0.5B", "a.v2", "org/model.name"]


def test_importing_transformer_imports_no_server():
    code = "import sys, transformer; transformer.serving.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"starlette", "pydantic", "uvicorn", "transformer.serving.routes"} & {*loaded}
