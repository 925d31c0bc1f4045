"""What a Translator has learned or loaded, and how that reads and writes sentences."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from transformer.decoding import Engine, Rules
from transformer.models.seq2seq import Seq2Seq
from transformer.pretrained.families import ENCODER_DECODERS, family_in
from transformer.pretrained.generation import allowing_as_few_as, searching_in, token_ids
from transformer.text.sentences import has_letters, single_spaced, split_sentences
from transformer.text.subwords import SubwordTokenizer
from transformer.training import Rows, pick

from .fitted import Fitted

LONGEST = 4096  # subwords in a sentence; time grows as their square
LONGEST_SUBWORD = 100  # in characters


@dataclass(frozen=True, kw_only=True)
class FittedTranslator(Fitted[Seq2Seq, SubwordTokenizer]):
    max_seq_len: int  # the most subwords that it reads at once
    # A translation seldom has over length_ratio * len(source) + length_slack tokens.
    length_ratio: float = 0.0
    length_slack: float = 0.0
    # Whether nine in ten of its sources were so. It knows nothing of texts that are otherwise.
    single_sentences: bool = False
    only_letters: bool = False

    def __post_init__(self) -> None:
        if not self.source and self.tokenizer.size + 2 != self.model.tgt_vocab_size:
            raise ValueError("its tokenizer does not fit its model")

    @property
    def start_and_ends(self) -> tuple[int, list[int]]:
        """The checkpoint's ids. A new model's follow the vocabulary, so no text can spell them."""
        source, size = self.source, self.tokenizer.size
        if not source:
            return size, [size + 1]
        starts = (token_ids(source, role, size, None) for role in ("decoder_start", "bos"))
        ends = token_ids(source, "eos", size, family_in(source, ENCODER_DECODERS).usual_end_id)
        return next(filter(None, starts), [0])[0], ends

    def tidied(self, text: str) -> str:
        """A published model's tokenizer says for itself what white space matters."""
        return text if self.source and text.strip() else single_spaced(text)

    def examples(self, pairs: Rows, cut_at: int | None) -> Rows:
        """The ids of each source, and of its target from the start id to the end id."""
        sources, targets = (list(map(self.tidied, side)) for side in pairs)
        self.tokenizer.check_known(sources, "sources")
        self.tokenizer.check_known(targets, "targets")
        start, (end, *_) = self.start_and_ends
        x = self.tokenizer.encode(sources, special_tokens=True)
        prefix = self.tokenizer.prefix_ids
        y = [[start, *prefix, *ids, end] for ids in self.tokenizer.encode(targets)]
        lengths = [max(len(source), len(target) - 1) for source, target in zip(x, y, strict=True)]
        kept = [i for i, length in enumerate(lengths) if length <= (cut_at or length)]
        if not kept:
            raise ValueError(f"every pair is longer than max_seq_len, which is {cut_at} subwords")
        longest = max(kept, key=lengths.__getitem__)
        if lengths[longest] > (most := min(self.model.max_seq_len or LONGEST, cut_at or LONGEST)):
            raise ValueError(
                f"the pair that begins {sources[longest]!r:.40} has {lengths[longest]} subwords, "
                f"and this model takes {most}; split it, or give max_seq_len= to leave it out"
            )
        rows: Rows = pick((x, y), kept)
        return rows

    def pieces(self, texts: list[str]) -> list[list[str]]:
        """Of each text, what is translated at once. A published model's text may begin with an
        instruction, so it is never split."""
        tidy = list(map(self.tidied, texts))
        if self.single_sentences:
            return list(map(split_sentences, tidy))
        return [
            [text] if ids or self.source else split_sentences(text)
            for text, ids in zip(tidy, self.read(tidy), strict=True)
        ]

    def read(self, texts: list[str]) -> list[list[int] | None]:
        """The ids of each text, or None if it is too long."""
        most = self.max_seq_len * LONGEST_SUBWORD  # so that a whole book is refused at once
        found = self.tokenizer.encode([text[:most] for text in texts], special_tokens=True)
        if (highest := max(chain.from_iterable(found), default=0)) >= self.model.src_vocab_size:
            raise ValueError(
                f"a text has {self.tokenizer.backend.id_to_token(highest)!r}, which is a token of "
                "this model's tokenizer but not of its weights; replace it"
            )
        return [
            ids if len(ids) <= self.max_seq_len and len(text) <= most else None
            for text, ids in zip(texts, found, strict=True)
        ]

    def write(
        self,
        engine: Engine,
        sources: list[list[int]],
        most: int | None,
        beam_size: int,
        length_penalty: float,
        min_new_tokens: int | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> tuple[list[list[int]], list[int]]:
        """Each translation's ids, and without a `most`, the numbers of those that do not end."""
        (start, ends), unknown = self.start_and_ends, self.tokenizer.unknown_id
        rules, early_stopping, _ = searching_in(self.source, self.model.tgt_vocab_size)
        if unknown is not None:  # it would leave a gap
            rules = replace(rules, avoided=(unknown,))
        if min_new_tokens is not None:
            rules = replace(rules, min_length=1 + min_new_tokens)
        if no_repeat_ngram_size is not None:
            rules = replace(rules, no_repeat_ngram_size=no_repeat_ngram_size)
        search = partial(
            self.model._generate, engine, start_id=start, end_id=ends, beam_size=beam_size,
            length_penalty=length_penalty, early_stopping=early_stopping,
            rules=None if rules == Rules() else rules,
        )  # fmt: skip
        if most is not None:
            return search(sources, [most] * len(sources)), []
        # A search that knows the usual length ends far sooner. The few that reach it run again.
        usual = (self.length_ratio * len(ids) + self.length_slack for ids in sources)
        outputs = search(sources, limits := [int(min(n, self.max_seq_len)) for n in usual])
        forced = rules.forced_last in ends  # an end that comes at the limit is then a cut too
        cut = [i for i, ids in enumerate(outputs) if len(ids) + forced >= limits[i]]
        longest = int(min(2 * self.max_seq_len, self.model.max_seq_len or math.inf))
        search = partial(search, prefers_ended=True, rules=replace(rules, forced_last=None))
        again = search([sources[i] for i in cut], [longest] * len(cut))
        for i, ids in zip(cut, again, strict=True):
            outputs[i] = ids if len(ids) < longest else outputs[i]
        return outputs, [i for i, ids in zip(cut, again, strict=True) if len(ids) == longest]

    def used_to(self, sources: list[str]) -> "FittedTranslator":
        """Without the habits that these break."""
        sample = list(map(single_spaced, sources[:: len(sources) // 5000 + 1]))
        singles, most = sum(len(split_sentences(s)) == 1 for s in sample), 0.9 * len(sample)
        return replace(
            self,
            single_sentences=self.single_sentences and singles >= most,
            only_letters=self.only_letters and sum(map(has_letters, sample)) >= most,
        )

    def allowing_for(self, x: list[list[int]], y: list[list[int]]) -> "FittedTranslator":
        """With room for each of these targets, and for what it could translate before."""
        ratio = 2 * sum(map(len, y)) / sum(map(len, x))
        slack = max(10, *(len(b) - ratio * len(a) for a, b in zip(x, y, strict=True)))
        return replace(
            self,
            max_seq_len=max(self.max_seq_len, *map(len, x), max(map(len, y)) - 1),
            source=allowing_as_few_as(self.source, min(map(len, y)) - 2),
            length_ratio=max(ratio, self.length_ratio),
            length_slack=max(slack, self.length_slack),
        )
