"""A checkpoint's tokenizer, as its configuration describes it."""

from typing import Any

from transformer.core.extras import require
from transformer.text.pieces import EncoderInput, Pieces

from .folder import Folder

_BERT_TOKENS = {"unk": "[UNK]", "sep": "[SEP]", "cls": "[CLS]", "pad": "[PAD]", "mask": "[MASK]"}
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def load_tokenizer(folder: Folder, vocab_size: int) -> Pieces:
    library, config = require("tokenizers"), folder.settings("tokenizer_config.json")
    try:
        tokenizer = _read(library, folder, config)
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{folder.name}: its tokenizer cannot be read: {error}") from None
    # The configuration outranks tokenizer.json.
    if isinstance(tokenizer.normalizer, library.normalizers.BertNormalizer):
        for theirs in config.keys() & _BERT_OPTIONS.keys():
            setattr(tokenizer.normalizer, _BERT_OPTIONS[theirs], config[theirs])
    if isinstance(tokenizer.pre_tokenizer, library.pre_tokenizers.ByteLevel):
        spaced = tokenizer.pre_tokenizer.add_prefix_space
        tokenizer.pre_tokenizer.add_prefix_space = bool(config.get("add_prefix_space", spaced))
    pieces = Pieces(tokenizer)
    if pieces.size > vocab_size:
        raise ValueError(
            f"{folder.name}: its tokenizer has {pieces.size} tokens, but its model {vocab_size}; "
            "they are not from one checkpoint"
        )
    return pieces


def load_encoder_input(
    folder: Folder, model: Any, limit: int | None, *, lower_case: bool = False
) -> EncoderInput:
    """The limit is the tokenizer's own by default, and never above the model's."""
    pieces = load_tokenizer(folder, model.vocab_size)
    config = folder.settings("tokenizer_config.json")
    if lower_case:
        normalizers, old = require("tokenizers").normalizers, pieces.tokenizer.normalizer
        pieces.tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *[old] * bool(old)]
        )
    limit = min(limit or config.get("model_max_length") or model.max_seq_len, model.max_seq_len)
    return EncoderInput.of(pieces, int(limit), config.get("truncation_side", "right"))


def _read(library: Any, folder: Folder, config: dict[str, Any]) -> Any:
    if folder.has("tokenizer.json"):
        return library.Tokenizer.from_file(str(folder.path / "tokenizer.json"))
    kind = config.get("tokenizer_class") or "BertTokenizer"
    if kind.removesuffix("Fast") not in ("BertTokenizer", "DistilBertTokenizer", "GPT2Tokenizer"):
        raise ValueError(f"a {kind} is read only from tokenizer.json; save it with transformers")
    if folder.has("vocab.txt"):
        tokens = {
            f"{role}_token": _content(config.get(f"{role}_token") or usual)
            for role, usual in _BERT_TOKENS.items()
        }
        ready = library.BertWordPieceTokenizer(str(folder.path / "vocab.txt"), **tokens)
    elif folder.has("vocab.json") and folder.has("merges.txt"):
        files = (str(folder.path / name) for name in ("vocab.json", "merges.txt"))
        ready = library.ByteLevelBPETokenizer(*files)
        ready.add_special_tokens([_content(config.get("eos_token") or "<|endoftext|>")])
    else:
        raise ValueError("it needs tokenizer.json, or vocab.txt, or vocab.json and merges.txt")
    for _, added in sorted(config.get("added_tokens_decoder", {}).items(), key=lambda i: int(i[0])):
        ready.add_tokens([library.AddedToken(**added)])
    return library.Tokenizer.from_str(ready.to_str())


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)
