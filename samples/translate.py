"""The Keras tutorial's translator: two LSTMs with attention learn five sentences, then say them.

It needs matplotlib, to save the loss as translation_loss.png.
"""

from typing import Any

from transformer import LSTMSeq2Seq, Tokenizer, pad_sequences

PAIRS = {
    "Hello.": "Hola.",
    "How are you?": "¿Cómo estás?",
    "I am learning machine translation.": "Estoy aprendiendo traducción automática.",
    "What is your name?": "¿Cuál es tu nombre?",
    "I love programming.": "Me encanta programar.",
}
START, END = "startseq", "endseq"


def tokenize(texts: list[str]) -> tuple[Tokenizer, Any]:
    tokenizer = Tokenizer()
    tokenizer.fit_on_texts(texts)
    return tokenizer, pad_sequences(tokenizer.texts_to_sequences(texts), padding="post")


def main() -> None:
    english, x = tokenize(list(PAIRS))
    spanish, y = tokenize([f"{START} {text} {END}" for text in PAIRS.values()])

    # Id 0 is the padding.
    model = LSTMSeq2Seq(len(english.word_index) + 1, len(spanish.word_index) + 1, seed=0)
    model.summary()

    # Each word of y is predicted from those before it; fit does the shifting.
    history = model.fit(x, y, epochs=100, batch_size=16, optimizer="adam")
    print(f"loss: {history['loss'][0]:.2f} at first, {history['loss'][-1]:.4f} at last")
    history.plot("translation_loss.png")

    ids = model.generate(x, spanish.word_index[START], spanish.word_index[END], max_new_tokens=10)
    for sentence, translation in zip(PAIRS, spanish.sequences_to_texts(ids), strict=True):
        print(f"{sentence} -> {translation}")


if __name__ == "__main__":
    main()
