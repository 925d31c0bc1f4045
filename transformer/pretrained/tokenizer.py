"""A checkpoint's tokenizer. Its tokenizer.json says how to cut text, and its other files outrank
that on casing, spaces and special tokens, as they do in `transformers`."""

from __future__ import annotations

import json
from pathlib import PurePosixPath
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from transformer.core import Json, check_choice, require
from transformer.text.chat import ChatTemplate
from transformer.text.encoder_tokenizer import EncoderTokenizer
from transformer.text.subwords import SubwordTokenizer, check_ids, parsed

from .families import FAMILIES, family_in
from .family import AS_IN_FILE, EncoderFamily, Family, WriterFamily
from .folder import Folder

if TYPE_CHECKING:
    from tokenizers import Tokenizer

CONFIG, TEMPLATES = "tokenizer_config.json", "additional_chat_templates"


class _Class(NamedTuple):
    """What one of their tokenizer classes takes for granted."""

    tokens: dict[str, str]  # by role
    single: str = ""  # the roles around a text, where the class fixes them
    pair: str = ""
    splits_words: bool = False  # at any white space, before SentencePiece


_WORDPIECE = {"unk": "[UNK]", "sep": "[SEP]", "cls": "[CLS]", "pad": "[PAD]", "mask": "[MASK]"}
_ANGLED = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "sep": "</s>", "cls": "<s>"}
_ANGLED |= {"pad": "<pad>", "mask": "<mask>"}
_BERT = _Class(_WORDPIECE, "cls $A sep", "cls $A sep $B:1 sep:1")
_ROBERTA = _Class(_ANGLED, "cls $A sep", "cls $A sep sep $B sep")
_CLASSES = {
    **dict.fromkeys(["Bert", "DistilBert", "Electra"], _BERT),
    **dict.fromkeys(["Roberta", "Bart"], _ROBERTA),
    "XLMRoberta": _Class(_ANGLED, "bos $A eos", "bos $A eos eos $B eos", splits_words=True),
    "MPNet": _ROBERTA._replace(tokens=_ANGLED | {"unk": "[UNK]"}),
    "T5": _Class({"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}, "$A eos", "$A eos $B eos", True),
    "GPT2": _Class(dict.fromkeys(["bos", "eos", "unk"], "<|endoftext|>")),
    "Qwen2": _Class(dict.fromkeys(["eos", "unk", "pad"], "<|endoftext|>")),
    "Llama": _Class({role: _ANGLED[role] for role in ("bos", "eos", "unk")}),
    "Gemma": _Class({role: f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")}),
    **dict.fromkeys(["PreTrained", AS_IN_FILE], _Class({})),
}
_CASING = {
    "do_lower_case": ("lowercase", True),
    "strip_accents": ("strip_accents", None),
    "tokenize_chinese_chars": ("handle_chinese_chars", True),
}
_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"


def load_tokenizer(folder: Folder, family: Family) -> SubwordTokenizer:
    library = require("tokenizers")
    if "added_tokens_decoder" not in folder.settings(CONFIG, surely=True):  # which replaced these
        folder.settings("special_tokens_map.json")
        folder.settings("added_tokens.json")
    folder.settings("chat_template.jinja", str)
    if isinstance(family, WriterFamily):
        for name in folder.files_in(TEMPLATES, ".jinja", usual="tool_use.jinja"):
            folder.settings(name, str)
    config, kind = _config(folder.source), _class_name(folder.source, family)
    folder.checked(config).require(
        {"auto_map": None, "split_special_tokens": False, "never_split": None}
    )
    folder.checked(config).require({"do_basic_tokenize": True})
    if kind not in _CLASSES:
        named = config.get("tokenizer_class") or folder.config["tokenizer_class"]
        raise folder.unsupported("tokenizer_class", named, f"that of {', '.join(_CLASSES)}")
    if not folder.has("tokenizer.json"):
        _ = folder.has("vocab.txt"), folder.has("vocab.json"), folder.has("merges.txt")
    try:
        tokens = _special_tokens(config, kind)
        tokenizer = _read(library, folder, kind, tokens)
        _set_casing_and_spaces(library, tokenizer, config, kind)
        _add_tokens(library, tokenizer, config, folder.source.get("added_tokens.json", {}), tokens)
        _set_template(library, tokenizer, _templates(folder, config, kind), tokens)
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{folder.name}: its tokenizer cannot be read: {error}") from None
    own, size = tokenizer.get_vocab_size(with_added_tokens=False), family.vocab_size
    # The model may lack added tokens, as bart-large-cnn does <mask>.
    if own - size > sum(size <= i < own for i in tokenizer.get_added_tokens_decoder()):
        raise ValueError(
            f"{folder.name}: its tokenizer has {own} tokens, but its model {size}; they are not "
            "from one checkpoint"
        )
    return SubwordTokenizer(tokenizer)


def load_encoder_tokenizer(
    folder: Folder, family: EncoderFamily, limit: int | None, *, lower_case: bool = False
) -> EncoderTokenizer:
    """The limit is the tokenizer's own by default, and never above the model's."""
    tokenizer, config = load_tokenizer(folder, family), _config(folder.source)
    if family.last_id is not None and tokenizer.suffix_ids[-1:] != [family.last_id]:
        raise folder.unsupported("eos_token_id", family.last_id, "the token that ends each text")
    if lower_case:
        normalizers, old = require("tokenizers").normalizers, tokenizer.backend.normalizer
        tokenizer.backend.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *[old] * bool(old)]
        )
    longest = family.max_seq_len
    limit = min(limit or config.get("model_max_length") or longest, longest)
    side = config.get("truncation_side") or tokenizer.cut_side
    check_choice(f"{folder.name}: truncation_side", side, ("left", "right"))
    return EncoderTokenizer.of(tokenizer, int(limit), side, gives_types(folder.source, family))


def restored_encoder_tokenizer(saved: Json, source: Json) -> EncoderTokenizer:
    typed = gives_types(source, family_in(source, FAMILIES)) if source else None
    backend = parsed(saved["subwords"])
    cut = backend.truncation or {}
    return EncoderTokenizer.of(
        SubwordTokenizer(backend), cut["max_length"], cut["direction"], typed
    )


def gives_types(source: Json, family: Family) -> bool:
    """Whether the model is told which text of a pair each token is from."""
    usual = ["token_type_ids"] * (_class_name(source, family) in ("Bert", "Electra"))
    return "token_type_ids" in _config(source).get("model_input_names", usual)


def cleans_up_spaces(source: Json) -> bool:
    return bool(_config(source).get("clean_up_tokenization_spaces"))


def chat_template(source: Json) -> ChatTemplate | None:
    config = _config(source)
    files = {PurePosixPath(n).stem: text for n, text in source.items() if n.startswith(TEMPLATES)}
    files |= {"default": text} if (text := source.get("chat_template.jinja")) else {}
    found = config.get("chat_template") or {}
    named = {t["name"]: t["template"] for t in found} if isinstance(found, list) else found
    if not (named := (named if isinstance(named, dict) else {"default": named}) | files):
        return None
    tokens = _special_tokens(config, _class_name(source, family_in(source, FAMILIES)))
    texts = {f"{role}_token": token["content"] for role, token in tokens.items()}
    return ChatTemplate(named, texts)


def tokenizer_files(tokenizer: Tokenizer, source: Json) -> Json:
    """With the limit and the side at which it now cuts."""
    config, described = dict(source.get(CONFIG, {})), json.loads(tokenizer.to_str())
    if cut := described["truncation"]:
        config["model_max_length"] = cut["max_length"]
        config["truncation_side"] = cut["direction"].lower()
    return {CONFIG: config, "tokenizer.json": json.dumps(described | {"truncation": None})}


def _config(source: Json) -> Json:
    return dict(source.get(CONFIG, {}) | source.get("special_tokens_map.json", {}))


def _class_name(source: Json, family: Family) -> str:
    if family.tokenizer == AS_IN_FILE:
        return AS_IN_FILE
    named = (source.get("config.json", {}) | _config(source)).get("tokenizer_class")
    return str(named or family.tokenizer).removesuffix("Fast").removesuffix("Tokenizer")


def _special_tokens(config: Json, kind: str) -> dict[str, Json]:
    """By role. Those that have none are numbered."""
    named: Json = dict(_CLASSES[kind].tokens)
    for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"):
        named[role] = config.get(f"{role}_token", named.get(role))
    for name, token in config.items():  # a model's own, such as eot_token
        if name.endswith("_token") and isinstance(token, str | dict):
            named[name.removesuffix("_token")] = token
    more = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    for key, token in more.items() if isinstance(more, dict) else enumerate(more):
        named[str(key).removesuffix("_token")] = token
    return {r: t if isinstance(t, dict) else {"content": t} for r, t in named.items() if t}


def _read(library: ModuleType, folder: Folder, kind: str, tokens: Json) -> Any:
    path = folder.path
    if (path / "tokenizer.json").is_file():
        return check_ids(library.Tokenizer.from_file(str(path / "tokenizer.json")))
    if kind in ("GPT2", "Roberta", "Bart") and (path / "merges.txt").is_file():
        ready = library.ByteLevelBPETokenizer(str(path / "vocab.json"), str(path / "merges.txt"))
    elif _CLASSES[kind].tokens.get("unk") == "[UNK]" and (path / "vocab.txt").is_file():
        named = {f"{role}_token": tokens[role]["content"] for role in _WORDPIECE if role in tokens}
        ready = library.BertWordPieceTokenizer(str(path / "vocab.txt"), **named)
    else:
        raise ValueError(
            "it needs tokenizer.json, which transformers writes; or for BERT and MPNet, vocab.txt; "
            "or for GPT-2, RoBERTa and BART, vocab.json and merges.txt"
        )
    return library.Tokenizer.from_str(check_ids(ready).to_str())


def _set_casing_and_spaces(
    library: ModuleType, tokenizer: Tokenizer, config: Json, kind: str
) -> None:
    steps, prefix_space = library.pre_tokenizers, config.get("add_prefix_space")
    if not _CLASSES[kind].tokens:  # a class that takes nothing for granted
        return
    if isinstance(tokenizer.model, library.models.WordPiece):
        casing = {ours: config.get(theirs, usual) for theirs, (ours, usual) in _CASING.items()}
        tokenizer.normalizer = library.normalizers.BertNormalizer(**casing)
    elif isinstance(tokenizer.pre_tokenizer, steps.ByteLevel) and prefix_space is not None:
        tokenizer.pre_tokenizer.add_prefix_space = bool(prefix_space)
    elif _CLASSES[kind].splits_words:
        marked = steps.Metaspace(prepend_scheme="never" if prefix_space is False else "always")
        tokenizer.pre_tokenizer = steps.Sequence([steps.WhitespaceSplit(), marked])
    elif kind == "Llama" and getattr(tokenizer.model, "byte_fallback", False):
        scheme = "never" if prefix_space is False else "always" if config.get("legacy") else "first"
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = steps.Metaspace(prepend_scheme=scheme, split=False)


def _add_tokens(
    library: ModuleType, tokenizer: Tokenizer, config: Json, older: dict[str, int], special: Json
) -> None:
    numbered = {i: {"content": text} for text, i in older.items()}
    numbered |= {int(i): token for i, token in config.get("added_tokens_decoder", {}).items()}
    marked = {token["content"]: token | {"special": True} for token in special.values()}
    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    for token in [*(numbered[i] for i in sorted(numbered)), *marked.values()]:
        if (text := token["content"]) not in present:
            flags = {k: v for k, v in (marked.get(text, {}) | token).items() if k in _FLAGS}
            tokenizer.add_tokens([library.AddedToken(text, **flags)])
            present.add(text)


def _templates(folder: Folder, config: Json, kind: str) -> list[str]:
    """The roles around a text and around a pair, unless tokenizer.json has the say."""
    if _CLASSES[kind].single:
        return [_CLASSES[kind].single, _CLASSES[kind].pair]
    before, after = (f"{role} " * bool(config.get(f"add_{role}_token")) for role in ("bos", "eos"))
    if (before or after) and not (folder.path / "tokenizer.json").is_file():
        return [f"{before}$A {after}", f"{before}$A {after}{before}$B {after}"]
    return []


def _set_template(
    library: ModuleType, tokenizer: Tokenizer, templates: list[str], tokens: Json
) -> None:
    if not templates:
        return
    roles = [role for word in templates[1].split() if (role := word.partition(":")[0]) in tokens]
    ids = {role: tokenizer.token_to_id(tokens[role]["content"]) for role in roles}
    tokenizer.no_padding()
    if tokenizer.encode("", "").ids != [ids[role] for role in roles]:
        named = [{"id": r, "ids": [i], "tokens": [tokens[r]["content"]]} for r, i in ids.items()]
        single, pair = (each.split() for each in templates)
        tokenizer.post_processor = library.processors.TemplateProcessing(single, pair, named)
