"""FiveWin's sentiment example: a Transformer with a classification head of its own.

Usage: python samples/sentiment.py [--seed N]
"""

import argparse
from typing import Any

from fwmatrix import Generator, Matrix, nn
from fwmatrix.fivewin import hb_MatrixRandom, hb_MatrixZero
from transformer import Adam, Parameter, Transformer, cross_entropy, inference

VOCAB = ["buen", "malo", "dia", "trabajo", "feliz", "triste", "muy", "hoy"]
CLASSES = ["Negative", "Positive"]
PHRASES = {
    "buen dia": "Positive",
    "malo trabajo": "Negative",
    "buen trabajo": "Positive",
    "malo dia": "Negative",
    "muy feliz hoy": "Positive",
    "muy triste hoy": "Negative",
}
EPOCHS = 50


class CustomTransformer(Transformer):
    """class probabilities = softmax(the Transformer's probabilities * W_proj + b_class)"""

    def __init__(self, vocab: list[str], num_classes: int, seed: int | None = None) -> None:
        generator = Generator(seed)
        super().__init__(1, 6, 2, 8, 5, vocab=vocab, seed=generator)
        self.W_proj = Parameter(hb_MatrixRandom(self.vocab_size, num_classes, seed=generator))
        self.b_class = Parameter(hb_MatrixZero(1, num_classes))
        self.optimizer = Adam(lr=0.01)

    def forward_classification(self, src_indices: Any, pos_indices: Any = None) -> Matrix:
        probs = self.forward(src_indices, pos_indices)
        classes = nn.softmax(probs * self.W_proj.value + self.b_class.value)
        if self.training:
            self.last_probs, self.last_classes = probs, classes
        return classes

    def backward_classification(
        self, d_loss: Matrix, src_indices: Any = None, pos_indices: Any = None
    ) -> None:
        d_logits = nn.softmax_backward(d_loss, self.last_classes)
        self.W_proj.grad += self.last_probs.T * d_logits
        self.b_class.grad += d_logits.sum(axis=0, keepdims=True)
        self.backward(d_logits * self.W_proj.value.T, None, src_indices, pos_indices)

    def update_weights(self, learning_rate: float) -> None:
        self.optimizer.lr = learning_rate
        self.optimizer.step(self)  # W_proj and b_class are found along with the rest
        self.zero_grad()


def ids_of(phrase: str) -> list[int]:
    return [VOCAB.index(word) for word in phrase.split()]


def train(seed: int) -> CustomTransformer:
    model = CustomTransformer(VOCAB, len(CLASSES), seed)
    for epoch in range(1, EPOCHS + 1):
        total = 0.0
        for phrase, label in PHRASES.items():
            src = [ids_of(phrase)]
            pos = [list(range(len(src[0])))]
            loss, d_loss = cross_entropy(
                model.forward_classification(src, pos), [CLASSES.index(label)]
            )
            model.backward_classification(d_loss, src, pos)
            model.update_weights(0.01)
            total += loss
        if epoch == 1 or epoch % 10 == 0:
            print(f"epoch {epoch:2}: loss {total / len(PHRASES):.4f}")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tiny Transformer on six phrases.")
    parser.add_argument("--seed", type=int, default=0)
    model = train(parser.parse_args().seed)
    with inference():
        for phrase in PHRASES:
            classes = model.forward_classification([ids_of(phrase)])
            print(f"{phrase} -> {CLASSES[classes.argmax()]}")


if __name__ == "__main__":
    main()
