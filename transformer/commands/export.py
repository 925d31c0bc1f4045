"""The command that hands a model to other libraries."""

from pathlib import Path

from transformer.core.targets import OTHER_FORMATS

from .loading import TASKS, open_task


def export(model: str, output: str, adapter: bool = False, base: str | None = None) -> None:
    """Write a folder that transformers opens; or with --adapter, one that peft opens."""
    if base is not None and not adapter:
        raise ValueError("--base names an adapter's base, so it needs --adapter")
    if (suffix := Path(output).suffix.lower()) in (*OTHER_FORMATS, ".safetensors"):
        raise ValueError(
            f"export writes a folder, and not a {suffix} file; give -o a folder's name. "
            "llama.cpp's converters make GGUF of that folder"
        )
    if Path(model).resolve() == Path(output).resolve():
        raise ValueError(f"{output} is also an input, and would be lost; give another -o")
    task = open_task(model, {}, *TASKS)
    if adapter:
        task.save_adapter(output, base=base)
    else:
        task.save_pretrained(output)
