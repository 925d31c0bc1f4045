"""How a checkpoint asks to be decoded, and a checkpoint that writes text, in both directions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from transformer.core import Json, Module
from transformer.decoding import EarlyStopping, Rules
from transformer.layers import TiedProjection
from transformer.text.subwords import SubwordTokenizer

from .config import LARGEST_SIZE, Config
from .families import DECODERS, ENCODER_DECODERS, family_in
from .family import WriterFamily
from .folder import WEIGHTS, Folder
from .reading import load_model
from .tokenizer import tokenizer_files
from .writing import configured, weights_of

GENERATION = "generation_config.json"
# Ways of decoding that we lack, each with the value that turns it off.
_UNUSED: Json = {"typical_p": 1, "guidance_scale": 1, "encoder_repetition_penalty": 1}
_UNUSED |= {"num_beam_groups": 1, "num_return_sequences": 1}
_UNUSED |= dict.fromkeys(["top_h", "penalty_alpha"], 0)
_UNUSED |= dict.fromkeys(["epsilon_cutoff", "eta_cutoff", "encoder_no_repeat_ngram_size"], 0)
_UNUSED |= dict.fromkeys(["bad_words_ids", "force_words_ids", "sequence_bias", "dola_layers"])
_UNUSED |= dict.fromkeys(["suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"])
_UNUSED |= dict.fromkeys(
    ["exponential_decay_length_penalty", "watermarking_config", "token_healing"]
)
# Those that only an encoder-decoder has.
_COUNTS = "min_length", "min_new_tokens", "no_repeat_ngram_size"
_FORCED = "forced_bos_token_id", "forced_eos_token_id"

Writer = TypeVar("Writer", bound=Module)


class Searching(NamedTuple):
    """How a translation is looked for."""

    rules: Rules
    early_stopping: EarlyStopping = None
    usual_length: int | None = None  # in new tokens; where `transformers` would cut it


def check_generation(folder: Folder, **also_required: object) -> None:
    """Of a language model: refuses what would change the text, and is not honoured."""
    config = _generation_config(folder)
    config.require(dict.fromkeys(_COUNTS, 0) | also_required)
    for forced in _FORCED:  # of which 0 is an id
        if (token := config.settings.get(forced)) is not None:
            raise config.unsupported(forced, token, "None")


def read_searching(folder: Folder, vocab_size: int) -> Searching:
    """Of an encoder-decoder, with the same refusals."""
    config = _generation_config(folder)
    config.require({"do_sample": False, "repetition_penalty": 1, "stop_strings": None})
    return _searching(config, vocab_size)


def searching_in(source: Json, vocab_size: int) -> Searching:
    """Of a checkpoint that has been read, if there was one."""
    if not source:
        return Searching(Rules())
    return _searching(Config("the checkpoint", _settings(source)), vocab_size)


def allowing_as_few_as(source: Json, tokens: int) -> Json:
    """With no least length above that many new tokens."""
    settings = _settings(source) if source else {}
    most = {"min_new_tokens": tokens, "min_length": tokens + 1}
    lowered = {name: n for name, n in most.items() if (settings.get(name) or 0) > n}
    return source | {_file(source): settings | lowered} if lowered else source


def token_ids(source: Json, role: str, vocab_size: int, usual: int | None) -> list[int]:
    """Such as "eos", of which there may be several."""
    key = f"{role}_token_id"
    found = _settings(source).get(key, source["config.json"].get(key, usual))
    listed = found if isinstance(found, list) else [found]
    return [i for i in listed if type(i) is int and 0 <= i < vocab_size]


def with_ends(source: Json, ends: Sequence[int], vocab_size: int) -> Json:
    """Its files, with those as the end tokens."""
    if token_ids(source, "eos", vocab_size, None) in ([], list(ends)):
        return source
    name = GENERATION if GENERATION in source else "config.json"
    return source | {name: source[name] | {"eos_token_id": list(ends)}}


def decoding_defaults(source: Json) -> Json:
    """What the checkpoint sets, under our keywords."""
    settings = _settings(source) if source else {}
    ours = {"repetition_penalty": "repetition_penalty", "length_penalty": "length_penalty"}
    ours |= {"num_beams": "beam_size", "stop_strings": "stop", "max_new_tokens": "max_new_tokens"}
    found: Json = {"temperature": 0.0} if settings.get("do_sample") is False else {}
    if settings.get("do_sample"):
        ours |= {name: name for name in ("temperature", "top_k", "top_p", "min_p")}
        found = {"temperature": 1.0, "top_k": 50}
    found |= {ours[name]: settings[name] for name in ours if settings.get(name) is not None}
    return found | ({"top_k": None} if found.get("top_k") == 0 else {})


def load_writer(folder: Folder, family: WriterFamily[Writer], precision: str) -> Writer:
    return load_model(
        folder,
        family,
        precision,
        lambda files: family.build(family.ties_embeddings and files.tie_head()),
    )


def writer_files(model: Module, tokenizer: SubwordTokenizer, source: Json) -> Json:
    """Of a language model or an encoder-decoder."""
    families: Mapping[str, type[WriterFamily[Module]]] = {**DECODERS, **ENCODER_DECODERS}
    family = family_in(source, families)
    tie = {"tie_word_embeddings": isinstance(model.get_head(), TiedProjection)}
    files = configured(
        source, family.architecture + family.head_class, **tie if family.writes_tie else {}
    )
    weights = weights_of(model, family, has_head=True)
    return files | tokenizer_files(tokenizer.backend, source) | {WEIGHTS: weights}


def _generation_config(folder: Folder) -> Config:
    folder.settings(GENERATION)
    config = folder.checked(_settings(folder.source))
    config.require(_UNUSED)
    return config


def _searching(config: Config, vocab_size: int) -> Searching:
    """Their min_length and max_length count the start token."""
    least, least_new, ngram = (config.index(name, 0, LARGEST_SIZE) for name in _COUNTS)
    first, last = (
        None if config.settings.get(name) is None else config.index(name, 0, vocab_size)
        for name in _FORCED
    )
    rules = Rules(
        min_length=least_new + 1 if least_new else least, no_repeat_ngram_size=ngram,
        forced_first=first, forced_last=last,
    )  # fmt: skip
    if (early := config.settings.get("early_stopping") or False) not in (True, False, "never"):
        raise config.unsupported("early_stopping", early, "True, False or 'never'")
    longest = config.optional_size("max_length")
    usual = config.optional_size("max_new_tokens") or (longest and longest - 1)
    return Searching(rules, early, usual or None)


def _settings(source: Json) -> Json:
    settings: Json = source[_file(source)]
    return settings


def _file(source: Json) -> str:
    """Older checkpoints have these settings in their configuration."""
    return GENERATION if GENERATION in source else "config.json"
