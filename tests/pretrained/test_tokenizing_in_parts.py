"""A text of any length is tokenized in little memory, with the ids that it has in one piece."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from transformer import SentenceEncoder, TextGenerator
from transformer.text import encodings
from transformer.text.subwords import SubwordTokenizer

PUBLISHED = Path(__file__).parents[1] / "migrations/published"
WORDS = ["the", "cat", "dog", " ", " ", " ", "\n", "\r\n", "é", "e\u0301", ".", "猫", "1234", "'s"]
CHINESE = [*"我们的猫在这里吃鱼看书" * 2, "，", "。"]
JAPANESE_LINES = [*"ねこがすきです猫犬" * 3, "\n"]
PROGRAM = """
import pathlib, resource, sys
from transformer import *
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
folder, run, quiet = pathlib.Path(sys.argv[1]), "ab" * 5_000_000, {"verbose": False}
llm = TextGenerator.from_pretrained(folder / "tiny-gpt2", **quiet)
t5 = Translator.from_pretrained(folder / "tiny-t5", **quiet)
ranker = CrossEncoder.from_pretrained(folder / "tiny-bert-reranker", **quiet)
encoder, classifier, tagger = (
    task.from_pretrained(folder / "tiny-bert", **quiet)
    for task in (SentenceEncoder, TextClassifier, TokenClassifier)
)
for call in '''
    llm.loss(run)
    llm.generate(run)
    llm.count_tokens(run)
    llm.fit(run)
    llm.fit(["the cat", run])
    TextGenerator(**quiet).fit(run)
    TextGenerator(tokens="subwords", **quiet).fit(run)
    encoder.encode([run])
    encoder.encode(["a"], prompt=run)
    encoder.count_tokens([run])
    encoder.fit([(run, "a"), ("b", "c")])
    ranker.rank("a", [run])
    classifier.fit([run, "a"], [0, 1])
    classifier.fit(["a", "b"], [0, 1], epochs=1).predict([run])
    tagger.fit([run, "cat"], [[], [(0, 3, "PET")]])
    tagger.fit(["cat"], [[(0, 3, "PET")]], epochs=1).predict([run])
    t5.count_tokens([run])
    t5.fit([run], ["a"])
    Translator(**quiet).fit(["a"], [run])
'''.split("\\n")[1:-1]:
    try:
        eval(call)
        print(call, "was read")
    except ValueError as error:
        if "limit of 2,000,000 bytes" not in str(error):
            print(call, error)
"""


def prose(pieces, count=6000):
    return "".join(random.Random(0).choices(pieces, k=count))


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(encodings, "PART", 50)
    monkeypatch.setattr(encodings, "MOST_BYTES", 6000)


def check_parts(tokenizer):
    special = [*WORDS, *tokenizer.special_tokens]
    for text in map(prose, [WORDS, special, CHINESE, JAPANESE_LINES]):
        whole = tokenizer.backend.encode(text, add_special_tokens=False)
        ids, starts, ends, begin_words = map(list, zip(*tokenizer.pieces(text), strict=True))
        assert list(tokenizer.encode_long(text)) == ids == whole.ids
        assert starts == [start for start, _ in whole.offsets]
        assert sum(begin_words) == len(set(whole.word_ids))
        if tokenizer.unknown_id not in ids:  # which may stand for a run over several parts
            assert ends == [end for _, end in whole.offsets]


@pytest.mark.parametrize("family", ["Bert", "Roberta", "XLMRoberta", "MPNet"])
def test_an_encoders_tokens_are_those_of_one_piece(publish, small_limit, family):
    encoder = SentenceEncoder.from_pretrained(publish(f"{family}Model")[0])
    check_parts(encoder._value.tokenizer.uncut)


@pytest.mark.parametrize("kind", ["GPT2LMHeadModel", "LlamaForCausalLM", "Qwen2ForCausalLM"])
def test_so_are_a_generators(publish, small_limit, kind):
    check_parts(TextGenerator.from_pretrained(publish(kind)[0])._value.tokenizer)


@pytest.mark.parametrize("spaced", [False, True])
def test_and_a_new_vocabularys(small_limit, spaced):
    texts = map(prose, [WORDS, CHINESE, JAPANESE_LINES])
    check_parts(SubwordTokenizer.learn(texts, 600, spaced=spaced))


def test_and_those_that_span_words(small_limit):
    tokenizers = pytest.importorskip("tokenizers")
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=150, show_progress=False)
    texts = [prose(each, 1000) for each in (WORDS, CHINESE, JAPANESE_LINES)]
    backend.train_from_iterator(texts, trainer)
    check_parts(SubwordTokenizer(backend))


def test_a_book_without_spaces_is_past_no_limit():
    sentence = "我们的猫在这里吃鱼，看书。"
    tokenizer = SubwordTokenizer.learn([sentence] * 2, 400, spaced=True)
    (first,), (two,) = tokenizer.encode([sentence]), tokenizer.encode([sentence * 2])
    (ids,) = tokenizer.encode([sentence * 60_000])
    assert ids == first + two[len(first) :] * 59_999


def test_learning_cuts_only_between_words_or_within_an_endless_one():
    assert encodings.passages("a b\n") == ["a b\n"]
    assert list(map(len, encodings.passages("abcdef " * 600))) == [3996, 204]
    assert list(map(len, encodings.passages("ACGT" * 2500))) == [4000, 4000, 2000]


@pytest.mark.posix
def test_every_task_refuses_an_endless_run_under_a_memory_cap():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, PUBLISHED], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
