"""The commands that turn texts into vectors: embed and search."""

import heapq
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fwmatrix import Matrix, concatenate
from transformer.tasks.answers import without_blanks
from transformer.tasks.cross_encoder import CrossEncoder
from transformer.tasks.sentence_encoder import SentenceEncoder

from .flags import TEXTS, taken
from .inputs import batches_of_texts, rows_as_lines, rows_named
from .loading import open_task
from .outputs import check_output, one_line, show

CANDIDATES = 50  # the nearest lines, which a reranker reads


def embed(model: str, output: str, file: str = "-", **options: Any) -> None:
    """Save a matrix with a vector for each line, or for each row of a table, as a document."""
    check_output(output, "-o", file, model)
    if Path(output).suffix.lower() not in (".npy", ".csv", ".tsv", ".txt"):
        raise ValueError(f"-o must end in .npy, .csv, .tsv or .txt, unlike {output}")
    encoder = open_task(model, options, SentenceEncoder)
    parts = [encoder.encode([])]
    if not _may_replace(Path(output), parts[0].shape[1]):
        raise ValueError(
            f"cannot write {output}: the file that is there does not hold such vectors, and would "
            "be lost; give another -o, or delete it first"
        )
    encode = encoder.encode if "prompt_name" in options else encoder.encode_document
    for batch in batches_of_texts(file, taken(options, TEXTS)):
        with rows_as_lines(batch) as texts:
            parts.append(encode(texts, **options))
    concatenate(parts).save(output)


def _may_replace(file: Path, width: int) -> bool:
    """A file of text could be any table, so it must be numbers alone, of the vectors' width."""
    if not file.exists() or not file.stat().st_size:
        return True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # that a title or a header was skipped
            old = Matrix.load(file)
    except (ValueError, UserWarning):
        return False
    return old.ndim == 2 and (old.shape[1] == width or file.suffix.lower() == ".npy")


def search(
    model: str, file: str, query: str, top: int = 5, rerank: str | None = None, **options: Any
) -> None:
    """Print the lines or rows of a file that are nearest in meaning to a query, the best first."""
    reranker = rerank and open_task(rerank, options.copy(), CrossEncoder)
    encoder = open_task(model, options, SentenceEncoder).set_params(normalize=True)
    prompt, document_prompt = options.pop("prompt", None), options.pop("document_prompt", None)
    with rows_named(lambda _: "the query"):
        wanted = encoder.encode_query([query], prompt=prompt)[0]

    def scored() -> Iterator[tuple[float, int, str]]:
        for batch in map(without_blanks, batches_of_texts(file, options)):
            with rows_as_lines(batch) as texts:
                vectors = encoder.encode_document(map(str.strip, texts), prompt=document_prompt)
            yield from zip((vectors * wanted).tolist(), batch, map(str.strip, texts), strict=True)

    count = max(top, CANDIDATES) if reranker else top
    if not (best := heapq.nlargest(count, scored(), key=lambda found: found[0])):
        raise ValueError(f"{'standard input' if file == '-' else file} has no text")
    if reranker:
        with rows_as_lines({line: text for _, line, text in best}) as texts:
            best = [(score, *best[i][1:]) for i, score in reranker.rank(query, texts, top)]
    for score, line, text in best:
        show(f"{score:.3f}  line {line}: {one_line(text)}")
