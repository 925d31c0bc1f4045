"""Chat templates that write the forms of four families, and tiny checkpoints that have them."""

from checkpoints import published_layout, write_layout

SMOL = """
{%- if messages[0].role != 'system' %}{{ '<|im_start|>system\\nBe good<|im_end|>\\n' }}{% endif %}
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""

_QWEN = """
{%- set has_system = messages[0].role == 'system' %}
{{- '<|im_start|>system\\n' + (messages[0].content if has_system else 'Be good') }}
{%- if tools %}
  {{- '\\n<tools>' }}{% for tool in tools %}{{ '\\n' ~ tool | tojson }}{% endfor %}
  {{- '\\n</tools>\\nCall in <tool_call></tool_call>' }}
{%- endif %}
{{- '<|im_end|>\\n' }}
{%- set asked = namespace(last=0) %}
{%- for m in messages if m.role == 'user' %}{% set asked.last = messages.index(m) %}{% endfor %}
{%- for m in messages %}
  {%- if m.role == 'user' or (m.role == 'system' and not loop.first) %}
    {{- '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}
  {%- elif m.role == 'assistant' %}
    {%- set words = m.content or '' %}
    {{- '<|im_start|>assistant\\n' }}
    THINKING
    {{- words }}
    {%- for call in m.tool_calls %}
      {{- '\\n' if words or not loop.first }}
      {{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
      {{- call.function.arguments | tojson }}{{ '}\\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
  {%- elif m.role == 'tool' %}
    {{- '<|im_start|>user' if loop.previtem.role != 'tool' }}
    {{- '\\n<tool_response>\\n' }}{{ m.content }}{{ '\\n</tool_response>' }}
    {{- '<|im_end|>\\n' if loop.last or loop.nextitem.role != 'tool' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\\n' }}
  {{- '<think>\\n\\n</think>\\n\\n' if enable_thinking is false }}
{%- endif %}"""
_THINKING = """
    {%- set thought = m.reasoning_content or '' %}
    {%- if '</think>' in words %}
      {%- set thought = words.split('</think>')[0].split('<think>')[-1] %}
      {%- set words = words.split('</think>')[-1].lstrip('\\n') %}
    {%- endif %}
    {%- if loop.index0 > asked.last and (loop.last or thought) %}
      {{- '<think>\\n' + thought.strip('\\n') + '\\n</think>\\n\\n' }}
    {%- endif %}"""
QWEN2, QWEN3 = _QWEN.replace("THINKING", ""), _QWEN.replace("THINKING", _THINKING)

LLAMA = """
{%- macro header(role) %}{{ '<|start_header_id|>' + role + '<|end_header_id|>\\n\\n' }}
{%- endmacro %}
{{- bos_token + header('system') }}
{%- if messages[0].role == 'system' %}
  {{- messages[0].content | trim }}{% set messages = messages[1:] %}
{%- endif %}
{%- if tools is not none %}
  {%- for tool in tools %}{{ '\\n\\n' + tool | tojson(indent=4) }}{% endfor %}
{%- endif %}
{{- eot_token }}
{%- for m in messages %}
  {%- if 'tool_calls' in m %}
    {%- if m.tool_calls | length != 1 %}{{ raise_exception('one call at a time') }}{% endif %}
    {%- set call = m.tool_calls[0].function %}
    {{- header('assistant') + '{"name": "' + call.name + '", "parameters": ' }}
    {{- call.arguments | tojson }}{{ '}' }}
  {%- elif m.role in ('tool', 'ipython') %}
    {{- header('ipython') + m.content | tojson }}
  {%- else %}
    {{- header(m.role) + m.content | trim }}
  {%- endif %}
  {{- eot_token }}
{%- endfor %}
{{- header('assistant') if add_generation_prompt }}"""

TEMPLATES = {"smol": SMOL, "qwen2": QWEN2, "qwen3": QWEN3, "llama": LLAMA}
MARKUP = [
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<think>",
    "</think>",
]
HEADERS = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]


def write_chat_model(folder, style, template=None, end=2):
    """Llama's tokenizer is SentencePiece's. Qwen's markup and a word are added, but not special."""
    is_llama = style == "llama"
    kind, size = ("LlamaForCausalLM", 360) if is_llama else ("Qwen2ForCausalLM", 320)
    layout = published_layout(kind, vocab_size=size)
    layout["chat_template.jinja"] = template or TEMPLATES[style]
    layout["config.json"]["max_position_embeddings"] = 2048
    layout["generation_config.json"]["eos_token_id"] = end
    layout["tokenizer_config.json"] |= {"eot_token": "<|eot_id|>"} if is_llama else {}
    tokenizer = layout["tokenizer.json"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [*(HEADERS if is_llama else MARKUP), "zebra"]
    tokenizer["added_tokens"] += [
        {"id": i, "content": text, **flags, "special": text in HEADERS}
        for i, text in enumerate(added, len(tokenizer["model"]["vocab"]))
    ]
    write_layout(folder, layout)
    return folder
