"""Compare the models that are too large for the tests with `transformers`, in float32.

Usage: python benchmarks/agreement.py [modernbert] [nli] [summaries]

It downloads 4 GB, and prints a Markdown table. Outputs should be within 1e-3, and texts the same.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import peers
from published import BART_NLI, BART_SUMMARIES, MODERNBERT, PROSE

from transformer import CrossEncoder, SentenceEncoder, Translator
from transformer.models.batch import flatten

TOLERANCE = 1e-3
ARTICLE = PROSE + (
    "The harbour master said on Tuesday that the ferry had been late on 40 of the last 60 days, "
    "and blamed a broken ramp at the north pier. The council has promised 2 million pounds for "
    "repairs, which will begin in March and take six months. Islanders say that shops are short of "
    "bread and milk, and that children have missed school. A smaller boat will run in the meantime."
)

Line = tuple[str, str, bool]  # what was compared, the result, and whether they agree


def _peer(name: str, kind: str) -> tuple[Any, Any]:
    import transformers

    model = getattr(transformers, kind).from_pretrained(name, dtype=peers.torch().float32)
    return transformers.AutoTokenizer.from_pretrained(name), model.requires_grad_(False)


def _difference(what: str, ours: Any, theirs: Any) -> Line:
    largest = float(np.abs(np.asarray(ours) - theirs.numpy()).max())
    return what, f"differ by at most {largest:.0e}", largest < TOLERANCE


def modernbert() -> Iterator[Line]:
    encoder = SentenceEncoder.from_pretrained(MODERNBERT)
    tokenizer, model = _peer(MODERNBERT, "AutoModel")
    ids = tokenizer(ARTICLE * 2, return_tensors="pt")["input_ids"]
    states, ours = model(ids).last_hidden_state, encoder.model._features(flatten(ids.tolist()))
    yield _difference(f"{MODERNBERT}, the vectors of {len(ours)} tokens", ours, states[0])
    yield _difference(f"{MODERNBERT}, their mean", encoder.encode([ARTICLE * 2]), states.mean(1))
    model.set_attn_implementation("eager")  # to show what rounding alone does to this model
    what = f"{MODERNBERT}, the same tokens' vectors by its own other attention"
    yield _difference(what, model(ids).last_hidden_state, states)


def nli() -> Iterator[Line]:
    pairs = [(PROSE, "This text is about the weather."), ("A cat sleeps.", "No animal sleeps.")]
    tokenizer, model = _peer(BART_NLI, "AutoModelForSequenceClassification")
    inputs = tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt")
    ours = CrossEncoder.from_pretrained(BART_NLI).predict(pairs)
    yield _difference(f"{BART_NLI}, logits", ours, model(**inputs).logits)


def summaries() -> Iterator[Line]:
    translator = Translator.from_pretrained(BART_SUMMARIES)
    tokenizer, model = _peer(BART_SUMMARIES, "AutoModelForSeq2SeqLM")
    ids = tokenizer(ARTICLE, return_tensors="pt")["input_ids"]
    for search, ours, theirs in [("greedy", {"beam_size": 1}, {"num_beams": 1}), ("own", {}, {})]:
        written = model.generate(ids, **theirs)
        expected = tokenizer.decode(written[0], skip_special_tokens=True)
        is_same = translator.translate([ARTICLE], **ours) == [expected]
        what = f"{BART_SUMMARIES}, its {search} search's {written.shape[1]} tokens"
        yield what, "the same text" if is_same else "another text", is_same
    logits = translator.model.logits(ids.tolist(), written.tolist())
    expected = model(ids, decoder_input_ids=written).logits
    yield _difference(f"{BART_SUMMARIES}, logits", logits, expected)


def main() -> None:
    checks = {check.__name__: check for check in (modernbert, nli, summaries)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(checks))
    names = parser.parse_args().names or list(checks)
    if unknown := set(names) - set(checks):
        parser.error(f"there is no {min(unknown)}; choose from {', '.join(checks)}")
    print("| Outputs | Against `transformers` |\n| --- | --- |")
    for name in names:
        for what, result, agrees in checks[name]():
            print(f"| {what} | {result}{'' if agrees else ' **missed**'} |", flush=True)


if __name__ == "__main__":
    main()
