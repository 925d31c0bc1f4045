"""Each kind of thing that users store: how to make one, and the outputs that it must give.

Only public names are used. A published checkpoint is named by its folder in published/, a copy of
which must be the working directory. Records hold the outputs, so an output function cannot change.
"""

from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple
from unittest import mock

from user_classes import Perceptron, Squash, WithPrior

import transformer as t
from fwmatrix import Matrix, nn

X, Y = [[3, 4, 5], [5]], [[1, 4, 2], [1, 2]]
ROWS, CLASSES = [[3, 4, 5], [5], [1, 2], [2, 2, 1], [4, 3], [1]], [0, 0, 1, 1, 0, 1]
FEATURES = [[0.5, -1.0, 2.0, 0.25], [1.5, 0.75, -0.5, -2.0], [-1.0, 0.0, 1.0, 3.0]]
TEXTS = ["good cat", "the bad dog", "the good dog", "bad cat", "good dog", "the bad cat"]
SPANISH = ["buen gato", "el mal perro", "el buen perro", "mal gato", "buen perro", "el mal gato"]
STORY = "the good cat. the bad dog. " * 4
LABELS = ["up", "down", "up", "down", "up", "down"]
LABEL_SETS = [[10, 3], [], [10], [3], [10], [3]]
PAIRS = [(text, "good") for text in TEXTS]
SCORES = [1.0, 0.0, 0.9, 0.1, 1.0, 0.0]
ENTITIES = [[(len(text) - 3, len(text), text[-3:].upper())] for text in TEXTS]
CHATS = [
    [{"role": "user", "content": text}, {"role": "assistant", "content": label}]
    for text, label in zip(TEXTS, LABELS, strict=True)
]
ASKED = TEXTS[:2]
SMALL = {"d_model": 4, "num_layers": 1, "n_heads": 2, "d_ff": 6, "seed": 0, "verbose": False}


class Kind(NamedTuple):
    make: Callable
    outputs: Callable
    protocol: int = 4  # of its pickle


class Job(NamedTuple):
    """`fit(checkpoint=path)` makes the call. `outputs` are of what `load` makes of that file."""

    fit: Callable
    outputs: Callable


class Step(NamedTuple):
    optimizer: str
    number: int  # the steps that came before it
    weights: float  # the sum of the squares of those that are trained, as it begins


def trained_weights(model):
    return [p.value for p in model.parameters().values() if p.trainable]


def sum_of_squares(matrices):
    return sum(float(matrix.power(2).sum()) for matrix in matrices)


@contextmanager
def replacing_steps(replacement):
    """Each optimiser's step becomes `replacement(step, optimizer, model)`."""

    def replaced(step):
        return lambda optimizer, model: replacement(step, optimizer, model)

    with ExitStack() as patches:
        for cls, step in [(cls, cls.step) for cls in (t.Adam, t.SGD, t.Muon)]:
            patches.enter_context(mock.patch.object(cls, "step", replaced(step)))
        yield


@contextmanager
def watching_steps(stop_at=None):
    """Gives a list that gets each optimiser's Step. Ctrl-C comes in place of step `stop_at`."""
    steps = []

    def watched(step, optimizer, model):
        squares = sum_of_squares(trained_weights(model))
        steps.append(Step(type(optimizer).__name__, optimizer.steps, squares))
        if optimizer.steps == stop_at:
            raise KeyboardInterrupt
        step(optimizer, model)

    with replacing_steps(watched):
        yield steps


def first_move(job, path):
    """The squared length of a resumed job's first step, if every gradient is 0.01.

    It depends on the optimiser's moments, rate and options, and on no batch.
    """
    moves = []

    def measured(step, optimizer, model):
        before = [weight.copy() for weight in trained_weights(model)]
        for p in model.parameters().values():
            if p.trainable:
                p.grad = 0.01 * Matrix.ones(*p.shape, dtype=p.value.dtype)
        step(optimizer, model)
        moves.extend(new - old for new, old in zip(trained_weights(model), before, strict=True))
        raise KeyboardInterrupt

    with replacing_steps(measured), suppress(KeyboardInterrupt):
        job.fit(checkpoint=path)
    return sum_of_squares(moves)


