"""The checkpoints that the benchmarks use, and a text for them to read."""

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GPT2 = "distilbert/distilgpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER_SMOLLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ROBERTA = "FacebookAI/roberta-base"
TAGGER = "dslim/bert-base-NER"
T5 = "google-t5/t5-small"
MODERNBERT = "answerdotai/ModernBERT-base"
BART_NLI, BART_SUMMARIES = "facebook/bart-large-mnli", "facebook/bart-large-cnn"

PROSE = (
    "The ferry was late again, so we walked along the harbour wall and watched the boats come in. "
    "A man was mending nets beside the old customs house, and he told us that the weather would "
    "turn before evening. We did not believe him, but by five o'clock it was raining hard. "
)
