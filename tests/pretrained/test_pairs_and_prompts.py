"""CrossEncoder, pairs for a classifier, and what surrounds a sentence encoder."""

import json
import pickle
import shutil
from functools import partial

import pytest
from checkpoints import ST, hf, st, torch
from references import are_installed
from tokenizers import Tokenizer

import transformer
from fwmatrix.testing import assert_close
from transformer import CrossEncoder, SentenceEncoder, TextClassifier

PAIRS = [
    ("the cat", "a good film"),
    ("dog", "Café 猫 ran. " * 30),
    ("bad " * 40, "cat"),
    ("a", "b"),
]
TEXTS = [second for _, second in PAIRS]
FAMILIES = ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"]
ATOL = 2e-5
QUICK = {"lr": 0.01, "seed": 0, "verbose": False}
needs_st = pytest.mark.skipif(not are_installed(ST), reason="needs sentence_transformers")
READERS = ["ours", pytest.param("theirs", marks=needs_st)]  # of the folder that we hand back


@pytest.mark.parametrize("labels", [1, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_cross_encoder(publish, recorded, family, labels):
    folder, _ = publish(f"{family}ForSequenceClassification", num_labels=labels)
    expected = recorded(
        lambda: st.CrossEncoder(str(folder), max_length=20).predict(PAIRS), ATOL, ST
    )
    assert_close(
        CrossEncoder.from_pretrained(folder, max_seq_len=20).predict(PAIRS), expected, atol=ATOL
    )


@needs_st
@pytest.mark.parametrize("labels", [1, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_sentence_transformers_reopens_a_cross_encoder(publish, reopen, family, labels):
    folder, _ = publish(f"{family}ForSequenceClassification", num_labels=labels)
    ours = CrossEncoder.from_pretrained(folder, max_seq_len=20)
    handed_back, _ = reopen(ours, "AutoModelForSequenceClassification")
    assert_close(ours.predict(PAIRS), st.CrossEncoder(str(handed_back)).predict(PAIRS), atol=ATOL)


@pytest.mark.parametrize("reader", READERS)
def test_what_sentence_transformers_saves_of_one(publish, resave, recorded, tmp_path, reader):
    folder, _ = publish("BertForSequenceClassification", num_labels=1)

    def save(to):
        peer = st.CrossEncoder(str(folder), max_length=11, activation_fn=torch.nn.Tanh())
        peer.save(to, create_model_card=False)

    resave(folder, save, ST)
    expected = recorded(lambda: st.CrossEncoder(str(folder)).predict(PAIRS), ATOL, ST)
    short = CrossEncoder.from_pretrained(folder).predict(PAIRS[::3])
    assert_close(short, expected[::3], atol=ATOL)
    ours = CrossEncoder.from_pretrained(folder, max_seq_len=11)
    ours.save(tmp_path / "file")
    ours.save_pretrained(tmp_path / "ours")
    twins = transformer.load(tmp_path / "file"), pickle.loads(pickle.dumps(ours))
    read = (
        partial(CrossEncoder.from_pretrained, max_seq_len=11)
        if reader == "ours"
        else st.CrossEncoder
    )
    for each in (ours, *twins, read(str(tmp_path / "ours"))):
        assert_close(each.predict(PAIRS), expected, atol=ATOL)


def test_a_data_frame_of_pairs(publish):
    frame = pytest.importorskip("pandas").DataFrame({"query": "cat", "passage": TEXTS})
    ranker = CrossEncoder.from_pretrained(publish("BertForSequenceClassification", num_labels=1)[0])
    assert ranker.predict(frame).tolist() == ranker.predict([("cat", t) for t in TEXTS]).tolist()


def test_ranking_and_bad_input(publish):
    ranker = CrossEncoder.from_pretrained(publish("BertForSequenceClassification", num_labels=1)[0])
    scores = ranker.predict([("cat", text) for text in TEXTS]).tolist()
    expected = sorted(enumerate(scores), key=lambda each: each[1], reverse=True)
    assert (ranker.rank("cat", TEXTS), ranker.rank("cat", TEXTS, top_k=2)) == (
        expected,
        expected[:2],
    )
    assert (ranker.rank("cat", []), ranker.predict([]).shape) == ([], (0,))
    for pairs in (["ab", "cd"], [("a", "b", "c")], [("a", None)]):
        with pytest.raises(ValueError, match=r"row 0 \(counting from 0\)"):
            ranker.predict(pairs)
    with pytest.raises(ValueError, match=r"from 0 to 1, but row 1"):
        ranker.fit(PAIRS, [0, 2, 1, 1])


def tuned_ranker(folder):
    ranker = CrossEncoder.from_pretrained(folder, dropout=0.0, **QUICK)
    return ranker.fit(PAIRS, [1, 0, 0.5, 1], validation=(PAIRS, [1, 0, 0.5, 1]), epochs=100)


@pytest.mark.parametrize("kind", ["BertModel", "RobertaForSequenceClassification"])
def test_tuning_a_cross_encoder(publish, kind):
    ranker = tuned_ranker(publish(kind)[0])
    assert_close(ranker.predict(PAIRS), [1, 0, 0.5, 1], atol=0.1)
    ranker.fit(PAIRS, [1, 0, 0, 1], epochs=50, minutes=1e-7, warm_start=False)
    assert len(ranker.history_["loss"]) == 1


@needs_st
@pytest.mark.parametrize("kind", ["BertModel", "RobertaForSequenceClassification"])
def test_sentence_transformers_reopens_a_tuned_cross_encoder(publish, reopen, kind):
    ranker = tuned_ranker(publish(kind)[0])
    folder, _ = reopen(ranker, "AutoModelForSequenceClassification")
    theirs = st.CrossEncoder(str(folder))
    ranker.set_params(max_seq_len=theirs.max_seq_length)
    assert_close(theirs.predict(PAIRS), ranker.predict(PAIRS), atol=ATOL)


def tuned_on_pairs(folder, several):
    labels = [["x"], ["y", "z"], [], ["z"]] if several else ["x", "y", "z", "x"]
    classifier = TextClassifier.from_pretrained(folder, max_seq_len=20, **QUICK)
    assert classifier.fit(PAIRS, labels).score(PAIRS, labels) == 1
    return classifier


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_tuned_on_pairs_is_handed_back(publish, tmp_path, family, several):
    classifier = tuned_on_pairs(publish(f"{family}Model")[0], several)
    classifier.save_pretrained(tmp_path / "out")
    found = TextClassifier.from_pretrained(tmp_path / "out", max_seq_len=20).predict_proba(PAIRS)
    assert_close(found, classifier.predict_proba(PAIRS), atol=ATOL)


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_reopens_a_classifier_tuned_on_pairs(publish, reopen, family, several):
    classifier = tuned_on_pairs(publish(f"{family}Model")[0], several)
    folder, _ = reopen(classifier, "AutoModelForSequenceClassification")
    inputs = [{"text": first, "text_pair": second} for first, second in PAIRS]
    answers = hf.pipeline("text-classification", str(folder), top_k=None, truncation=True)(inputs)
    by_label = [{each["label"]: each["score"] for each in answer} for answer in answers]
    expected = [[scores[label] for label in "xyz"] for scores in by_label]
    for each in (classifier, TextClassifier.from_pretrained(folder, max_seq_len=20)):
        assert_close(each.predict_proba(PAIRS), expected, atol=ATOL)


@needs_st
def test_a_head_on_the_mean_goes_to_sentence_transformers(publish, tmp_path):
    options = {"pooling": "mean", "max_seq_len": 20, "epochs": 2, "verbose": False}
    classifier = TextClassifier.from_pretrained(publish("BertModel")[0], **options)
    with pytest.warns(UserWarning, match='pooling="first"'):
        classifier.fit(TEXTS, [0, 1, 2, 0]).save_pretrained(tmp_path / "out")
    logits = st.SentenceTransformer(str(tmp_path / "out")).encode(TEXTS, convert_to_tensor=True)
    assert_close(classifier.predict_proba(TEXTS), logits.softmax(1).numpy(), atol=ATOL)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_prompts_and_dense_modules(
    publish, resave, recorded, tmp_path, pooling, include_prompt, reader
):
    folder, _ = publish("MPNetModel")
    choices = {}, {"prompt": "the film "}, {"prompt": ""}, {"prompt_name": "query"}

    def save(to):
        parts = st.sentence_transformer.modules
        modules = [
            parts.Transformer(str(folder), max_seq_length=15),
            parts.Pooling(24, pooling, include_prompt=include_prompt),
            parts.Dense(24, 20),
            parts.Dense(20, 17, bias=False, activation_function=torch.nn.Identity()),
            parts.Normalize(),
        ]
        prompts = {"query": "good cat ", "usual": "dog, "}
        peer = st.SentenceTransformer(modules=modules, prompts=prompts, default_prompt_name="usual")
        peer.save(to, create_model_card=False)

    def ask():
        peer = st.SentenceTransformer(str(folder))
        return [peer.encode(TEXTS, **options) for options in choices]

    resave(folder, save, ST)
    cutting = partial(SentenceEncoder.from_pretrained, max_seq_len=15)
    ours = cutting(folder)
    ours.save(tmp_path / "file")
    ours.save_pretrained(tmp_path / "ours")
    read = cutting if reader == "ours" else st.SentenceTransformer
    twins = transformer.load(tmp_path / "file"), read(str(tmp_path / "ours"))
    for options, expected in zip(choices, recorded(ask, ATOL, ST), strict=True):
        for each in (ours, *twins):
            assert_close(each.encode(TEXTS, **options), expected, atol=ATOL)
    with pytest.raises(ValueError, match="prompt_name"):
        ours.encode(TEXTS, prompt_name="other")


def test_an_encoder_in_a_folder_of_its_own(publish, tmp_path):
    folder, _ = publish("BertModel")
    expected = SentenceEncoder.from_pretrained(folder, pooling="max").encode(TEXTS)
    shutil.copytree(folder, tmp_path / "old" / "0_Transformer")
    (tmp_path / "old" / "1_Pooling").mkdir()
    (tmp_path / "old" / "1_Pooling" / "config.json").write_text('{"pooling_mode_max_tokens": true}')
    modules = [
        {"path": f"{i}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(["Transformer", "Pooling"])
    ]
    (tmp_path / "old" / "modules.json").write_text(json.dumps(modules))
    encoder = SentenceEncoder.from_pretrained(tmp_path / "old")
    assert encoder.encode(TEXTS) == expected
    encoder.save_pretrained(tmp_path / "old")
    assert SentenceEncoder.from_pretrained(tmp_path / "old").encode(TEXTS) == expected
    assert not (tmp_path / "old" / "0_Transformer" / "model.safetensors").exists()


@pytest.mark.parametrize(
    "case", ["added_tokens", "special_tokens_map", "no post-processor", "left", "usual casing"]
)
def test_the_tokenizers_other_files(publish, recorded, edit_json, case):
    folder, peer = publish("BertModel", vocab_size=120, lower_case=case != "usual casing")
    size = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab_size()
    if case == "added_tokens":
        edit_json(folder / "added_tokens.json", filmcat=size)
    elif case == "special_tokens_map":
        edit_json(folder / "special_tokens_map.json", additional_special_tokens=["<new>"])
    elif case == "no post-processor":
        edit_json(folder / "tokenizer.json", post_processor=None)
    elif case == "left":
        edit_json(folder / "tokenizer_config.json", truncation_side="left")
    else:
        edit_json(folder / "tokenizer_config.json", ["do_lower_case"])
    texts = ["The Cat filmcat <new>", "dog " * 20 + "the end"]
    expected = recorded(lambda: peer.tokenizer(texts, truncation=True, max_length=16)["input_ids"])
    ours = SentenceEncoder.from_pretrained(folder, max_seq_len=16)
    assert ours._value.tokenizer.encode(texts, 16) == expected