def history_of(fitted):
    """Of what a Job's `fit` returns, which is a task or a History."""
    return dict(getattr(fitted, "history_", fitted))


# Outputs, as plain data.


def of_ids(model):
    return model.predict(X).tolist()


def of_features(model):
    return model.predict(Matrix(FEATURES, "float32")).tolist()


def abridged(probabilities):
    """Of each position's, the first three and the greatest three."""
    rows = probabilities.reshape(-1, probabilities.shape[-1]).tolist()
    return [row[:3] + sorted(row)[-3:] for row in rows]


def of_language_model(model):
    return abridged(model.predict(X))


def of_seq2seq(model):
    return abridged(model.predict(X, Y))


def of_packed(model):
    """In float64, since rounding the inputs would magnify any change."""
    return of_language_model(model.astype("float64"))


def of_classifier(task, texts=ASKED):
    columns = zip(task.classes_.tolist(), task.predict_proba(texts).T.tolist(), strict=True)
    answers = task.predict(texts)
    return {
        "probabilities": [[label, column] for label, column in sorted(columns)],
        "answers": list(map(sorted, answers)) if isinstance(answers, list) else answers.tolist(),
    }


def of_pair_classifier(task):
    return of_classifier(task, PAIRS[:2])


def of_generator(task):
    return {"loss": task.loss("the cat"), "text": task.generate("the", 4, temperature=0)}


def of_chat(task):
    return of_generator(task) | {"reply": task.chat("good cat", max_new_tokens=4)}


def of_packed_generator(task):
    return {"precision": task.precision, "probabilities": of_packed(task.model)}


def of_translator(task):
    translations = task.translate(ASKED, beam_size=1, max_new_tokens=6)
    return {"translations": translations, "probabilities": of_seq2seq(task.model)}


def of_sentence_encoder(task):
    return [task.encode(ASKED, prompt_name=name).tolist() for name in (None, "query")]


def of_cross_encoder(task):
    return task.predict(PAIRS[:2]).tolist()


def of_token_classifier(task):
    return {"labels": list(task.labels_), "entities": task.predict(TEXTS[:4])}


def with_history(outputs):
    return lambda task: [outputs(task), len(task.history_["loss"]), task.history_["loss"][-1]]


# Models.


def stirred(module):
    """A new module's ones and zeros would hide a misplaced weight."""
    for seed, parameter in enumerate(module.parameters().values()):
        noise = Matrix.normal(*parameter.shape, seed=seed, dtype=module.dtype)
        parameter.value += 0.3 * noise
    return module


def classifier(**options):
    return stirred(t.Classifier(1, 4, 2, 6, 3, 2, seed=0, **options))


def language_model():
    options = {"positions": "rotary", "norm": "rms", "activation": "swiglu", "kv_heads": 1}
    options |= {"qk_norm": True, "tie_embeddings": True, "norm_first": True}
    return stirred(t.LanguageModel(1, 16, 2, 6, 3, d_ff=16, seed=0, **options))


def transformer_seq2seq():
    options = {"d_ff": 6, "share_embeddings": True, "decoder_layers": 2}
    return stirred(t.TransformerSeq2Seq(1, 4, 2, 6, 6, 3, seed=0, **options))


def sequential():
    layers = [t.Linear(4, 5, seed=0), "relu", t.LayerNorm(5), t.Dropout(0.5, seed=0)]
    layers += [t.Linear(5, 5, seed=1), Matrix.tanh, t.Linear(5, 3, seed=2), nn.softmax]
    return stirred(t.Sequential(*layers))


def with_replaced_parts():
    model = classifier()
    model.blocks[0].norm1 = stirred(Squash(4))
    model.blocks[0].feed_forward = t.FeedForward(4, 3, activation="gelu", seed=0)
    model.embedding.weight.trainable = False
    return model


def frozen_names(model):
    return [name for name, parameter in model.parameters().items() if not parameter.trainable]


