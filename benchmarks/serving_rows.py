"""Time `fwmatrix serve` beside `llama-server -np 8`, with the same threads, and print a table.

Usage: python benchmarks/serving_rows.py [--llama-server PATH] [GROUP ...]

Only the server that is being timed runs; the others are stopped. For each row, llama-server gets
the fastest of its settings in a trial.
"""

import argparse
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from typing import Any

from llama_peer import KINDS, gguf_file
from published import LARGER_SMOLLM, MINILM
from servers import OURS, Client, Server, chunks
from timing import HEADER, Row, Timer, measure, ready, timer

import fwmatrix
from transformer import SentenceEncoder, TextGenerator

SLOTS, EMBEDDERS, BURSTS = 8, 16, 20
QUESTION, ANSWER = 24, 16  # tokens in each later turn of a conversation
TARGETS = {"int8": {SLOTS: 2.3, 1: 1.5}, "int4": {SLOTS: 2, 1: 1.2}}  # by the clients
# With -kvu all slots share one buffer of keys, which suits only short prompts.
APART = ["-fa on", "-fa off"]
SETTINGS = [*APART, "-fa on -kvu", "-fa off -kvu"]


@cache
def _prose(model: str) -> tuple[Any, list[int], list[int]]:
    """The tokenizer; Python's language reference, as ids; and the ids that end a reply."""
    tokenizer = TextGenerator.from_pretrained(model)._value.tokenizer
    text = " ".join(" ".join(topics.values()).split())
    special = list(tokenizer.backend.get_added_tokens_decoder())
    return tokenizer, tokenizer.encode([text])[0], special


def _passages(model: str, seed: str) -> Callable[[int], str]:
    """Draws one of so many tokens. Each side draws the same ones, and none twice."""
    tokenizer, ids, _ = _prose(model)
    starts = iter(random.Random(seed).sample(range(len(ids) - 4096), 4096))
    return lambda length: tokenizer.decode(ids[(start := next(starts)) : start + length])


def _greedy(model: str, tokens: int) -> dict[str, Any]:
    """No special token may come, so each reply has all of its tokens. It is streamed."""
    banned = dict.fromkeys(map(str, _prose(model)[2]), -100)
    body = {"model": model, "temperature": 0, "max_tokens": tokens, "logit_bias": banned}
    return body | {"stream": True, "stream_options": {"include_usage": True}}


def _started(stack: ExitStack, command: list[Any], model: str) -> Server:
    """It is warm, and paused."""
    server = stack.enter_context(Server(command))
    with server.resumed(), server.client() as client:
        client.post("/v1/completions", _greedy(model, 2) | {"prompt": "Hello there"}).read()
    return server


def _servers(
    stack: ExitStack, options: argparse.Namespace, precision: str, settings: list[str]
) -> tuple[Server, dict[str, Server]]:
    """Each of llama-server's slots has room for a conversation, and none is copied out of it."""
    threads, room = fwmatrix.get_num_threads(), options.conversation + 100 * (options.rounds + 2)
    theirs = [options.llama_server, "-m", gguf_file(options.model, precision), "-t", threads]
    theirs += ["-np", SLOTS, "-c", SLOTS * room, "--cache-ram", 0, "--no-ui", "--offline"]
    return _started(stack, [*OURS, options.model, "--precision", precision], options.model), {
        f"llama-server {KINDS[precision]} {own}": _started(
            stack, [*theirs, *own.split()], options.model
        )
        for own in settings
    }


def _row(work: str, clock: Callable[[Server], Timer], sides: Any, target: float) -> Row:
    ours, peers = clock(sides[0]), {name: clock(server) for name, server in sides[1].items()}
    ours()  # so that both sides go on with the same texts
    best = min(peers, key=lambda name: peers[name]())
    return Row(work, ours, {best: ready(peers[best])}, target)


def _writing(options: argparse.Namespace, clients: int, server: Server) -> Timer:
    """The time for each token that is written, the reading of the prompts included."""
    passage = _passages(options.model, f"{clients} clients")
    body = _greedy(options.model, options.reply)

    def written(prompt: str) -> int:
        with server.client() as client:
            *_, last = chunks(client.post("/v1/completions", body | {"prompt": prompt}))
        usage = last["usage"]
        assert usage["completion_tokens"] == options.reply, usage
        assert abs(usage["prompt_tokens"] - options.prompt) <= 2, usage
        assert usage["prompt_tokens_details"]["cached_tokens"] <= 8, usage
        return usage["completion_tokens"]

    def one_round() -> float:
        prompts = [passage(options.prompt) for _ in range(clients)]
        with server.resumed(), ThreadPoolExecutor(clients) as pool:
            start = time.perf_counter()
            tokens = sum(pool.map(written, prompts))
            return (time.perf_counter() - start) / tokens

    return one_round


def throughput(options: argparse.Namespace) -> Iterator[Row]:
    for precision, targets in TARGETS.items():
        with ExitStack() as stack:
            sides = _servers(stack, options, precision, SETTINGS)
            for clients, target in targets.items():
                work = f"A token, {clients} client{'s' * (clients > 1)}, {precision}"
                yield _row(work, partial(_writing, options, clients), sides, target)


