"""RoBERTa and XLM-RoBERTa: BERT, with positions that count on from the padding token's id."""

from transformer.pretrained.config import Config

from . import bert

NAMES = bert.NAMES | {
    "projection.linear1": "/classifier.dense",
    "projection.linear2": "/classifier.out_proj",
}


class Roberta(bert.Bert):
    architecture, tokenizer, prefix, names = "Roberta", "Roberta", "roberta.", NAMES
    usual_vocab_size = 50265

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.padding_position = padding = self.padding_id(config)
        self.max_seq_len -= padding + 1

    def padding_id(self, config: Config) -> int:
        return config.index("pad_token_id", 1, self.num_positions - 1)


class XLMRoberta(Roberta):
    architecture, tokenizer, usual_vocab_size = "XLMRoberta", "XLMRoberta", 30522
