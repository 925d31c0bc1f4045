"""The routes whose models answer a text at once: embeddings, reranking and predictions."""

from base64 import b64encode
from functools import partial
from typing import Any

from transformer.core import Json
from transformer.layers import unit_rows
from transformer.tasks.answers import answers, use_of, without_blanks
from transformer.tasks.cross_encoder import CrossEncoder
from transformer.tasks.sentence_encoder import SentenceEncoder

from .bodies import Body, EmbeddingBody, PredictBody, RerankBody
from .errors import Refusal, check_length
from .exchange import Exchange
from .workers import Embedder, Workers, named, turns


class Embeddings:
    def __init__(self, encoder: SentenceEncoder) -> None:
        self._encoder, self._embedder = encoder, Embedder(encoder)
        self._width = encoder.encode([]).shape[1]

    async def __call__(self, exchange: Exchange, body: EmbeddingBody) -> None:
        if (width := body.dimensions or self._width) > self._width:
            raise Refusal(
                400, f"this model's vectors have {self._width} dimensions; ask for no more, or "
                "leave dimensions out. With LangChain, set OpenAIEmbeddings(dimensions=None)",
                param="dimensions",
            )  # fmt: skip
        embeddings, tokens = list[object](), 0
        for texts in turns(body.input):
            vectors, count = await named(self._embedder.embed([*texts.values()]), "input", texts)
            if width < self._width:
                vectors = vectors[:, :width].copy()
                vectors = unit_rows(vectors) if self._encoder._is_normalized() else vectors
            if body.encoding_format == "base64":  # of float32, as the vectors are
                embeddings += (b64encode(memoryview(row).tobytes()).decode() for row in vectors)
            else:
                embeddings += vectors.tolist()
            tokens += count
        data = [
            {"object": "embedding", "index": i, "embedding": e} for i, e in enumerate(embeddings)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        exchange.notes |= {"texts": len(data), "prompt_tokens": tokens}
        await exchange.send_json(
            {"object": "list", "data": data, "model": body.model, "usage": usage}
        )


# The last bits of a narrow head's product depend on the batch, so these routes never share one.


class Reranking:
    def __init__(self, reranker: CrossEncoder) -> None:
        reranker.rank("", [])  # which refuses a model that cannot
        self._reranker, self._workers = reranker, Workers(1)

    async def __call__(self, exchange: Exchange, body: RerankBody) -> None:
        logits = []
        for texts in turns(body.documents, beside=body.query):
            work = self._workers.run(self._reranker._relevance, body.query, texts.values())
            logits += await named(work, "documents", texts)
        results: list[Json] = [
            {"index": index, "relevance_score": score}
            for index, score in self._reranker._ranked(logits, body.top_n)
        ]
        for result in results if body.return_documents else ():
            result["document"] = {"text": body.documents[result["index"]]}
        exchange.notes["texts"] = len(logits)
        await exchange.send_json({"model": body.model, "results": results})


class Predictions:
    def __init__(self, task: Any, max_new_tokens: int) -> None:
        list(use_of(task).answers(task, []))  # which refuses a model that has no head
        self._task, self._max_new_tokens, self._workers = task, max_new_tokens, Workers(1)

    async def __call__(self, exchange: Exchange, body: PredictBody) -> None:
        options = body.model_dump(exclude={*Body.model_fields, "input"}, exclude_none=True)
        if foreign := options.keys() - use_of(self._task).keywords.split():
            name, kind = min(foreign), type(self._task).__name__
            raise Refusal(400, f"{name} is not for a {kind}", param=name)
        check_length(body.max_new_tokens, self._max_new_tokens, "max_new_tokens")
        results = []
        for texts in turns(body.input):
            work = self._workers.run(partial(answers, self._task, texts, **options))
            results += await named(work, "input", without_blanks(texts))
        exchange.notes["texts"] = len(results)
        await exchange.send_json({"model": body.model, "results": results})
