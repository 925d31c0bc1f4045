"""How a checkpoint asks to be decoded, and a checkpoint that writes text, in both directions."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from transformer.core import Json, Module
from transformer.layers import TiedProjection
from transformer.text.subwords import SubwordTokenizer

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
_UNUSED |= dict.fromkeys(["min_length", "min_new_tokens", "min_p", "top_h", "penalty_alpha"], 0)
_UNUSED |= dict.fromkeys(["no_repeat_ngram_size", "encoder_no_repeat_ngram_size"], 0)
_UNUSED |= dict.fromkeys(["epsilon_cutoff", "eta_cutoff"], 0)
_UNUSED |= dict.fromkeys(["bad_words_ids", "force_words_ids", "sequence_bias", "dola_layers"])
_UNUSED |= dict.fromkeys(["suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"])
_UNUSED |= dict.fromkeys(
    ["exponential_decay_length_penalty", "watermarking_config", "token_healing"]
)

Writer = TypeVar("Writer", bound=Module)


def check_generation(folder: Folder, **also_required: object) -> None:
    """Refuses what would change the text, and is not honoured."""
    folder.settings(GENERATION)
    settings = _settings(folder.source)
    folder.checked(settings).require(_UNUSED | also_required)
    for forced in ("forced_bos_token_id", "forced_eos_token_id"):  # of which 0 is an id
        if settings.get(forced) is not None:
            raise folder.unsupported(forced, settings[forced], "None")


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
    found = {"temperature": 0.0} if settings.get("do_sample") is False else {}
    if settings.get("do_sample"):
        ours |= {name: name for name in ("temperature", "top_k", "top_p")}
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
    """Of a language model or a T5."""
    families: Mapping[str, type[WriterFamily[Module]]] = {**DECODERS, **ENCODER_DECODERS}
    family = family_in(source, families)
    tie = {"tie_word_embeddings": isinstance(model.get_head(), TiedProjection)}
    files = configured(
        source, family.architecture + family.head_class, **tie if family.writes_tie else {}
    )
    weights = weights_of(model, family, has_head=True)
    return files | tokenizer_files(tokenizer.backend, source) | {WEIGHTS: weights}


def _settings(source: Json) -> Json:
    """Older checkpoints have them in their configuration."""
    settings: Json = source[GENERATION if GENERATION in source else "config.json"]
    return settings
