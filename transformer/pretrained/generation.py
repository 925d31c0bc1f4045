"""How a checkpoint asks to be decoded, and a checkpoint that writes text, in both directions."""

from typing import Any

from transformer.layers.embedding import TiedProjection
from transformer.text.pieces import Pieces

from .families import family_in
from .folder import WEIGHTS, Folder
from .tokenizer import tokenizer_files
from .writing import configured, weights_of

GENERATION = "generation_config.json"
# Ways of decoding that we lack, each with the value that turns it off.
_UNUSED: dict[str, Any] = {"typical_p": 1, "guidance_scale": 1, "encoder_repetition_penalty": 1}
_UNUSED |= {"num_beam_groups": 1, "num_return_sequences": 1}
_UNUSED |= dict.fromkeys(["min_length", "min_new_tokens", "min_p", "top_h", "penalty_alpha"], 0)
_UNUSED |= dict.fromkeys(["no_repeat_ngram_size", "encoder_no_repeat_ngram_size"], 0)
_UNUSED |= dict.fromkeys(["epsilon_cutoff", "eta_cutoff"], 0)
_UNUSED |= dict.fromkeys(["bad_words_ids", "force_words_ids", "sequence_bias", "dola_layers"])
_UNUSED |= dict.fromkeys(["suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"])
_UNUSED |= dict.fromkeys(
    ["exponential_decay_length_penalty", "watermarking_config", "token_healing"]
)
_ARCHITECTURES = {"GPT2": "GPT2LMHeadModel", "T5": "T5ForConditionalGeneration"}


def check_generation(folder: Folder, **also_required: Any) -> None:
    """Refuses what would change the text, and is not honoured."""
    folder.settings(GENERATION)
    settings = _settings(folder.source)
    folder.require(settings, _UNUSED | also_required)
    for forced in ("forced_bos_token_id", "forced_eos_token_id"):  # of which 0 is an id
        if settings.get(forced) is not None:
            raise folder.unsupported(forced, settings[forced], "None")


def token_ids(source: dict[str, Any], role: str, vocab_size: int, usual: int | None) -> list[int]:
    """Such as "eos", of which there may be several."""
    key = f"{role}_token_id"
    found = _settings(source).get(key, source["config.json"].get(key, usual))
    listed = found if isinstance(found, list) else [found]
    return [i for i in listed if type(i) is int and 0 <= i < vocab_size]


def decoding_defaults(source: dict[str, Any]) -> dict[str, Any]:
    """What the checkpoint sets, under our keywords."""
    settings = _settings(source) if source else {}
    ours = {"repetition_penalty": "repetition_penalty", "length_penalty": "length_penalty"}
    ours |= {"num_beams": "beam_size", "stop_strings": "stop", "max_new_tokens": "max_new_tokens"}
    found = {}
    if settings.get("do_sample"):
        ours |= {name: name for name in ("temperature", "top_k", "top_p")}
        found = {"temperature": 1.0, "top_k": 50}
    found |= {ours[name]: settings[name] for name in ours if settings.get(name) is not None}
    return found | ({"top_k": None} if found.get("top_k") == 0 else {})


def writer_files(model: Any, pieces: Pieces, source: dict[str, Any]) -> dict[str, Any]:
    """Of a language model or a T5."""
    family = family_in(source)
    tie = {"tie_word_embeddings": isinstance(model.projection, TiedProjection)}
    architecture = _ARCHITECTURES.get(family.architecture, f"{family.architecture}ForCausalLM")
    files = configured(source, architecture, **tie if "tie_embeddings" in family.settings else {})
    weights = weights_of(model, family, has_head=True)
    return files | tokenizer_files(pieces.tokenizer, source) | {WEIGHTS: weights}


def _settings(source: dict[str, Any]) -> dict[str, Any]:
    """Older checkpoints have them in their configuration."""
    settings: dict[str, Any] = source.get(GENERATION, source["config.json"])
    return settings
