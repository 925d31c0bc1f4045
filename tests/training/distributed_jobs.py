"""Run by test_distributed.py, alone or under mpiexec: python distributed_jobs.py JOB FOLDER"""

import sys

from transformer import SGD, Adam, Classifier, LanguageModel, LSTMSeq2Seq, TextClassifier
from transformer.training import processes

processes._MOST_AT_ONCE = 300  # so that gradients are summed in parts, as a huge model's are
name, folder = sys.argv[1:]
# With 13 rows in batches of 4, the last batch leaves some ranks nothing.
x = [[1 + i % 7, 1 + i % 5, 3, 2][: 1 + i % 4] for i in range(13)]
y = [i % 3 for i in range(13)]
shared = {"epochs": 3, "distributed": True}


def rank():
    from mpi4py import MPI

    return MPI.COMM_WORLD.Get_rank()


def agree():
    exact, options = {"dtype": "float64", "seed": 0}, {"batch_size": 4, **shared}
    sparse = Classifier(1, 8, 2, 8, 4, 3, **exact)
    sparse.embedding.sparse = True
    for i, (model, targets, optimizer) in enumerate(
        [
            (sparse, y, Adam(0.01, eps=1e-5, clip_norm=0.5)),
            (LanguageModel(1, 8, 2, 8, 4, **exact), [row[::-1] for row in x], SGD(0.1, 0.9)),
            (LSTMSeq2Seq(8, 8, 6, **exact), [[1, *row, 2] for row in x], Adam(0.01)),
        ]
    ):
        history = model.fit(
            x, targets, optimizer=optimizer, validation=(x, targets), keep_best="val_loss",
            checkpoint=f"{folder}/{i}", **options,
        )  # fmt: skip
        if rank() == 0:
            print(*history["loss"], *history["val_loss"], *history["val_accuracy"])


def unseeded():
    texts = [" ".join(map(str, row)) for row in x]
    TextClassifier().fit(texts, y, validation=0.2, **shared).save(f"{folder}/task{rank()}")
    model = Classifier(1, 8, 2, 8, 4, 3, dropout=0.2)
    model.fit(x, y, minutes=0.002, **shared | {"epochs": 10**6})
    model.save(f"{folder}/model{rank()}")


def resumable(stop_at=None):
    def rate(step):
        if step == stop_at and rank() == 1:
            raise RuntimeError("out of cheese")
        return 0.01

    model = Classifier(1, 8, 2, 8, 4, 3, dropout=0.2, seed=0)
    model.fit(x, y, batch_size=4, optimizer=Adam(rate), checkpoint=f"{folder}/job", **shared)


def failing():
    resumable(stop_at=6)


def other_data():
    Classifier(1, 8, 2, 8, 4, 3).fit(x[rank() :], y[rank() :], **shared)


globals()[name]()
