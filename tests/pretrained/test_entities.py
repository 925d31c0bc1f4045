import pickle

import pytest
from checkpoints import hf

import transformer
from transformer import TokenClassifier
from transformer.text.entities import Span, Word, entities, tags_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TAGS = dict(enumerate(["O", "B-PET", "I-PET", "B-ART", "I-ART"]))
TEXTS = ["the Cat sat, a dog ran", "good  café film!", "🐈 the dog, bad film", "a good day"]
SPANS = [[(4, 7, "PET"), (15, 18, "PET")], [(6, 15, "ART")], [(6, 9, "PET"), (15, 19, "ART")], []]
FAST = {"lr": 0.01, "dropout": 0.0, "seed": 0, "verbose": False}


def spans(found):
    return [[(each["start"], each["end"], each["label"]) for each in own] for own in found]


def test_the_entities_are_those_of_transformers(publish, recorded):
    folder, _ = publish("BertForTokenClassification", id2label=TAGS)
    texts = [*TEXTS, "unheard words, the cat!"]

    def ask():
        peer = hf.pipeline("token-classification", str(folder), aggregation_strategy="first")(texts)
        marked = [[(e["start"], e["end"], e["entity_group"]) for e in own] for own in peer]
        return marked, [float(each["score"]) for own in peer for each in own]

    marked, expected = recorded(ask, 1e-5)
    found = TokenClassifier.from_pretrained(folder).predict(texts)
    assert spans(found) == [list(map(tuple, own)) for own in marked]
    scores = [each["score"] for own in found for each in own]
    assert scores == pytest.approx(expected, abs=1e-5)
    assert len(scores) > 5


@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"])
def test_tuning_on_spans_and_handing_back(publish, tmp_path, family):
    tagger = TokenClassifier.from_pretrained(publish(f"{family}Model")[0], **FAST)
    with pytest.raises(ValueError, match="no entity head; call fit"):
        tagger.predict(TEXTS)
    found = tagger.fit(TEXTS, SPANS, validation=(TEXTS, SPANS)).predict(TEXTS)
    assert (spans(found), tagger.score(TEXTS, found), found[1][0]["text"]) == (
        SPANS,
        1,
        "café film",
    )
    assert tagger.score(TEXTS[:1], [[(4, 7, "PET")]]) == pytest.approx(2 / 3)
    assert tagger.predict(["", " "]) == [[], []]
    tagger.save(tmp_path / "file")
    tagger.save_pretrained(folder := tmp_path / "handed back")
    twins = transformer.load(tmp_path / "file"), pickle.loads(pickle.dumps(tagger))
    for twin in (*twins, TokenClassifier.from_pretrained(folder)):
        assert twin.predict(TEXTS) == found
    tagger.fit(TEXTS, SPANS, epochs=50, minutes=1e-7, warm_start=False)
    assert len(tagger.history_["loss"]) == 1
    with pytest.raises(ValueError, match="minutes"):  # before the texts are looked at
        tagger.fit(None, None, minutes=0)


@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"])
def test_transformers_reopens_a_tuned_tagger(publish, reopen, family):
    tagger = TokenClassifier.from_pretrained(publish(f"{family}Model")[0], **FAST)
    _, peer = reopen(tagger.fit(TEXTS, SPANS), "AutoModelForTokenClassification")
    assert peer.model.config.id2label == dict(enumerate(["O", "B-ART", "I-ART", "B-PET", "I-PET"]))
    ids = peer.ids(TEXTS[0])
    assert abs(tagger.model.logits(ids.tolist()) - peer.model(ids).logits[0].numpy()).max() < 5e-5


def test_a_long_text_is_read_to_its_end(publish):
    sentence = "the dog sat, good film. "
    texts = [sentence * count for count in (1, 7, 12)]
    marked = [[(at + 4, at + 7, "PET") for at in range(0, len(t), len(sentence))] for t in texts]
    tagger = TokenClassifier.from_pretrained(publish("BertModel")[0], max_seq_len=12, **FAST)
    tagger.fit(texts, marked)
    (found,) = tagger.predict([sentence * 300])
    assert [each["start"] for each in found] == list(range(4, 300 * len(sentence), len(sentence)))


