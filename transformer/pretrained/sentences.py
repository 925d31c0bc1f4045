"""What a sentence-transformers checkpoint does around its encoder, in both directions."""

from typing import NamedTuple, cast

from fwmatrix import asmatrix
from transformer.core import Json, Module, weights_to_be_loaded
from transformer.layers import Activation, Linear, Normalize, Pooling
from transformer.models.bert import Bert
from transformer.models.sequential import Sequential

from .families import ENCODERS, family_of
from .folder import WEIGHTS, Folder

MODULES, GENERAL = "modules.json", "config_sentence_transformers.json"
ENCODER = "sentence_bert_config.json"
# Our poolings, to their name and their older flag.
_POOLINGS = {
    "mean": ("mean", "mean_tokens"),
    "first": ("cls", "cls_token"),
    "max": ("max", "max_tokens"),
    "sqrtn": ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    "last": ("lasttoken", "lasttoken"),
}
_FUNCTIONS = {"Tanh": "tanh", "ReLU": "relu", "GELU": "gelu", "SiLU": "silu", "Sigmoid": "sigmoid"}
IDENTITY, SIGMOID = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Sigmoid"
_OLDER_SCORE_FUNCTION = "sbert_ce_default_activation_function"
FUNCTIONS: dict[str, str | None] = {IDENTITY: None, "torch.nn.Identity": None}
FUNCTIONS |= {f"torch.nn.modules.activation.{name}": ours for name, ours in _FUNCTIONS.items()}
FUNCTIONS |= {f"torch.nn.{name}": ours for name, ours in _FUNCTIONS.items()}
_ENCODER_REQUIRES = dict.fromkeys(["processing_kwargs", "query_length", "document_length"])
_ENCODER_REQUIRES |= dict.fromkeys(["query_expansion", "tokenizer_name_or_path"])
_ENCODER_REQUIRES |= dict.fromkeys(["model_args", "tokenizer_args", "config_args"])
_ENCODER_REQUIRES |= dict.fromkeys(["model_kwargs", "processor_kwargs", "config_kwargs"])
_WHOLE_TEXTS = dict.fromkeys(["module_input_name", "module_output_name"], "sentence_embedding")


class SentenceSettings(NamedTuple):
    pooling: str
    normalize: bool = False
    pools_prompt: bool = True
    dense: tuple[Folder | None, ...] = ()  # None is a Normalize before the last Dense


def encoder_folder(folder: Folder, task: str | None = None) -> Folder:
    """Where the encoder is. If it is for one of their tasks, its settings must suit that."""
    modules = folder.settings(MODULES, list) if task or not folder.has("config.json") else []
    folder.source.pop(MODULES, None)
    inner = folder.within(_kinds_and_paths(folder, modules)[0][1]) if modules else folder
    if modules and task:
        settings = inner.settings(ENCODER, surely=True)
        inner.checked(settings).require(_ENCODER_REQUIRES | {"transformer_task": task})
        modalities = inner.checked(settings).table("modality_config")
        inner.checked(modalities).require({"message": None})  # texts within a chat template
        text = modalities.get("text") or {}
        output = "last_hidden_state" if task == "feature-extraction" else "logits"
        inner.checked(text).require({"method": "forward", "method_output_name": output})
        inner.source[GENERAL] = folder.settings(GENERAL, surely=True)
    return inner


def cross_encoder_folder(folder: Folder) -> Folder:
    """That of a sentence encoder is read as a plain one, which `fit` gives a head."""
    kinds = [kind for kind, _ in module_kinds(folder)]
    if "Pooling" in kinds and "Classification" not in str(encoder_folder(folder).config):
        return encoder_folder(folder)
    if kinds not in ([], ["Transformer"]):
        raise folder.unsupported("modules", kinds, "a Transformer alone")
    inner = encoder_folder(folder, "sequence-classification")
    inner.checked(inner.source.get(ENCODER, {})).require({"do_lower_case": False})
    inner.checked(inner.source.get(GENERAL, {})).require({"default_prompt_name": None})
    _ = inner.config  # into its source
    if (function := score_function(inner.source, 1)) not in FUNCTIONS:
        raise inner.unsupported("activation_fn", function, f"Identity, {', '.join(_FUNCTIONS)}")
    return inner


def score_function(source: Json, labels: int) -> str:
    """Their name for what a cross-encoder applies to its logits."""
    config = source["config.json"]
    return str(
        source.get(GENERAL, {}).get("activation_fn")
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get(_OLDER_SCORE_FUNCTION)
        or (SIGMOID if labels == 1 else IDENTITY)
    )


def with_score_function(source: Json, function: str | None) -> Json:
    config = {
        key: each for key, each in source["config.json"].items() if key != _OLDER_SCORE_FUNCTION
    }
    config["sentence_transformers"] = {"activation_fn": function} if function else {}
    return {name: file for name, file in source.items() if name != GENERAL} | {
        "config.json": config
    }


def own_limit(source: Json) -> int | None:
    """The tokens at which it cuts a text, which outrank its tokenizer's."""
    limit: int | None = source.get(ENCODER, {}).get("max_seq_length")
    return limit


def module_kinds(folder: Folder, *, surely: bool = False) -> list[tuple[str, str]]:
    """Each module's class and folder."""
    return _kinds_and_paths(folder, folder.settings(MODULES, list, surely=surely))


