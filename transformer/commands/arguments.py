"""The commands, and what each takes. A command's help is its function's docstring."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import fwmatrix
from transformer.core import Json
from transformer.tasks.answers import SAMPLING
from transformer.text.terminal import spelled_out

from . import embedding, export, inference, inspection, prompt, serving, training
from .flags import FLAGS, LABELLED, LOADING, PAIRS, RELATED, TEXTS, flag

_FITTING = "minutes epochs lr dropout lora validation checkpoint max_seq_len precision seed quiet"
_SIZES = "num_layers d_model n_heads"
_NUMBERS = "delimiter decimal thousands skiprows skipfooter usecols fill_value encoding sheet fmt"
_ANSWERS = f"json labels threshold unknown beam_size {SAMPLING} {LOADING} query {TEXTS}"
_SEARCHING = f"top rerank prompt document_prompt {LOADING} {TEXTS}"
_SERVING = "host port labels precision api_key max_requests max_new_tokens cache_bytes"
# Each one's function, its operands, with ? after one that may be left out and + after one that
# may be repeated, and its flags.
COMMANDS: dict[str, tuple[Callable[..., None], str, str]] = {
    "view": (inspection.view, "file?", _NUMBERS),
    "evaluate": (training.evaluate, "model file", f"{LABELLED} {PAIRS} labels beam_size {LOADING}"),
    "predict": (inference.predict, "model file?", _ANSWERS),
    "generate": (inference.generate, "model", f"prompt {SAMPLING} precision"),
    "chat": (inference.chat, "model", f"system prompt {SAMPLING} precision encoding"),
    "embed": (embedding.embed, "model file?", f"prompt prompt_name {LOADING} {TEXTS}"),
    "search": (embedding.search, "model file query", _SEARCHING),
    "serve": (serving.serve, "models+", _SERVING),
    "export": (export.export, "model", "adapter base"),
    "info": (inspection.info, "model?", "precision"),
}
JOBS: dict[str, tuple[Callable[..., None], str]] = {
    "classify": (
        training.classify,
        f"{LABELLED} labels held_out batch_size class_weight freeze_encoder {_SIZES}",
    ),
    "translate": (training.translate, f"{PAIRS} held_out recipe architecture {_SIZES}"),
    "generate": (training.generate, f"encoding batch_size recipe tokens {_SIZES}"),
    "embed": (training.embed, f"{RELATED} batch_size"),
}
_OPERANDS = {
    "model": "a saved file, a checkpoint's folder, or its name on the hub",
    "file": "a path, or - for standard input",
    "query": "what to look for",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {spelled_out(message)}; see {self.prog} --help\n")


def parse(arguments: Sequence[str] | None) -> tuple[Callable[..., None], Json]:
    """The command's function, and its keywords, of which those not given are None."""
    parser = _Parser(
        "fwmatrix",
        description="Matrix algebra and small transformers on an ordinary CPU.",
        epilog="With no command, it opens a Python prompt where Matrix is imported.",
    )
    parser.add_argument("--version", action="version", version=f"fwmatrix {fwmatrix.__version__}")
    parser.set_defaults(command=prompt.prompt)
    commands = parser.add_subparsers(metavar="COMMAND")
    train = commands.add_parser("train", help="Train a model on a file, and save it.")
    jobs = train.add_subparsers(metavar="JOB", required=True)
    for name, (function, keywords) in JOBS.items():
        job = _add(jobs, name, function, "file", f"{keywords} {_FITTING}")
        job.add_argument("-o", "--output", required=True, metavar="MODEL", help="the file to write")
        job.add_argument("--from", dest="start", metavar="MODEL", help="a model to go on from")
    parsers = {name: _add(commands, name, *row) for name, row in COMMANDS.items()}
    parsers["embed"].add_argument("-o", "--output", required=True, help="a .npy or .csv file")
    parsers["export"].add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="the folder to write"
    )
    options, rest = parser.parse_known_args(arguments)
    # argparse settles an optional operand at the first flag, as in: predict MODEL --json FILE
    if len(rest) == 1 and getattr(options, "file", "") is None and not rest[0].startswith("--"):
        options.file = rest.pop()
    if rest:
        parser.error(f"this command does not take {' '.join(rest)}")
    return vars(options).pop("command"), vars(options)


def _add(group: Any, name: str, function: Any, operands: str, keywords: str) -> Any:
    about = function.__doc__ or ""
    parser = group.add_parser(name, help=about.partition("\n")[0], description=about)
    parser.set_defaults(command=function)
    for operand in operands.split():
        own = operand.rstrip("?+")
        count, one = operand.removeprefix(own) or None, own.removesuffix("s")
        parser.add_argument(own, nargs=count, metavar=one.upper(), help=_OPERANDS[one])
    for keyword in dict.fromkeys(keywords.split()):
        parser.add_argument(flag(keyword), **FLAGS[keyword])
    return parser
