"""What a sentence-transformers checkpoint does around its encoder."""

from typing import NamedTuple

from .folder import Folder

# Each pooling's name and its older flag, to ours.
_POOLINGS = {
    ("mean", "mean_tokens"): "mean",
    ("cls", "cls_token"): "first",
    ("max", "max_tokens"): "max",
    ("mean_sqrt_len_tokens",): "sqrtn",
    ("lasttoken",): "last",
}


class SentenceSettings(NamedTuple):
    pooling: str = "mean"
    normalize: bool = False
    max_seq_len: int | None = None
    lower_case: bool = False


def read_sentence_settings(folder: Folder) -> SentenceSettings:
    """A plain encoder gets the defaults."""
    modules = folder.settings("modules.json", list)
    if not modules:
        return SentenceSettings()
    kinds = [str(module.get("type")).rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise folder.unsupported("modules", kinds, "Transformer, Pooling and perhaps Normalize")
    general = folder.settings("config_sentence_transformers.json")
    for setting in ("default_prompt_name", "truncate_dim"):
        if general.get(setting) and (general.get("prompts") or {}).get(general[setting], True):
            raise folder.unsupported(setting, general[setting], "None")
    encoder = folder.settings("sentence_bert_config.json")
    return SentenceSettings(
        _pooling(folder, f"{modules[1].get('path')}/config.json"),
        "Normalize" in kinds,
        encoder.get("max_seq_length"),
        bool(encoder.get("do_lower_case")),
    )


def _pooling(folder: Folder, file: str) -> str:
    if not folder.has(file):
        raise FileNotFoundError(f"{folder.name} has no {file}, which its modules.json names")
    config, flag = folder.settings(file), "pooling_mode_"
    flagged = [key.removeprefix(flag) for key, on in config.items() if key.startswith(flag) and on]
    chosen = config.get("pooling_mode") or flagged or "mean"
    chosen = chosen[0] if isinstance(chosen, list) and len(chosen) == 1 else chosen
    for names, ours in _POOLINGS.items():
        if chosen in names:
            return ours
    raise folder.unsupported("pooling", chosen, f"one of {', '.join(n[0] for n in _POOLINGS)}")
