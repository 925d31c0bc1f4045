"""Every flag, by the keyword that it stands for, with what argparse needs to know."""

import csv
from argparse import BooleanOptionalAction
from typing import Any

from fwmatrix import nn
from transformer.core import Json


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def column(value: str) -> str | int:
    return int(value) if value.isdecimal() else value


def columns(value: str) -> range | list[int]:
    if ":" in value:
        return range(*map(int, value.split(":", 1)))
    return [int(number) for number in value.split(",")]


def biases(value: str) -> dict[int, float]:
    pairs = (pair.split(":") for pair in value.split(","))
    return {int(token): float(bias) for token, bias in pairs}


def names(value: str) -> list[str] | dict[str, str]:
    """As a row of a CSV file, so that one with a comma can be put in double quotes."""
    cells = [cell.strip() for cell in next(csv.reader([value], skipinitialspace=True))]
    if not any("=" in cell for cell in cells):
        return cells
    described = {name.strip(): text.strip() for name, text in (c.split("=", 1) for c in cells)}
    if len(described) < len(cells):
        raise ValueError(value)
    return described


def character(value: str) -> str:
    return value.replace("\\t", "\t")


def count(value: str) -> int:
    if int(value) < 1:
        raise ValueError(value)
    return int(value)


def _value(kind: Any, metavar: str, meaning: str) -> Json:
    return {"type": kind, "metavar": metavar, "help": meaning}


def _switch(meaning: str, action: Any = "store_true") -> Json:
    return {"action": action, "default": None, "help": meaning}


