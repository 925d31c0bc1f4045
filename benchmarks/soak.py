"""Many clients send mixed work to a real `fwmatrix serve`, hang up and send bad bodies.

Usage: python benchmarks/soak.py [--seconds 300] [--clients 32]

Each answer must be the one that the same request got alone. It prints the server's memory as it
goes, and then the counts. It fails if an answer or a status is wrong, or if the log has any text.
The memory rises at first, until the generator's cache and fwmatrix's pool of 256 MB are full.
"""

import argparse
import json
import random
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

from published import DISTILBERT, MINILM, PROSE, RERANKER, SMOLLM
from servers import OURS, Server, chunks

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
SENTENCES = re.findall(r"\w[^.,]+", PROSE)
SCHEMA = {"type": "object", "properties": {"boats": {"type": "integer"}}, "required": ["boats"]}
LOG_LINE = re.compile(r"serving .*|[\d :-]+ (/\S*|\(no route\)) \d{3}( \w+=\S+)+")
Job = tuple[str, dict[str, Any]]


def jobs() -> list[Job]:
    """The same ones in every run."""
    draw, found = random.Random(0), []
    as_json = {"type": "json_schema", "json_schema": {"name": "count", "schema": SCHEMA}}
    styles = [{}, {"temperature": 0.8, "seed": 1}, {"n": 2, "seed": 2}, {"stop": [",", "."]}]
    styles += [{"response_format": as_json}, {"logprobs": True, "top_logprobs": 3}]
    for number, style in enumerate(styles):
        texts = draw.sample(SENTENCES, 1 + number % 4)
        body = {"model": SMOLLM, "max_tokens": draw.randint(6, 20), "stream": number % 2 == 1}
        talk = [{"role": "user", "content": ". ".join(texts)}]
        later = [
            *talk,
            {"role": "assistant", "content": "Oh."},
            {"role": "user", "content": "?"},
        ]
        found += [
            (CHAT, body | style | {"messages": talk}),
            (CHAT, body | style | {"messages": later, "stream": not body["stream"]}),
            (COMPLETIONS, body | {"prompt": texts[:2], "seed": number}),
            ("/v1/embeddings", {"model": MINILM, "input": texts}),
            ("/v1/embeddings", {"model": MINILM, "input": PROSE * number + texts[0]}),
            ("/v1/rerank", {"model": RERANKER, "query": texts[0], "documents": SENTENCES}),
            ("/v1/predict", {"model": DISTILBERT, "input": texts}),
        ]
    return found


def spoiled(job: Job, draw: random.Random) -> tuple[str, Any, int]:
    """A route, a bad body, and its status."""
    route, body = job
    text = json.dumps(body).encode()
    too_long = {"model": SMOLLM, "messages": [{"role": "user", "content": PROSE * 200}]}
    return draw.choice([
        (route, text[: draw.randrange(len(text))], 400),
        (route, text[:-1] + b', "user": NaN}', 400),
        (route, text[:-1] + b', "user": "\\ud800"}', 400),
        (route, b"[" * 100_000, 400),
        (route, draw.randbytes(200), 400),
        (route, body | {"ferry": 1}, 400),
        (route, body | {"model": "../ferry"}, 404),
        (route, body | {"model": MINILM if body["model"] != MINILM else SMOLLM}, 400),
        (route, iter([b" " * (1 << 20)] * 9), 413),
        ("/ferry", body, 404),
        (CHAT, too_long, 400),
    ])  # fmt: skip


def answer_in(response: HTTPResponse, is_streamed: bool) -> Any:
    """Without what may differ: ids, times, and the order in which choices take their turns."""
    if is_streamed:
        parts = [chunk["choices"][0] for chunk in chunks(response)]
        return sorted(parts, key=lambda part: part["index"])
    found = json.load(response)
    found.get("usage", {}).pop("prompt_tokens_details", None)
    return {key: value for key, value in found.items() if key not in ("id", "created")}


def visit(server: Server, known: list[tuple[Job, Any]], draw: random.Random) -> tuple[str, str]:
    """What a client did, and how that ended."""
    (route, body), expected = draw.choice(known)
    with server.client() as client:
        if (chance := draw.random()) < 0.15:
            route, bad, status = spoiled((route, body), draw)
            found = (response := client.post(route, bad)).status
            is_right = found in (status, 429) and "message" in json.load(response)["error"]
            return "a bad body", f"{found}{'' if is_right else ' WRONG'}"
        if chance < 0.3:  # a fresh prompt, so that the cache fills up and has to evict
            prompt = " ".join(draw.sample(PROSE.split(), 40))
            fresh = {"model": SMOLLM, "prompt": prompt, "max_tokens": 4000, "stream": chance < 0.25}
            client.ask(*draw.choice([(route, body), (COMPLETIONS, fresh)]))
            time.sleep(draw.choice([0, 0.05, 2]))
            return "hung up", ""
        response = client.post(route, body)
        if response.status != 200:
            return route, f"{response.status}{'' if response.status == 429 else ' WRONG'}"
        return route, "200" if answer_in(response, body.get("stream")) == expected else "200 WRONG"


def megabytes(server: Server) -> int:
    """Resident, as Linux counts them."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--cache-bytes", default=64 << 20, help="small, so that it is soon full")
    options = parser.parse_args()
    command = [*OURS, SMOLLM, MINILM, RERANKER, DISTILBERT, "--precision", "int8"]
    with Server([*command, "--cache-bytes", options.cache_bytes]) as server:
        known = []
        with server.client() as client:
            for route, body in jobs():
                response = client.post(route, body)
                assert response.status == 200, response.read()
                known.append(((route, body), answer_in(response, body.get("stream"))))
        start = time.monotonic()

        def visits(seed: int) -> Counter[tuple[str, str]]:
            draw, counts = random.Random(seed), Counter[tuple[str, str]]()
            while time.monotonic() < start + options.seconds:
                counts[visit(server, known, draw)] += 1
            return counts

        with ThreadPoolExecutor(options.clients) as pool:
            each_client = pool.map(visits, range(options.clients))
            for step in range(21):
                time.sleep(max(start + options.seconds * step / 20 - time.monotonic(), 0))
                print(f"{time.monotonic() - start:4.0f} s  {megabytes(server):5} MB", flush=True)
            counts = sum(each_client, Counter())
        server.process.terminate()
        status, log = server.process.wait(60), server.log()

    for (what, outcome), count in sorted(counts.items()):
        print(f"{count:6}  {what} {outcome}")
    logged = Counter(re.findall(r" (\d{3}) (?:model|seconds)=", log))
    print("the log's statuses:", ", ".join(f"{n} of {code}" for code, n in sorted(logged.items())))
    strange = [line for line in log.splitlines() if "ferry" in line or not LOG_LINE.fullmatch(line)]
    wrong = sum(count for (_, outcome), count in counts.items() if "WRONG" in outcome)
    print(f"{wrong} wrong; {len(strange)} other lines in the log; exit status {status}")
    print(*strange[:20], sep="\n", end="")
    sys.exit(bool(wrong or strange or status or logged["500"]))


if __name__ == "__main__":
    main()
