"""llama.cpp as a peer, on a GPT-2 made from our weights.

llama-cpp-python compiles it for this processor, whereas conda-forge's build uses only SSE3.
"""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from published import GPT2
from timing import Timer, timer

import fwmatrix
from transformer import TextGenerator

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


def _write(path: Path, generator: Any, precision: str) -> None:
    """As a GGUF file, in F32 or Q8_0."""
    import gguf

    model, writer = generator.model, gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(model.num_layers)
    writer.add_context_length(model.max_seq_len)
    writer.add_embedding_length(model.d_model)
    writer.add_feed_forward_length(4 * model.d_model)
    writer.add_head_count(model.n_heads)
    writer.add_layer_norm_eps(model.final_norm.eps)
    pieces = json.loads(generator._pieces.to_json())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(pieces["vocab"], key=pieces["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in pieces["merges"]])
    writer.add_eos_token_id(generator._marks[1])
    for name, parameter in model.parameters().items():
        values, kind = np.asarray(parameter.stored), gguf.GGMLQuantizationType.F32
        if precision == "int8" and values.ndim == 2 and name != "positions.weight":
            kind = gguf.GGMLQuantizationType.Q8_0
        values = np.ascontiguousarray(values.T if name.startswith("blocks") else values)
        theirs = re.sub("|".join(_NAMES), lambda found: _NAMES[found[0]], name)
        writer.add_tensor(theirs, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def generation(folder: str, precision: str, prompt: list[int], expected: list[int]) -> Timer:
    import llama_cpp

    path, threads = Path(folder, f"{precision}.gguf"), fwmatrix.get_num_threads()
    _write(path, TextGenerator.from_pretrained(GPT2), precision)
    model = llama_cpp.Llama(str(path), n_threads=threads, n_threads_batch=threads, verbose=False)

    def generate() -> list[int]:
        model.reset()  # or it would keep the prompt's keys and values
        return list(islice(model.generate(prompt, temp=0), len(expected)))

    assert precision == "int8" or generate() == expected
    return timer(generate)
