"""The command that hands a model to other libraries."""

from transformer.tasks.task import Task

from .loading import open_task


def export(model: str, output: str, adapter: bool = False, base: str | None = None) -> None:
    """Write a folder that transformers opens; or with --adapter, one that peft opens."""
    if base is not None and not adapter:
        raise ValueError("--base names an adapter's base, so it needs --adapter")
    if not isinstance(task := open_task(model, {}), Task):
        raise ValueError(
            f"{model} is a {type(task).__name__}, and only a task that began as a published model "
            "can be exported"
        )
    if adapter:
        task.save_adapter(output, base=base)
    else:
        task.save_pretrained(output)