MODELS = {
    "transformer": Kind(
        lambda: stirred(t.Transformer(2, 4, 2, 6, 3, vocab=list("abcdef"), seed=0)),
        lambda model: [of_ids(model), model.vocab],
    ),
    "classifier_multilabel": Kind(
        lambda: classifier(multilabel=True, dtype="float64"),
        lambda model: [of_ids(model), str(model.dtype)],
    ),
    "language_model": Kind(language_model, of_language_model),
    "language_model_int8": Kind(lambda: language_model().pack("int8"), of_packed),
    "language_model_int4": Kind(lambda: language_model().pack("int4"), of_packed),
    "language_model_bfloat16": Kind(lambda: language_model().pack("bfloat16"), of_packed),
    "transformer_seq2seq": Kind(transformer_seq2seq, of_seq2seq),
    "lstm_seq2seq": Kind(lambda: stirred(t.LSTMSeq2Seq(6, 6, 4, seed=0)), of_seq2seq),
    "sequential": Kind(sequential, of_features),
    "own_model": Kind(lambda: stirred(Perceptron(4, 3, temperature=2.0)), of_features),
    "own_transformer": Kind(lambda: stirred(WithPrior(6)), of_ids),
    "replaced_parts": Kind(with_replaced_parts, lambda model: [of_ids(model), frozen_names(model)]),
}


# Tasks. Each of these gives a function that takes further keywords for `fit`, and trains a task.


def new_classifier(labels, **options):
    return lambda **fit: t.TextClassifier(batch_size=2, **SMALL | options).fit(TEXTS, labels, **fit)


def new_generator(**options):
    options |= SMALL | {"vocab_size": 262, "max_seq_len": 8, "batch_size": 2}
    return lambda **fit: t.TextGenerator(**options).fit(STORY, **fit)


def new_translator(*architecture, **options):
    options |= SMALL | {"vocab_size": 262, "max_seq_len": 16, "batch_tokens": 40}
    return lambda **fit: t.Translator(*architecture, **options).fit(TEXTS, SPANISH, **fit)


def tuned(cls, name, *data, lora=None, **options):
    options |= {"batch_tokens": 40} if cls is t.Translator else {"batch_size": 2}
    options |= {"lr": 0.03, "seed": 0, "verbose": False}
    return lambda **fit: cls.from_pretrained(name, **options).fit(*data, lora=lora, **fit)


def trained(fit, outputs, epochs=8):
    return Kind(partial(fit, epochs=epochs), with_history(outputs))


def published(cls, name, outputs, **options):
    return Kind(lambda: cls.from_pretrained(name, **options), outputs)


tuned_classifier = partial(tuned, t.TextClassifier, dropout=0.0)
TASKS = {
    "text_classifier": trained(new_classifier(LABELS, lr=0.01), of_classifier),
    "text_classifier_multilabel": trained(new_classifier(LABEL_SETS, lr=0.01), of_classifier),
    "generator_muon": trained(new_generator(recipe="muon"), of_generator, 30),
    "generator_adam": trained(new_generator(recipe="adam", tokens="subwords"), of_generator, 30),
    "generator_lr": trained(new_generator(lr=0.03), of_generator),
    "translator_muon": trained(new_translator(recipe="muon"), of_translator, 60),
    "translator_adam": trained(new_translator(recipe="adam", lr=0.03), of_translator, 60),
    "translator_lstm": trained(new_translator("lstm", lr=0.03), of_translator, 60),
    "bert_sentences": published(t.SentenceEncoder, "tiny-bert", of_sentence_encoder),
    "mpnet_dense_prompts": published(t.SentenceEncoder, "tiny-mpnet", of_sentence_encoder),
    "distilbert_unsorted_labels": published(t.TextClassifier, "tiny-distilbert", of_classifier),
    "roberta_pairs": published(t.TextClassifier, "tiny-roberta", of_pair_classifier),
    "bert_tuned_first_token": trained(
        tuned_classifier("tiny-bert", TEXTS, LABELS, pooling="first"), of_classifier, 40
    ),
    "bert_tuned_frozen": trained(
        tuned_classifier("tiny-bert", TEXTS, LABELS, freeze_encoder=True), of_classifier
    ),
    "bert_tuned_pairs": trained(
        tuned_classifier("tiny-bert", PAIRS, LABELS), of_pair_classifier, 40
    ),
    "bert_cross_encoder": published(t.CrossEncoder, "tiny-bert-reranker", of_cross_encoder),
    "xlm_roberta_entities": published(t.TokenClassifier, "tiny-xlm-roberta", of_token_classifier),
    "gpt2": published(t.TextGenerator, "tiny-gpt2", of_generator),
    "llama": published(t.TextGenerator, "tiny-llama", of_chat),
    "llama_int8": published(t.TextGenerator, "tiny-llama", of_packed_generator, precision="int8"),
    "qwen2": published(t.TextGenerator, "tiny-qwen2", of_chat),
    "qwen3": published(t.TextGenerator, "tiny-qwen3", of_chat),
    "t5": published(t.Translator, "tiny-t5", of_translator),
    "t5_gated": published(t.Translator, "tiny-t5-gated", of_translator),
}
SAVED = MODELS | TASKS


