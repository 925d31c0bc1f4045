"""Causal attention with several heads, written from plain Matrix operations, and trained.

At each place in a row of random tokens, the model must name the token two places before.

Usage: python samples/attention.py
"""

import math

import fwmatrix
from fwmatrix import Generator, Matrix, nn, value_and_grad

BATCH, HEADS, TOKENS, SIZE = 32, 2, 6, 8
WIDTH, VOCABULARY, LAG = HEADS * SIZE, 5, 2
MASK = Matrix.ones(TOKENS, TOKENS).tril()  # a query may see itself and the keys before it

Weights = dict[str, Matrix]


def split_heads(x: Matrix) -> Matrix:
    """(batch, tokens, width) to (batch, heads, tokens, size)."""
    return x.reshape(len(x), TOKENS, HEADS, SIZE).swapaxes(1, 2)


def forward(w: Weights, one_hot: Matrix) -> tuple[Matrix, Matrix]:
    """The logits of each place, and the attention. `*` multiplies the last two axes."""
    x = one_hot * w["tokens"] + w["places"]  # (batch, tokens, width)
    q, k, v = map(split_heads, (x * w["qkv"]).split(3, axis=-1))
    scores = q * k.T / math.sqrt(SIZE)  # (batch, heads, queries, keys)
    attention = nn.softmax(fwmatrix.where(MASK == 0, -math.inf, scores))
    mixed = (attention * v).swapaxes(1, 2).reshape(x.shape)  # the heads, side by side
    return mixed * w["out"], attention


def loss(w: Weights, one_hot: Matrix) -> float:
    """The cross-entropy, at each place that has a token LAG before it."""
    probabilities = nn.softmax(forward(w, one_hot)[0][:, LAG:])
    return -probabilities.hadamard(one_hot[:, :-LAG]).sum(axis=-1).log().mean()


def draw(count: int, generator: Generator) -> Matrix:
    """Random tokens, as (count, tokens, vocabulary) with a single 1 in each row."""
    ids = Matrix.uniform(count * TOKENS, VOCABULARY, seed=generator).argmax(axis=1)
    return Matrix.identity(VOCABULARY).take(ids, axis=0).reshape(count, TOKENS, VOCABULARY)


def main() -> None:
    generator = Generator(0)
    shapes = {
        "tokens": (VOCABULARY, WIDTH),
        "places": (TOKENS, WIDTH),
        "qkv": (WIDTH, 3 * WIDTH),
        "out": (WIDTH, VOCABULARY),
    }
    w = {name: Matrix.normal(shape, std=0.3, seed=generator) for name, shape in shapes.items()}
    for step in range(601):
        value, slopes = value_and_grad(loss)(w, draw(BATCH, generator))
        w = {name: w[name] - 0.5 * slopes[name] for name in w}
        if step % 150 == 0:
            print(f"step {step:3}: loss {value:.3f}")

    unseen = draw(500, generator)
    logits, attention = forward(w, unseen)
    heads = [f"head {i}" for i in range(HEADS)]
    attention.mean(axis=0).view(title="Where each query looks", stack_labels=heads, fmt=".2f")
    right = logits[:, LAG:].argmax(axis=-1) == unseen[:, :-LAG].argmax(axis=-1)
    print(f"\n{right.mean():.1%} right on new rows")


if __name__ == "__main__":
    main()
