"""The commands that turn lines into vectors: embed and search."""

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fwmatrix import concatenate
from transformer.tasks.cross_encoder import CrossEncoder
from transformer.tasks.sentence_encoder import SentenceEncoder

from .files import batches_of_lines, check_output, rows_as_lines
from .loading import open_task

CANDIDATES = 50  # the nearest lines, which a reranker reads


def embed(
    model: str, output: str, file: str = "-", encoding: str = "utf-8-sig", **options: Any
) -> None:
    """Save a matrix with a row for each line, where lines of like meaning have like rows."""
    check_output(output, "-o", file, model)
    if Path(output).suffix.lower() not in (".npy", ".csv", ".tsv", ".txt"):
        raise ValueError(f"-o must end in .npy, .csv, .tsv or .txt, unlike {output}")
    encoder = open_task(model, options, SentenceEncoder)
    parts = [encoder.encode([])]
    for first, lines in batches_of_lines(file, encoding):
        with rows_as_lines(first):
            parts.append(encoder.encode(lines, **options))
    concatenate(parts).save(output)


def search(
    model: str,
    file: str,
    query: str,
    top: int = 5,
    rerank: str | None = None,
    encoding: str = "utf-8-sig",
    **options: Any,
) -> None:
    """Print the lines of a file that are nearest in meaning to a query, the best first."""
    reranker = rerank and open_task(rerank, options.copy(), CrossEncoder)
    encoder = open_task(model, options, SentenceEncoder).set_params(normalize=True)
    wanted = encoder.encode([query])[0]

    def scored() -> Iterator[tuple[float, int, str]]:
        for first, lines in batches_of_lines(file, encoding):
            texts = {n: line.strip() for n, line in enumerate(lines, first) if line.strip()}
            cosines = encoder.encode(texts.values()) * wanted
            yield from zip(cosines.tolist(), texts, texts.values(), strict=True)

    count = max(top, CANDIDATES) if reranker else top
    if not (best := heapq.nlargest(count, scored(), key=lambda found: found[0])):
        raise ValueError(f"{file} is empty")
    if reranker:
        ranked = reranker.rank(query, [text for _, _, text in best], top)
        best = [(score, *best[i][1:]) for i, score in ranked]
    for score, number, text in best:
        print(f"{score:.3f}  line {number}: {text}")
