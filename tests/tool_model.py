"""A tiny chat checkpoint, tuned to reason and to call tools in Qwen's form or in Llama 3's.

It gives the last message of each of `LESSONS`, and knows nothing else.
"""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import ByteLevelBPETokenizer

from transformer import TextGenerator

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
CLOCK = {"type": "function", "function": {"name": "clock"}}
TOOLS = [WEATHER, CLOCK]

_CALLS = {
    "qwen": r"""{{ '\n' if not loop.first or m.content }}<tool_call>{{ '\n' }}"""
    r"""{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}{{ '\n' }}</tool_call>""",
    "llama": """<|python_tag|>{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}""",
}
_TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}"
    r"{% for m in messages %}<|im_start|>{{ m.role }}{{ '\n' }}"
    r"{% if m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}"
    "{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{% set f = call.function %}CALL{% endfor %}"
    "<|im_end|>{% endfor %}"
    r"{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}"
    r"{{ '<think>\n' if opens }}{{ '</think>\n\n' if closes }}{% endif %}"
)


def user(text):
    return {"role": "user", "content": text}


def assistant(text, *cities, **more):
    calls = [{"name": "weather", "arguments": {"city": city}} for city in cities]
    return {"role": "assistant", "content": text, "tool_calls": calls, **more}


LESSONS = [
    [user("Hello"), assistant("Hello there.")],
    [user("Weather in Oslo?"), assistant("", "Oslo")],
    [user("Weather in Rome?"), assistant("", "Rome")],
    [user("Both?"), assistant("", "Oslo", "Rome")],
    [user("Think."), assistant("Yes.", reasoning_content="Let me see.")],
    [user("Think and call."), assistant("", "Oslo", reasoning_content="Let me see.")],
    [user("Which city?"), assistant('{"city": "Oslo"}')],
    [user("Think of a city."), assistant('{"city": "Rome"}', reasoning_content="Let me see.")],
    [
        user("Weather in Oslo?"),
        assistant("", "Oslo"),
        {"role": "tool", "content": "rain"},
        assistant("It rains."),
    ],
]


def write_untuned(folder, form="qwen", markers="added"):
    """The markers are "added" tokens, "special" ones, or "plain" text."""
    words = " ".join(m["content"] for talk in LESSONS for m in talk) + " Let me see. weather;clock;"
    words += ' user\nassistant\ntool\n{"name": "weather", "arguments": {"parameters": ""}}'
    tokenizer = ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer.train_from_iterator([words] * 2, 400, special_tokens=special, show_progress=False)
    if markers != "plain":
        add = tokenizer.add_tokens if markers == "added" else tokenizer.add_special_tokens
        add(["<think>", "</think>", "<tool_call>", "</tool_call>"])
        tokenizer.add_special_tokens(["<|python_tag|>"])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))

    size, width = tokenizer.get_vocab_size(), 48
    config = {"model_type": "llama", "vocab_size": size, "max_position_embeddings": 1024}
    config |= {"hidden_size": width, "intermediate_size": width, "tie_word_embeddings": False}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 3, "eos_token_id": 2}
    reading = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    reading["chat_template"] = _TEMPLATE.replace("CALL", _CALLS[form])
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(reading))

    shapes = dict.fromkeys(["model.embed_tokens", "lm_head"], (size, width))
    norms = ["model.norm"]
    for layer in ("model.layers.0", "model.layers.1"):
        parts = [*(f"self_attn.{name}" for name in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]
        shapes |= {f"{layer}.{part}_proj": (width, width) for part in parts}
        norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    random = np.random.RandomState(0)
    weights = {name: random.normal(0, 0.1, shape) for name, shape in shapes.items()}
    weights |= {name: np.ones(width) for name in norms}
    tensors = {f"{name}.weight": values.astype("float32") for name, values in weights.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_tuned(folder, form="qwen", markers="added"):
    """Each lesson is learned with both tools, with the first, and with none."""
    rows = [{"messages": m, "tools": tools} for m in LESSONS for tools in (TOOLS, [WEATHER], [])]
    untuned = write_untuned(folder / "untuned", form, markers)
    llm = TextGenerator.from_pretrained(untuned, lr=0.01, batch_size=9, seed=0, verbose=False)
    llm.fit(rows, epochs=60).save_pretrained(folder / "caller")
    return folder / "caller"
