"""Published models against other runtimes. Each starts from token ids."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import llama_peer
import numpy as np
import peers
from limits import limits
from published import GPT2, MINILM, PROSE
from timing import Row, Timer, timer

import fwmatrix
from transformer import SentenceEncoder, TextGenerator, inference
from transformer.models.batch import flatten
from transformer.pretrained.folder import Folder

ONNX_EXPORT = "Xenova/all-MiniLM-L6-v2"
PROMPT, NEW_TOKENS = [464, 26450, 373, 2739], 48
_converted = tempfile.TemporaryDirectory()

Encode = Callable[[np.ndarray], np.ndarray]  # from ids to the mean of each row's last vectors


def _onnx_file(precision: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(ONNX_EXPORT, f"onnx/model{'_quantized' * (precision == 'int8')}.onnx")


@cache
def _onnx(precision: str) -> Encode:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = fwmatrix.get_num_threads()
    session = onnxruntime.InferenceSession(_onnx_file(precision), options)

    def encode(ids: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
        return session.run(None, inputs)[0].mean(1)

    return encode


def _ctranslate2(kind: str, name: str, precision: str) -> Any:
    import ctranslate2

    folder = os.path.join(_converted.name, kind)
    if not os.path.exists(folder):
        ctranslate2.converters.TransformersConverter(name).convert(folder)
    threads = fwmatrix.get_num_threads()
    return getattr(ctranslate2, kind)(folder, compute_type=precision, intra_threads=threads)


@cache
def _ctranslate2_encoder(precision: str) -> Encode:
    encoder = _ctranslate2("Encoder", MINILM, precision)
    return lambda ids: np.array(encoder.forward_batch(ids.tolist()).last_hidden_state).mean(1)


@cache
def _pytorch(precision: str) -> Encode:
    import transformers

    torch, model = peers.torch(), transformers.AutoModel.from_pretrained(MINILM)
    if precision == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    return torch.inference_mode()(lambda ids: model(torch.from_numpy(ids))[0].mean(1).numpy())


def _checked(load: Any, precision: str, ids: np.ndarray, expected: np.ndarray) -> Timer:
    encode = load(precision)
    found = encode(ids)
    norms = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    # This tells the same model from another. The peers' int8 is too coarse for a closer check.
    assert ((found * expected).sum(1) / norms).min() > (0.85 if precision == "int8" else 0.9999)
    return timer(partial(encode, ids))


def _pooled(model: Any, rows: list[list[int]]) -> fwmatrix.Matrix:
    with inference():
        return model._pooled(flatten(rows))


def encoding() -> Iterator[Row]:
    loaders = {"ONNX Runtime": _onnx, "CTranslate2": _ctranslate2_encoder, "PyTorch": _pytorch}
    for precision, shapes in [
        ("float32", [(1, 16, 1.6), (1, 19, 1.6), (32, 32, 1.2), (29, 35, 1.2)]),
        ("int8", [(32, 32, 1.3), (29, 35, 1.3)]),
    ]:
        encoder = SentenceEncoder.from_pretrained(MINILM, precision=precision)
        start, *words, end = encoder._value.tokenizer.backend.encode(PROSE * 2).ids
        model = encoder.model
        weights = sum(p.stored.size for block in model.blocks for p in block.parameters().values())
        for rows, length, target in shapes:
            ids = np.array([[start, *words[i : i + length - 2], end] for i in range(rows)])
            ours = partial(_pooled, model, ids.tolist())
            check = partial(_checked, precision=precision, ids=ids, expected=np.asarray(ours()))
            sides = {name: partial(check, load) for name, load in loaders.items()}
            operations = 2 * ids.size * (weights + 2 * length * model.d_model * len(model.blocks))
            floor = limits().floor(operations, precision, weights * np.dtype(precision).itemsize)
            work = f"MiniLM, {rows} x {length} tokens, {precision}"
            yield Row(work, timer(ours), sides, target, floor, work * (length % 16 == 0))


def _ctranslate2_generation(precision: str, tokens: list[str], expected: list[int]) -> Timer:
    generator = _ctranslate2("Generator", GPT2, precision)
    options = {"max_length": NEW_TOKENS, "include_prompt_in_result": False, "end_token": []}
    generate = partial(generator.generate_batch, [tokens], **options)
    found = generate()[0].sequences_ids[0]
    assert len(found) == NEW_TOKENS
    assert precision == "int8" or found == expected
    return timer(generate)


def generating() -> Iterator[Row]:
    for precision, target in [("float32", 1), ("int8", 2)]:
        generator = TextGenerator.from_pretrained(GPT2, precision=precision)
        ours = partial(generator.model.generate, [PROMPT], NEW_TOKENS)
        tokens = list(map(generator._value.tokenizer.backend.id_to_token, PROMPT))
        (expected,) = ours()
        ctranslate2 = partial(_ctranslate2_generation, precision, tokens, expected)
        llama = partial(llama_peer.generation, GPT2, precision, PROMPT, expected)
        read = NEW_TOKENS * generator.model.count_params() * np.dtype(precision).itemsize
        work = f"distilgpt2, {NEW_TOKENS} greedy tokens, {precision}"
        floor = limits().floor(0, read=read)
        yield Row(work, timer(ours), {"CTranslate2": ctranslate2}, target, floor, work)
        yield Row(work, timer(ours), {"llama.cpp": llama}, 1, floor, work)


_STARTS = {
    "transformer": "vector = transformer.SentenceEncoder.from_pretrained(folder).encode([text])[0]",
    "sentence_transformers": """
vector = sentence_transformers.SentenceTransformer(folder).encode(text)
""",
    "onnxruntime": """
import numpy, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(folder + "/tokenizer.json")
tokenizer.no_padding()
ids = numpy.array([tokenizer.encode(text).ids])
inputs = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
vector = onnxruntime.InferenceSession(onnx).run(None, inputs)[0][0].mean(0)
vector /= numpy.linalg.norm(vector)
""",
}


def starting() -> Iterator[Row]:
    """From files that are already on the disk."""
    folder, text = str(Folder(MINILM).path), "The ferry was late again."
    expected = SentenceEncoder.from_pretrained(folder).encode([text])[0, 0]

    def prepare(package: str) -> Timer:
        __import__(package)
        onnx = _onnx_file("float32") if package == "onnxruntime" else None
        code = f"import {package}\nfolder, onnx, text = {folder, onnx, text}\n{_STARTS[package]}"

        def seconds() -> float:
            start = time.perf_counter()
            command = [sys.executable, "-I", "-c", f"{code}\nprint(vector[0])"]
            found = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            assert abs(found - expected) < 1e-5
            return time.perf_counter() - start

        return seconds

    sides = {
        "ONNX Runtime": partial(prepare, "onnxruntime"),
        "sentence-transformers": partial(prepare, "sentence_transformers"),
    }
    work = "A new process, to its first MiniLM vector"
    yield Row(work, prepare("transformer"), sides, 1, headline=work)