def test_a_head_that_knows_the_labels_is_kept(publish):
    tagger = TokenClassifier.from_pretrained(
        publish("BertForTokenClassification", id2label=TAGS)[0], **FAST
    )
    tagger.fit(TEXTS[:1], [[(4, 7, "pet")]], epochs=1)
    assert tagger.labels_ == list(TAGS.values())
    with pytest.raises(ValueError, match="no tag for 'CITY'"):
        tagger.fit(TEXTS[:1], [[(4, 7, "CITY")]], warm_start=True)


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ([(4, 99, "PET")], "has 22 characters"),
        ([(4, 11, "PET"), (8, 11, "ART")], "overlap"),
        ([(5, 7, "PET")], "not made of whole words"),
        ([(4, 7, "A"), (15, 18, "a")], "one class or two"),
        (["PET"], r"\(start, end, label\)"),
        ([], "no text has an entity"),
    ],
)
def test_bad_spans(publish, marked, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TokenClassifier.from_pretrained(publish("BertModel")[0]).fit(TEXTS[:1], [marked])


def test_offsets_that_were_counted_in_utf16_are_refused(publish):
    tagger, text = TokenClassifier.from_pretrained(publish("BertModel")[0], **FAST), "🐈🐈 a b c"
    entity = {"text": "a", "label": "PET", "start": 5, "end": 6}
    with pytest.raises(ValueError, match=r"'a', but its offsets give 'b'.*UTF-16"):
        tagger.fit([text], [[entity]])
    tagger.fit([text], [[entity | {"start": 3, "end": 4}]], epochs=1)


def tagging_everything(folder):
    tagger = TokenClassifier.from_pretrained(folder)
    tagger.model.parameters()["projection.bias"].value[2] = 100  # I-PET
    return tagger


@pytest.mark.parametrize(
    ("gap", "count"), [("\n", 1), ("\r\n", 1), ("\n\n", 2), ("\r\n \r\n", 2), ("\r\r", 2)]
)
def test_an_empty_line_ends_an_entity(publish, gap, count):
    tagger = tagging_everything(publish("BertForTokenClassification", id2label=TAGS)[0])
    assert len(tagger.predict([f"cat{gap}dog"])[0]) == count


@pytest.mark.parametrize("emoji", ["🎉", "❤️", "👩🏽\u200d🚀", "\U0001fa77", "₿"])
def test_an_emoji_is_no_part_of_the_word_before_it(publish, emoji):
    tagger = tagging_everything(publish("BertForTokenClassification", id2label=TAGS)[0])
    (plain,), (found,) = tagger.predict(["Lisbon", f"Lisbon{emoji}"])
    assert found == pytest.approx(plain)


def test_the_spellings_of_a_label_are_one_class(publish):
    tagger = TokenClassifier.from_pretrained(publish("BertModel")[0], **FAST)
    lower = [[(start, end, label.lower()) for start, end, label in own] for own in SPANS]
    tagger.fit(TEXTS * 2, SPANS + SPANS[:1] + lower[1:3] + [[]], validation=(TEXTS[:1], lower[:1]))
    assert tagger.labels_ == ["O", "B-ART", "I-ART", "B-PET", "I-PET"]
    assert tagger.score(TEXTS, lower) == 1


@pytest.mark.parametrize(
    ("places", "expected"),
    [("BI", "B B I I"), ("BIES", "S B I E"), ("BILU", "U B I L")],
)
def test_tagging_schemes(places, expected):
    words, marked = [Word(2 * i, 2 * i + 1, i) for i in range(4)], [(0, 1, "X"), (2, 7, "X")]
    tags = tags_of(words, [Span(*each) for each in marked], [f"{p}-X" for p in places], 0)
    assert tags == [f"{place}-X" for place in expected.split()]
    assert spans([entities("a b c d", words, tags, [1] * 4)]) == [marked]