def _taking_turns(options: argparse.Namespace, server: Server) -> Timer:
    """The mean time to the first token, as each conversation in turn gets a new question."""
    passage, body = _passages(options.model, "turns"), _greedy(options.model, ANSWER)
    talks: list[list[dict[str, str]]] = [[] for _ in range(SLOTS)]

    def turn(talk: list[dict[str, str]], length: int) -> float:
        # With a shared system message, llama-server could give two conversations one slot.
        talk.append({"role": "user" if talk else "system", "content": passage(length)})
        talk += [{"role": "user", "content": "What is that about?"}] * (len(talk) == 1)
        with server.client() as client:
            start, times, reply = time.perf_counter(), [], ""
            for chunk in chunks(client.post("/v1/chat/completions", body | {"messages": talk})):
                if chunk["choices"] and (piece := chunk["choices"][0]["delta"].get("content")):
                    times.append(time.perf_counter() - start)
                    reply += piece
        cached = (usage := chunk["usage"])["prompt_tokens_details"]["cached_tokens"]
        assert len(talk) == 2 or usage["prompt_tokens"] - cached < 2 * (QUESTION + ANSWER), usage
        talk.append({"role": "assistant", "content": reply})
        return times[0]

    def one_round(length: int = QUESTION) -> float:
        with server.resumed():
            return sum(turn(talk, length) for talk in talks) / SLOTS

    # The turns that follow bring it to about the wanted length in the middle round.
    one_round(max(options.conversation - (QUESTION + ANSWER + 10) * (options.rounds // 2 + 2), 50))
    return one_round


def turns(options: argparse.Namespace) -> Iterator[Row]:
    with ExitStack() as stack:
        work = f"The next turn's first token, {SLOTS} conversations of {options.conversation}, int8"
        sides = _servers(stack, options, "int8", APART)
        yield _row(work, partial(_taking_turns, options), sides, 1.2)


def starting(options: argparse.Namespace) -> Iterator[Row]:
    """From the command to the first token, with a saved file that the system has in its cache."""
    body = _greedy(options.model, 1) | {"prompt": "Hello there"}

    def served(command: list[Any]) -> float:
        start = time.perf_counter()
        with Server(command) as server, server.client() as client:
            assert next(chunks(client.post("/v1/completions", body)))["choices"]
            return time.perf_counter() - start

    def generated(path: Path) -> float:
        command = [sys.executable, "-m", "transformer", "generate", path, "--max-new-tokens", "1"]
        start = time.perf_counter()
        with subprocess.Popen([*command, "--prompt", body["prompt"]], stdout=subprocess.PIPE) as p:
            assert p.stdout.read(len(body["prompt"])) and p.stdout.read(1)  # it echoes the prompt
            seconds = time.perf_counter() - start
            p.stdout.read()
        return seconds

    theirs = [options.llama_server, "-m", gguf_file(options.model, "int8"), "--no-ui", "--offline"]
    theirs += ["-t", fwmatrix.get_num_threads()]
    peers = {
        f"llama-server Q8_0 {own}".strip(): ready(partial(served, [*theirs, *own.split()]))
        for own in ("", "-c 512 -np 1 -fit off --no-warmup")
    }
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        TextGenerator.from_pretrained(options.model, precision="int8").save(path)
        body["model"] = path.stem
        yield Row("`generate`, to its first token, int8", partial(generated, path), peers, 1.5)
        yield Row("`serve`, to its first token, int8", partial(served, [*OURS, path]), peers, 1.5)


def embedding(options: argparse.Namespace) -> Iterator[Row]:
    """The clients all ask at one moment, for base64, as OpenAI's own client does."""
    sentences = list(map(_passages(options.model, "sentences"), range(12, 12 + EMBEDDERS)))
    encoder = SentenceEncoder.from_pretrained(MINILM)
    with Server([*OURS, MINILM]) as server:

        def burst(clients: list[Client]) -> None:
            for client, text in zip(clients, sentences, strict=True):
                client.ask(
                    "/v1/embeddings", {"model": MINILM, "input": text, "encoding_format": "base64"}
                )
            for client in clients:
                response = client.getresponse()
                assert response.status == 200 and response.read()

        def one_round() -> float:
            with server.resumed(), ExitStack() as stack:
                burst(clients := [stack.enter_context(server.client()) for _ in sentences])
                start = time.perf_counter()
                for _ in range(BURSTS):
                    burst(clients)
                return (time.perf_counter() - start) / BURSTS

        peers = {"one `encode`": partial(timer, partial(encoder.encode, sentences))}
        yield Row(f"{EMBEDDERS} clients that embed a sentence each", one_round, peers, 0.7)


def main() -> None:
    groups = {function.__name__: function for function in (throughput, turns, starting, embedding)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--llama-server", default=shutil.which("llama-server"), metavar="PATH")
    parser.add_argument("--model", default=LARGER_SMOLLM)
    parser.add_argument("--rounds", type=int, default=3)
    for name, tokens in ("prompt", 130), ("reply", 48), ("conversation", 700):
        parser.add_argument(f"--{name}", type=int, default=tokens, metavar="TOKENS")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {min(unknown)}; choose from {', '.join(groups)}")
    if options.llama_server is None and options.groups != ["embedding"]:
        parser.error("llama-server is not on the PATH; give --llama-server")

    fwmatrix.show_config()
    print(f"\n{HEADER}", flush=True)
    for name in options.groups or groups:
        for row in groups[name](options):
            print(measure(row, options.rounds).line, flush=True)


if __name__ == "__main__":
    main()