def read_sentence_settings(folder: Folder) -> SentenceSettings:
    """A plain encoder gets the defaults."""
    if not (modules := module_kinds(folder, surely=True)):
        return SentenceSettings(family_of(folder, ENCODERS).sentence_pooling)
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not {*kinds[2:]} <= {"Dense", "Normalize"}:
        raise folder.unsupported("modules", kinds, "Transformer, Pooling, any Dense and Normalize")
    inner = [folder.within(path) for _, path in modules[1:]]
    for (kind, _), each in zip(modules[1:], inner, strict=True):
        if kind != "Normalize" and not each.has("config.json", surely=True):
            raise FileNotFoundError(f"{each.name} has no config.json, but {MODULES} names it")
        each.checked(each.settings("config.json")).require(_WHOLE_TEXTS | {"use_residual": False})
    normalize = kinds[-1] == "Normalize"
    after = zip(kinds[2 : len(kinds) - normalize], inner[1:], strict=False)
    dense = tuple(each if kind == "Dense" else None for kind, each in after)
    for each in filter(None, dense):
        _function_of(each)
    pools_prompt = bool(inner[0].config.get("include_prompt", True))
    return SentenceSettings(_pooling(inner[0]), normalize, pools_prompt, dense)


def load_dense(folders: tuple[Folder | None, ...], width: int) -> Sequential | None:
    layers: list[Module | str] = []
    for folder in folders:
        if folder is None:
            layers.append(Normalize())
            continue
        with folder.weights() as files, weights_to_be_loaded(folder.sizes(), unset=True):
            outputs = folder.checked().size("out_features", width)
            linear = Linear(width, outputs, bias=folder.checked().flag("bias", True))
            for name, parameter in linear.parameters().items():
                found = files[key][key] if (key := f"linear.{name}") in files else None
                if found is None or found.shape != parameter.shape[::-1]:
                    shape = parameter.shape[::-1]
                    raise ValueError(f"{folder.name} has no linear.{name} of shape {shape}")
                parameter.value = found.T if name == "weight" else found
        layers += [linear, *filter(None, [_function_of(folder)])]
        width = outputs
    return Sequential(*layers) if layers else None


def sentence_files(
    model: Bert, source: Json, limit: int, normalize: bool, pools_prompt: bool
) -> Json:
    """For a Bert whose projection, if it has one, is a Linear or a Sequential of `load_dense`.

    They are in the spelling that every version of sentence-transformers reads.
    """
    mode = cast(Pooling, model.pooling).mode
    flags = {f"pooling_mode_{flag}": ours == mode for ours, (_, flag) in _POOLINGS.items()}
    pooling = {"word_embedding_dimension": model.d_model, "include_prompt": pools_prompt, **flags}
    modules, files = ["Transformer", "Pooling"], {"1_Pooling/config.json": pooling}
    layers = getattr(model.projection, "layers", [model.projection])
    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        if isinstance(layer, Linear):
            function = following.function if isinstance(following, Activation) else None
            files |= _dense_files(f"{len(modules)}_Dense", layer, function)
            modules.append("Dense")
        elif isinstance(layer, Normalize):
            modules.append("Normalize")
    listed = [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" * bool(i)}
        | {"type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(modules + ["Normalize"] * normalize)
    ]
    lower_case = bool(source.get(ENCODER, {}).get("do_lower_case"))
    own = {ENCODER: {"max_seq_length": limit, "do_lower_case": lower_case}, MODULES: listed}
    return files | own | ({GENERAL: source[GENERAL]} if source.get(GENERAL) else {})


def _dense_files(path: str, linear: Linear, function: object) -> Json:
    inputs, outputs = linear.weight.shape
    config = {"in_features": inputs, "out_features": outputs, "bias": linear.bias is not None}
    theirs = next(name for name, ours in FUNCTIONS.items() if ours == function)
    weights = {"linear.weight": asmatrix(linear.weight.stored).T.copy()}
    weights |= {"linear.bias": linear.bias.value} if linear.bias else {}
    return {
        f"{path}/config.json": config | {"activation_function": theirs},
        f"{path}/{WEIGHTS}": weights,
    }


def _kinds_and_paths(folder: Folder, modules: list[Json]) -> list[tuple[str, str]]:
    for module in modules:
        kind = module.get("type") if isinstance(module, dict) else module
        if not isinstance(module, dict) or not str(kind).startswith("sentence_transformers."):
            raise folder.unsupported("a module's type", kind, "a class of sentence-transformers")
    return [(module["type"].rpartition(".")[2], module.get("path") or "") for module in modules]


def _function_of(dense: Folder) -> str | None:
    return dense.checked().choice("activation_function", "torch.nn.Tanh", FUNCTIONS)


def _pooling(folder: Folder) -> str:
    config, flag = folder.config, "pooling_mode_"
    flagged = [key.removeprefix(flag) for key, on in config.items() if key.startswith(flag) and on]
    chosen = config.get("pooling_mode") or flagged or "mean"
    chosen = chosen[0] if isinstance(chosen, list) and len(chosen) == 1 else chosen
    for ours, names in _POOLINGS.items():
        if chosen in names:
            return ours
    supported = ", ".join(name for name, _ in _POOLINGS.values())
    raise folder.unsupported("pooling", chosen, f"one of {supported}")
