"""What a release promises. To add to the records: python tests/compatibility/released.py

That adds new names and missing files, and never changes one that is there.
"""

import inspect
import json
from importlib import import_module
from pathlib import Path

import numpy as np

import transformer as t
from fwmatrix import Matrix
from transformer.checkpoint import FORMAT_VERSION

HERE = Path(__file__).parent
MODULES = ["fwmatrix", "fwmatrix.nn", "fwmatrix.testing", "fwmatrix.fivewin"]
MODULES += ["transformer", "transformer.fivewin"]
X, Y = [[3, 4, 5], [5]], [[1, 4, 2], [1, 2]]
TEXTS, OTHERS = ["one cat", "two dogs"], ["un gato", "dos perros"]
SMALL = {"d_model": 4, "num_layers": 1, "n_heads": 2, "d_ff": 4, "seed": 0, "verbose": False}


def signature_lines(name, function):
    """A line for each parameter, so that one can be added but none changed."""
    yield name
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    for place, p in enumerate(p for p in parameters if p.name != "self"):
        plain = isinstance(p.default, int | float | str | None)
        default = "" if p.default is p.empty else f"={p.default!r}" if plain else "=..."
        where = place if p.kind <= p.POSITIONAL_OR_KEYWORD else p.kind.description
        yield f"{name}({where}: {p.name}{default})"


def public_api():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            yield from signature_lines(path, item)
            for member in dir(item) if inspect.isclass(item) else []:
                owner = next((cls for cls in item.__mro__ if member in vars(cls)), item)
                # Of an inherited member, only the name: its base class has the signature.
                inherited = owner is not item and owner.__name__ in t.__all__
                if not member.startswith("_"):
                    yield from signature_lines(
                        f"{path}.{member}", None if inherited else getattr(item, member)
                    )


def job(path, **options):
    model = t.Classifier(1, 4, 2, 6, 3, 2, dropout=0.1, seed=0)
    options |= {"validation": (X, [0, 1]), "keep_best": "val_loss", "verbose": False}
    model.fit(X, [0, 1], epochs=2, batch_size=1, checkpoint=path, **options)
    return model


def published(cls, kind, **options):
    import tempfile

    import transformers

    config = transformers.BertConfig(
        vocab_size=7, hidden_size=4, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=4, max_position_embeddings=8, initializer_range=0.5,
    )  # fmt: skip
    vocab = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cat", "two"]
    with tempfile.TemporaryDirectory() as folder:
        getattr(transformers, kind)(config).save_pretrained(folder)
        transformers.BertTokenizer({token: i for i, token in enumerate(vocab)}).save_pretrained(
            folder
        )
        task = cls.from_pretrained(folder, **options).set_params(pretrained="tiny")
    task._loaded_as[0] = "tiny"
    return task


# How to make each, and the numbers that it must give.
KINDS = {
    "transformer": (lambda: t.Transformer(1, 4, 2, 6, 3, seed=0), lambda m: m.predict(X)),
    "classifier": (
        lambda: t.Classifier(1, 4, 2, 6, 3, 2, norm_first=True, seed=0),
        lambda m: m.predict(X),
    ),
    "language_model": (lambda: t.LanguageModel(1, 4, 2, 6, 3, seed=0), lambda m: m.predict(X)),
    "language_model_int8": (
        lambda: t.LanguageModel(1, 16, 2, 6, 3, d_ff=16, tie_embeddings=True, seed=0).pack("int8"),
        lambda m: m.astype("float64").predict(X),  # rounding the inputs would magnify any change
    ),
    "lstm_seq2seq": (lambda: t.LSTMSeq2Seq(6, 6, 4, seed=0), lambda m: m.predict(X, Y)),
    "transformer_seq2seq": (
        lambda: t.TransformerSeq2Seq(1, 4, 2, 6, 6, 3, seed=0),
        lambda m: m.predict(X, Y),
    ),
    "text_classifier": (
        lambda: t.TextClassifier(**SMALL).fit(TEXTS, [10, -1]),
        lambda m: [*m.predict_proba(TEXTS), m.predict(TEXTS)],
    ),
    "translator": (
        lambda: t.Translator(lr=0.05, **SMALL | {"d_model": 8}).fit(TEXTS, OTHERS),
        lambda m: [
            *m.attention_weights(TEXTS[0])[2].reshape(-1),
            *"".join(m.translate(TEXTS)).encode(),
        ],
    ),
    "text_generator": (
        lambda: t.TextGenerator(**SMALL).fit("one cat, two dogs"),
        lambda m: [m.loss("two cats"), *m.generate("one", 5, temperature=0).encode()],
    ),
    "sentence_encoder": (
        lambda: published(t.SentenceEncoder, "BertModel"),
        lambda m: m.encode(TEXTS),
    ),
    "published_classifier": (
        lambda: published(t.TextClassifier, "BertForSequenceClassification"),
        lambda m: m.predict_proba(TEXTS),
    ),
    "job": (None, lambda m: m.predict(X)),
}


def main():
    lines = (HERE / "api.txt").read_text().splitlines() if (HERE / "api.txt").exists() else []
    (HERE / "api.txt").write_text("".join(f"{line}\n" for line in sorted({*lines, *public_api()})))
    folder = HERE / f"version{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name, (make, outputs) in KINDS.items():
        if not (path := folder / f"{name}.safetensors").exists():
            made = make() if make else job(path)
            if make:
                made.save(path)
            path.with_suffix(".json").write_text(
                json.dumps(Matrix(np.asarray(outputs(made))).tolist())
            )


if __name__ == "__main__":
    main()