# What only a pickle holds.


def mid_training():
    """A model with gradients that no step has used, and optimisers part of the way through."""
    model = classifier()
    optimizers = [
        t.Adam(t.CosineDecay(0.05, 9, warmup_steps=2), weight_decay=0.1, clip_norm=1.0),
        t.SGD(t.InverseSqrtDecay(0.1, 2), momentum=0.9),
        t.Muon(t.LinearDecay(0.05, 9, warmup_steps=1), momentum=0.8),
    ]
    for optimizer in optimizers * 2:
        model.train_step(ROWS, CLASSES, optimizer)
    model.forward(X)
    model.backward(targets=[1, 0])
    return model, optimizers


def of_mid_training(restored):
    model, optimizers = restored
    losses = [model.train_step(ROWS, CLASSES, optimizer) for optimizer in optimizers * 2]
    return [losses, of_ids(model), [optimizer.steps for optimizer in optimizers]]


def layers():
    made = [t.Linear(4, 4, seed=0), t.FeedForward(4, 3, seed=0), t.LayerNorm(4), t.RMSNorm(4)]
    made += [t.MultiHeadAttention(4, 2, True, seed=0), t.EncoderBlock(4, 2, seed=0)]
    made += [t.PositionalEncoding(4, 3), t.Dropout(0.5, seed=0), t.Embedding(6, 4, seed=0)]
    made += [t.LSTM(4, 3, seed=0), t.Attention(4, seed=0), t.DecoderBlock(4, 2, seed=0)]
    return list(map(stirred, made))


def of_layers(restored):
    *plain, embedding, lstm, attention, decoder = restored
    x = Matrix(FEATURES, "float32")
    with t.inference():
        outputs = [layer.forward(x) for layer in plain]
        outputs += [embedding.forward(X[0]), lstm.forward(x)[0]]
        outputs += [attention.forward(x, x, x), decoder.forward(x, x)]
    return [output.tolist() for output in outputs]


def tokenizer():
    made = t.Tokenizer(num_words=5, oov_token="?")
    made.fit_on_texts(TEXTS)
    return made


def of_report(report):
    scores = report.precision, report.recall, report.f1, report.support
    places = sorted(range(len(report.labels)), key=report.labels.__getitem__)
    confusion = report.confusion.take(places, axis=0).take(places, axis=1)
    return [*scores, report.accuracy, confusion.tolist()]


def unfitted():
    options = {"epochs": 2, "lr": 0.01, "seed": 3, "verbose": False}
    new = [t.TextClassifier(d_model=4, **options), t.TextGenerator(**options)]
    new += [t.Translator("lstm", **options)]
    options["pretrained"] = "tiny-bert"
    return [*new, t.CrossEncoder(**options), t.TokenClassifier(**options)]


def of_unfitted(tasks):
    """Their options, and that the first can be trained."""
    names = "epochs", "lr", "seed", "pretrained"
    options = [[type(task).__name__, *map(task.get_params().get, names)] for task in tasks]
    fitted = tasks[0].fit(TEXTS, LABELS)
    return [options, fitted.classes_.tolist(), len(fitted.history_["loss"])]


