"""What the records of the first release, 2bec9c3, must give. Each has a JSON file beside it."""

from pathlib import Path

import transformer as t
from fwmatrix import Matrix, Tape

FOLDER = Path(__file__).parent / "2bec9c3"
X, Y = [[3, 4, 5], [5]], [[1, 4, 2], [1, 2]]
TEXTS, OTHERS = ["one cat", "two dogs"], ["un gato", "dos perros"]
SMALL = {"d_model": 4, "num_layers": 1, "n_heads": 2, "d_ff": 4, "seed": 0, "verbose": False}


class RMSNorm(t.Module):
    """A user's, with the name that the first manual suggested and a built-in class now has."""

    def __init__(self, d_model):
        super().__init__()
        self.gain = t.Parameter(Matrix.normal(d_model, seed=0))

    def forward(self, x):
        return x.hadamard(self.gain.value)


def trained_on(restored):
    model, optimizers, histories, tokenizer = restored
    losses = [model.train_step(X, [0, 1], optimizer) for optimizer in optimizers * 2]
    return [*losses, *histories[0]["loss"], *tokenizer.texts_to_sequences(TEXTS)[1]]


def chained(layers):
    """The input's gradient, where the output is its own gradient."""
    x = y = Matrix.normal(3, 4, seed=0)
    with Tape() as tape:
        tape.watch(x)
        for layer in layers:
            y = layer.forward(y)
    return tape.gradient(y, [x], d_target=y)[0]


# By a record's name, whether it is a saved file or a pickle.
OUTPUTS = {
    **dict.fromkeys(
        ["transformer", "classifier", "language_model", "own_norm", "job"], lambda m: m.predict(X)
    ),
    **dict.fromkeys(["lstm_seq2seq", "transformer_seq2seq"], lambda m: m.predict(X, Y)),
    # In float64, since rounding the inputs would magnify any change.
    "language_model_int8": lambda m: m.astype("float64").predict(X),
    "text_classifier": lambda m: [*m.predict_proba(TEXTS), m.predict(TEXTS)],
    "translator": lambda m: [
        *m.attention_weights(TEXTS[0])[2].reshape(-1),
        *"".join(m.translate(TEXTS)).encode(),
    ],
    "text_generator": lambda m: [m.loss("two cats"), *m.generate("one", 5, temperature=0).encode()],
    "sentence_encoder": lambda m: m.encode(TEXTS),
    "published_classifier": lambda m: m.predict_proba(TEXTS),
    "mid_training": trained_on,
    "layers": chained,
}


def job(path):
    """The call that wrote job.safetensors."""
    model = t.Classifier(1, 4, 2, 6, 3, 2, dropout=0.1, seed=0)
    options = {"validation": (X, [0, 1]), "keep_best": "val_loss", "verbose": False}
    model.fit(X, [0, 1], epochs=2, batch_size=1, checkpoint=path, **options)
    return model


# The calls that wrote the finished checkpoints in jobs/.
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
    "published_classifier": lambda path: t.load(FOLDER / "published_classifier.safetensors").fit(
        TEXTS, [10, -1], epochs=2, checkpoint=path, verbose=False
    ),
}
