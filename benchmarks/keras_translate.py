"""samples/translate.py in Keras, as the peer: the same network, training, plot and decoding."""

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import layers, ops
from tensorflow.keras.preprocessing.text import Tokenizer

ENGLISH = "Hello.|How are you?|I am learning machine translation.|What is your name?"
ENGLISH += "|I love programming."
SPANISH = "Hola.|Cómo estás?|Estoy aprendiendo traducción automática.|Cuál es tu nombre?"
SPANISH += "|Me encanta programar."
WIDTH = 256


def tokenize(texts):
    tokenizer = Tokenizer()
    tokenizer.fit_on_texts(texts)
    return tokenizer, keras.utils.pad_sequences(tokenizer.texts_to_sequences(texts), padding="post")


def recur(ids, vocabulary, state=None):
    lstm = layers.LSTM(WIDTH, return_sequences=True, return_state=True)
    return lstm(layers.Embedding(vocabulary, WIDTH)(ids), initial_state=state)


english, x = tokenize(ENGLISH.split("|"))
spanish, y = tokenize([f"startseq {text} endseq" for text in SPANISH.split("|")])
source, target = keras.Input(x.shape[1:]), keras.Input((y.shape[1] - 1,))
memory, *state = recur(source, len(english.word_index) + 1)
written, *_ = recur(target, len(spanish.word_index) + 1, state)
q, k, v = (layers.Dense(WIDTH, use_bias=False)(each) for each in (written, memory, memory))
context = ops.softmax(q @ ops.swapaxes(k, 1, 2) / WIDTH**0.5) @ v
project = layers.Dense(len(spanish.word_index) + 1, activation="softmax")
model = keras.Model([source, target], project(ops.concatenate([written, context], -1)))
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.summary()

losses = model.fit([x, y[:, :-1]], y[:, 1:], epochs=100, batch_size=16, verbose=0).history["loss"]
print(f"loss: {losses[0]:.2f} at first, {losses[-1]:.4f} at last")
plt.plot(losses)
plt.savefig("translation_loss.png")

ids = np.zeros_like(y)
ids[:, 0] = spanish.word_index["startseq"]
for t in range(1, y.shape[1]):
    ids[:, t] = model.predict_on_batch([x, ids[:, :-1]])[:, t - 1].argmax(-1)
print(*spanish.sequences_to_texts(ids), sep="\n")