def fit_classifier(optimizer, *, best=False, **fit):
    if best:  # the labels held out are the opposite ones, so an early epoch is the best
        fit |= {"validation": (ROWS, [1 - c for c in CLASSES]), "keep_best": "val_loss"}
    options = {"batch_size": 2, "optimizer": optimizer(), "verbose": False}
    return classifier().fit(ROWS, CLASSES, **options, **fit)


def bare_model(name):
    return lambda: TASKS[name].make().model


PICKLED = SAVED | {
    "mid_training": Kind(mid_training, of_mid_training),
    "history": Kind(
        lambda: fit_classifier(t.Adam, best=True, epochs=3),
        lambda history: [dict(history), history.best_epoch],
    ),
    "tokenizer": Kind(tokenizer, lambda made: [made.texts_to_sequences(TEXTS), made.word_index]),
    "layers": Kind(layers, of_layers),
    "report": Kind(
        lambda: TASKS["text_classifier"].make().report(TEXTS, ["odd", *LABELS[1:]]), of_report
    ),
    "unfitted_tasks": Kind(unfitted, of_unfitted),
    "bare_bert": Kind(bare_model("bert_tuned_first_token"), of_ids),
    "bare_llama": Kind(bare_model("llama"), of_language_model),
    "bare_t5": Kind(bare_model("t5_gated"), of_seq2seq),
    "protocol_0": Kind(classifier, of_ids, protocol=0),
}


# Calls of `fit`, whose checkpoints are recorded part of the way through.


def job(fit, outputs, epochs=8):
    return Job(partial(fit, epochs=epochs), outputs)


JOBS = {
    "model_adam": job(
        partial(fit_classifier, lambda: t.Adam(t.CosineDecay(0.03, 24, warmup_steps=2))), of_ids
    ),
    "model_muon": job(partial(fit_classifier, lambda: t.Muon(t.LinearDecay(0.03, 24))), of_ids),
    "model_keep_best": job(partial(fit_classifier, lambda: t.SGD(0.02, 0.5), best=True), of_ids),
    "text_classifier": job(new_classifier(LABELS), of_classifier, epochs=None),
    "text_classifier_multilabel": job(new_classifier(LABEL_SETS, lr=0.01), of_classifier),
    "generator_default": job(new_generator(tokens="subwords"), of_generator),
    "generator_muon": job(new_generator(recipe="muon"), of_generator),
    "generator_adam": job(new_generator(recipe="adam"), of_generator),
    "generator_lr": job(new_generator(lr=0.03), of_generator),
    "translator_muon": job(new_translator(recipe="muon"), of_translator),
    "translator_adam": job(new_translator(recipe="adam"), of_translator),
    "translator_lr": job(new_translator(lr=0.03), of_translator),
    "translator_lstm": job(new_translator("lstm", lr=0.03), of_translator),
    "bert_classifier": job(tuned_classifier("tiny-bert", TEXTS, LABELS), of_classifier, 40),
    "bert_classifier_frozen": job(
        tuned_classifier("tiny-bert", TEXTS, LABELS, freeze_encoder=True), of_classifier
    ),
    "roberta_classifier_lora": job(
        tuned_classifier("tiny-roberta", PAIRS, LABELS, lora=2), of_pair_classifier, 40
    ),
    "bert_cross_encoder": job(
        tuned(t.CrossEncoder, "tiny-bert-reranker", PAIRS, SCORES), of_cross_encoder
    ),
    "xlm_roberta_entities": job(
        tuned(t.TokenClassifier, "tiny-xlm-roberta", TEXTS, ENTITIES), of_token_classifier
    ),
    "gpt2": job(tuned(t.TextGenerator, "tiny-gpt2", STORY, max_seq_len=16), of_generator),
    "llama_chat_lora": job(tuned(t.TextGenerator, "tiny-llama", CHATS, lora=2), of_chat),
    "t5": job(tuned(t.Translator, "tiny-t5", TEXTS, SPANISH), of_translator),
}
