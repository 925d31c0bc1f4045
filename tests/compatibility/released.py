"""What a release promises. To add to the records: python tests/compatibility/released.py

That adds new names and missing files, and never changes one that is there.
"""

import inspect
import json
import pickle
from importlib import import_module
from pathlib import Path

import numpy as np

import transformer as t
from fwmatrix import Matrix
from transformer.core.checkpoint import FORMAT_VERSION

HERE = Path(__file__).parent
MODULES = [
    "fwmatrix",
    "fwmatrix.nn",
    "fwmatrix.tables",
    "fwmatrix.tape",
    "fwmatrix.testing",
    "fwmatrix.fivewin",
]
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


class RMSNorm(t.Module):
    """A user's, with the name that the first manual suggested and a built-in class now has."""

    def __init__(self, d_model):
        super().__init__()
        self.gain = t.Parameter(Matrix.normal(d_model, seed=0))

    def forward(self, x):
        return x.hadamard(self.gain.value)


def with_own_norm():
    model = t.Classifier(1, 4, 2, 6, 3, 2, seed=0)
    model.blocks[0].norm1 = RMSNorm(4)
    return model


def seeded():
    """A seed's weights, dropout and shuffling, as they show in training."""
    options = {"dropout": 0.3, "dtype": "float64", "seed": 5}
    models = [
        (t.Classifier(2, 4, 2, 6, 3, 2, **options), [0, 1]),
        (t.LanguageModel(2, 4, 2, 6, 3, norm_first=True, **options), X),
        (t.TransformerSeq2Seq(2, 4, 2, 6, 6, 3, tie_embeddings=False, **options), Y),
        (t.LSTMSeq2Seq(6, 6, 4, **options), Y),
    ]
    fit = {"epochs": 3, "batch_size": 1, "optimizer": "sgd", "verbose": False}
    return [model.fit(X, y, **fit)["loss"] for model, y in models]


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
    "own_norm": (with_own_norm, lambda m: m.predict(X)),
    "job": (None, lambda m: m.predict(X)),
}


def mid_training():
    """A model and what goes with it, each with state of its own, as a user's loop pickles them."""
    model = t.Classifier(1, 4, 2, 6, 3, 2, dropout=0.1, seed=0)
    model.embedding.sparse = True
    optimizers = [
        t.Adam(t.CosineDecay(0.1, 9, warmup_steps=2), clip_norm=1.0),
        t.SGD(t.LinearDecay(0.1, 9), momentum=0.9),
        t.SGD(t.InverseSqrtDecay(0.1, 2)),
    ]
    histories = [model.fit(X, [0, 1], epochs=1, optimizer=o, verbose=False) for o in optimizers]
    model.forward(X)
    model.backward(targets=[1, 0])
    tokenizer = t.Tokenizer()
    tokenizer.fit_on_texts(TEXTS)
    return model, optimizers, histories, tokenizer


def trained_on(restored):
    model, optimizers, histories, tokenizer = restored
    losses = [model.train_step(X, [0, 1], optimizer) for optimizer in optimizers * 2]
    return [*losses, *histories[0]["loss"], *tokenizer.texts_to_sequences(TEXTS)[1]]


def layers():
    made = [t.Linear(4, 4), t.FeedForward(4, 3), t.LayerNorm(4), t.MultiHeadAttention(4, 2, True)]
    return [*made, t.EncoderBlock(4, 2), t.PositionalEncoding(4, 3), t.Dropout(0.5)]


def chained(layers):
    x = Matrix.normal(3, 4, seed=0)
    for layer in layers:
        x = layer.forward(x)
    for layer in reversed(layers):
        x = layer.backward(x)
    return x


PICKLED = {name: kind for name, kind in KINDS.items() if kind[0] and name != "own_norm"}
PICKLED |= {"mid_training": (mid_training, trained_on), "layers": (layers, chained)}


# A task's checkpoint must still be taken for that of the same call.
JOBS = {
    "text_classifier": lambda path: t.TextClassifier(**SMALL).fit(
        TEXTS, [10, -1], epochs=2, checkpoint=path
    ),
    "translator": lambda path: t.Translator(**SMALL).fit(TEXTS, OTHERS, epochs=2, checkpoint=path),
    "lstm_translator": lambda path: t.Translator("lstm", **SMALL).fit(
        TEXTS, OTHERS, epochs=2, checkpoint=path
    ),
    "text_generator": lambda path: t.TextGenerator(**SMALL).fit(
        "one cat, two dogs", epochs=2, checkpoint=path
    ),
    "published_classifier": lambda path: opened("published_classifier").fit(
        TEXTS, [10, -1], epochs=2, checkpoint=path, verbose=False
    ),
}


def opened(name):
    return t.load(HERE / "version1" / f"{name}.safetensors")


def write_outputs(path, outputs):
    path.with_suffix(".json").write_text(json.dumps(Matrix(np.asarray(outputs)).tolist()))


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
            write_outputs(path, outputs(made))
    if not (folder / "seeded.json").exists():
        write_outputs(folder / "seeded", seeded())
    (folder / "pickles").mkdir(exist_ok=True)
    for name, (make, outputs) in PICKLED.items():
        if not (path := folder / "pickles" / f"{name}.pickle").exists():
            made = make()
            path.write_bytes(pickle.dumps(made, protocol=0 if name == "layers" else None))
            write_outputs(path, outputs(made))
    for name, make in JOBS.items():
        if not (path := folder / "jobs" / f"{name}.safetensors").exists():
            path.parent.mkdir(exist_ok=True)
            write_outputs(path, make(path).history_["loss"])


if __name__ == "__main__":
    main()