FLAGS: dict[str, Json] = {
    # Files
    "encoding": _value(str, "NAME", "the file's, such as cp1252; UTF-8 by default"),
    "delimiter": _value(character, "CHAR", "what stands between cells; \\t is a tab"),
    "sheet": _value(str, "SHEET", "a workbook's: a name, or a number from 0"),
    "header": _switch("whether a row names the columns", BooleanOptionalAction),
    "quoted": _switch("whether double quotes enclose cells", BooleanOptionalAction),
    "text": _value(column, "COLUMN", "the texts' column: a name, or a number from 0"),
    "query": _value(column, "COLUMN", "the queries' column"),
    "label": _value(column, "COLUMN", "the labels' column"),
    "label_separator": _value(str, "CHAR", "what stands between several labels in a cell"),
    "extra_cells": {
        "choices": ["join", "ignore"],
        "help": "what to do with cells under no name, to the right of the text",
    },
    "source": _value(column, "COLUMN", "the column to translate from"),
    "document": _value(column, "COLUMN", "the column of what each query should find"),
    "score": _value(column, "COLUMN", "the column that scores each pair, from 0 to 1"),
    "target": _value(column, "COLUMN", "the column to translate to"),
    "decimal": _value(str, "CHAR", "the decimal mark"),
    "thousands": _value(str, "CHAR", "the mark between thousands"),
    "skiprows": _value(int, "N", "lines to skip at the top"),
    "skipfooter": _value(int, "N", "lines to skip at the bottom"),
    "usecols": _value(columns, "I,J", "the columns to read, from 0; or FIRST:STOP"),
    "fill_value": _value(float, "X", "what an empty cell stands for"),
    "fmt": _value(str, "FORMAT", "how to print numbers, such as .2f"),
    # Training
    "minutes": _value(float, "N", "the most that training may take"),
    "epochs": _value(count, "N", "passes over the data"),
    "lr": _value(float, "RATE", "the peak learning rate"),
    "batch_size": _value(count, "N", "examples in a step"),
    "dropout": _value(float, "RATE", "the share of features that are dropped in training"),
    "recipe": {"choices": ["muon", "adam"], "help": "the optimiser"},
    "lora": _value(count, "RANK", "train only adapters of this rank"),
    "validation": _value(float, "SHARE", "the share to score after each epoch"),
    "held_out": _value(float, "SHARE", "the share to leave out, and to score at the end"),
    "checkpoint": _value(str, "FILE", "where the job is kept, so that it can be resumed"),
    "class_weight": {"choices": ["balanced"], "help": "make rare labels count as much as others"},
    "freeze_encoder": _switch("train only the head of a published encoder"),
    "architecture": {"choices": ["transformer", "lstm"], "help": "of a new model"},
    "tokens": {"choices": ["characters", "subwords"], "help": "what a new model reads"},
    "num_layers": _value(count, "N", "a new model's depth"),
    "d_model": _value(count, "N", "a new model's width"),
    "n_heads": _value(count, "N", "a new model's attention heads"),
    "max_seq_len": _value(count, "N", "the most tokens that are read of a text"),
    "seed": _value(int, "N", "makes the run repeatable"),
    "quiet": _switch("show no progress"),
    # Exporting
    "adapter": _switch("write only what --lora learned"),
    "base": _value(str, "MODEL", "the checkpoint that the adapter is to name as its base"),
    # Running
    "precision": {"choices": nn.PRECISIONS, "help": "of the weights; narrower is faster"},
    "json": _switch("write each answer as a line of JSON"),
    "labels": _value(names, "A,B", "the labels to choose from; or A=DESCRIPTION,B=DESCRIPTION"),
    "threshold": _value(float, "P", "the least probability for a label"),
    "unknown": _value(str, "LABEL", "the answer for what is below the threshold"),
    "beam_size": _value(count, "N", "translations that are weighed at once; 1 is greedy"),
    "system": _value(str, "TEXT", "the system's message, before the conversation"),
    "prompt": _value(str, "TEXT", "the text to start from, or to put before a text or a query"),
    "prompt_name": _value(str, "NAME", "one of the checkpoint's prompts, such as query"),
    "document_prompt": _value(str, "TEXT", "what to put before each text that is searched"),
    "max_new_tokens": _value(count, "N", "the most tokens to write"),
    "temperature": _value(float, "T", "0 is greedy, and higher is more random"),
    "top_k": _value(count, "N", "draw only from this many likeliest tokens"),
    "top_p": _value(float, "P", "draw only from the likeliest tokens that hold this mass"),
    "min_p": _value(float, "P", "draw only from tokens with this share of the best one's chance"),
    "repetition_penalty": _value(float, "X", "above 1, it makes earlier tokens less likely"),
    "presence_penalty": _value(
        float, "X", "is taken from the logit of each token that was written"
    ),
    "frequency_penalty": _value(float, "X", "the same, for each time that it was written"),
    "logit_bias": _value(biases, "ID:X,ID:X", "numbers to add to the logits of these tokens"),
    "top": _value(count, "N", "how many lines to print; 5 by default"),
    "rerank": _value(str, "MODEL", "a cross-encoder that orders the nearest lines again"),
    # Serving
    "host": _value(str, "ADDRESS", "127.0.0.1 by default; any but a loopback one needs a key"),
    "port": _value(int, "N", "8000 by default; 0 takes any that is free"),
    "api_key": _value(str, "KEY", "what clients must send; FWMATRIX_API_KEY can give it"),
    "max_requests": _value(count, "N", "the most that run or wait at once; 64 by default"),
    "cache_bytes": _value(int, "N", "a generator's memory for what it has read; 1 GiB by default"),
}

TABLE = "encoding sheet delimiter header quoted"
TEXTS = f"text {TABLE}"
LABELLED = f"text label label_separator extra_cells {TABLE}"
LOADING = "precision max_seq_len"
PAIRS = f"source target {TABLE}"
RELATED = f"query document score {TABLE}"
SIZES = "num_layers d_model n_heads architecture tokens"


def taken(options: Json, keywords: str) -> Json:
    """Removes and returns those of the keywords that were given."""
    return {name: options.pop(name) for name in keywords.split() if name in options}


def refuse(options: Json, reason: str) -> None:
    """Any that are left would have no effect."""
    if options:
        raise ValueError(f"{flag(min(options))} {reason}")
