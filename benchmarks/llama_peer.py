"""llama.cpp as a peer, on GGUF files made from our weights.

llama-cpp-python compiles it for this processor, whereas conda-forge's build uses only SSE3.
"""

import ctypes
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from timing import Timer, timer

import fwmatrix
from transformer import TextGenerator

KINDS = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
_NAMES = {
    "blocks": "blk",
    "embedding": "token_embd",
    "positions": "position_embd",
    "final_norm": "output_norm",
    "norm1": "attn_norm",
    "norm2": "ffn_norm",
    "attention.qkv": "attn_qkv",
    "attention.output": "attn_output",
    "feed_forward.linear1": "ffn_up",
    "feed_forward.linear2": "ffn_down",
    "gamma": "weight",
    "beta": "bias",
}


@cache
def _folder() -> TemporaryDirectory:
    return TemporaryDirectory()


def _tensors(model: Any, is_llama: bool) -> Iterator[tuple[str, Any]]:
    """By llama.cpp's names, each with a row for each output."""
    for name, parameter in model.parameters().items():
        values = np.asarray(parameter.stored)
        values = values.T if name.startswith("blocks") else values
        name = re.sub("|".join(_NAMES), lambda found: _NAMES[found[0]], name)
        if is_llama and "attn_qkv" in name:
            size = model.d_model // model.blocks[0].attention.n_heads
            queries = values[: model.d_model]
            keys, values = np.split(values[model.d_model :], 2)
            for part, turned in ("q", queries), ("k", keys):  # it turns neighbours, not halves
                interleaved = turned.reshape(-1, 2, size // 2, model.d_model).swapaxes(1, 2)
                yield name.replace("qkv", part), interleaved.reshape(turned.shape)
            name = name.replace("qkv", "v")
        elif is_llama and "ffn_up" in name:
            gate, values = np.split(values, 2)
            yield name.replace("up", "gate"), gate
        yield name, values


def write_gguf(path: Path, name: str, kind: str) -> None:
    import gguf

    fitted = TextGenerator.from_pretrained(name)._value
    model, config = fitted.model, fitted.source["config.json"]
    is_llama = config["model_type"] == "llama"
    writer = gguf.GGUFWriter(path, config["model_type"])
    writer.add_block_count(len(model.blocks))
    writer.add_context_length(model.max_seq_len)
    writer.add_embedding_length(model.d_model)
    writer.add_feed_forward_length(model.blocks[0].feed_forward.linear2.weight.shape[0])
    writer.add_head_count(model.blocks[0].attention.n_heads)
    if is_llama:
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_layer_norm_rms_eps(model.final_norm.eps)
    else:
        writer.add_layer_norm_eps(model.final_norm.eps)
    bpe = json.loads(fitted.tokenizer.backend.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if is_llama else "gpt-2")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    special, types = fitted.tokenizer.backend.get_added_tokens_decoder(), gguf.TokenType
    writer.add_token_types(
        [types.CONTROL if i in special else types.NORMAL for i in range(len(bpe["vocab"]))]
    )
    if template := fitted.source.get("tokenizer_config.json", {}).get("chat_template"):
        writer.add_chat_template(template)
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_eos_token_id(fitted.end_id)
    for theirs, values in _tensors(model, is_llama):
        own = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        writer.add_tensor(theirs, gguf.quantize(np.ascontiguousarray(values), own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@cache
def gguf_file(name: str, precision: str) -> Path:
    """Integers are rounded by llama.cpp itself, which chooses each tensor's type."""
    import llama_cpp

    kind = KINDS[precision]
    path = Path(_folder().name, f"{Path(name).name}-{kind}.gguf")
    if "float" in precision:
        write_gguf(path, name, kind)
        return path
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    source = bytes(gguf_file(name, "float32"))
    llama_cpp._logger.set_verbose(False)
    assert llama_cpp.llama_model_quantize(source, bytes(path), ctypes.byref(options)) == 0
    return path


class Peer:
    """With the calls of our decoder's state, for one row."""

    def __init__(self, name: str, precision: str, window: int, **options: Any) -> None:
        import llama_cpp

        threads = fwmatrix.get_num_threads()
        self.model = llama_cpp.Llama(
            str(gguf_file(name, precision)), n_ctx=window, n_threads=threads,
            n_threads_batch=threads, verbose=False, **options,
        )  # fmt: skip

    def feed(self, tokens: list[list[int]]) -> Any:
        self.model.eval(tokens[0])
        return np.ctypeslib.as_array(self.model._ctx.get_logits_ith(-1), (self.model.n_vocab(),))

    def truncate(self, length: int) -> None:
        self.model.n_tokens = length

    def every_logit(self, tokens: list[int]) -> Any:
        self.truncate(0)
        self.model.eval(tokens)
        return self.model.scores[: len(tokens)]

    def greedy(self, prompt: list[int], count: int) -> list[int]:
        tokens = [int(self.feed([prompt]).argmax())]
        while len(tokens) < count:
            tokens.append(int(self.feed([tokens[-1:]]).argmax()))
        return tokens


def generation(name: str, precision: str, prompt: list[int], expected: list[int]) -> Timer:
    peer = Peer(name, precision, 512)

    def generate() -> list[int]:
        peer.truncate(0)
        return peer.greedy(prompt, len(expected))

    assert precision == "int8" or generate() == expected
    return timer(generate)
