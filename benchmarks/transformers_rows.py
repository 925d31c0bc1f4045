"""Published models against `transformers` and the libraries built on it, in float32."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import peers
from published import MODERNBERT, PROSE, RERANKER, SMOLLM
from timing import Row, Timer, timer

from fwmatrix import Generator
from transformer import Adam, CrossEncoder, SentenceEncoder, TextGenerator
from transformer.layers.lora import add_adapters

NEW_TOKENS, RANK, RATE = 64, 8, 1e-4


def _smollm() -> Any:
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=peers.torch().float32)


def chatting() -> Iterator[Row]:
    llm = TextGenerator.from_pretrained(SMOLLM)
    prompt = llm._value.tokenizer.encode([PROSE])[0][:32]
    ours = partial(llm.model.generate, [prompt], NEW_TOKENS)

    def prepare() -> Timer:
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": None}
        generate = partial(_smollm().generate, peers.torch().tensor([prompt]), **options)
        assert generate()[:, len(prompt) :].tolist() == ours()
        return timer(generate)

    work = f"SmolLM2-135M, {NEW_TOKENS} greedy tokens, float32"
    yield Row(work, timer(ours), {"transformers": prepare}, 2, headline=work)


def reranking() -> Iterator[Row]:
    words = (PROSE * 3).split()
    pairs = [("why was the ferry late?", " ".join(words[i : 30 + 3 * i])) for i in range(32)]
    ours = partial(CrossEncoder.from_pretrained(RERANKER).predict, pairs)

    def prepare() -> Timer:
        import sentence_transformers

        peers.torch()
        predict = partial(sentence_transformers.CrossEncoder(RERANKER).predict, pairs)
        assert np.abs(predict() - ours()).max() < 1e-3
        return timer(predict)

    work = "Reranking 32 passages of 30 to 92 words"
    yield Row(work, timer(ours), {"sentence-transformers": prepare}, 1, headline=work)


def long_encoding(tokens: int = 4000) -> Iterator[Row]:
    encoder, text = SentenceEncoder.from_pretrained(MODERNBERT, max_seq_len=tokens), PROSE * 80
    ours = partial(encoder.encode, [text])

    def prepare() -> Timer:
        import transformers

        torch, tokenizer = peers.torch(), transformers.AutoTokenizer.from_pretrained(MODERNBERT)
        model = transformers.AutoModel.from_pretrained(MODERNBERT, dtype=torch.float32)

        def encode() -> Any:
            inputs = tokenizer(text, truncation=True, max_length=tokens, return_tensors="pt")
            assert inputs["input_ids"].shape == (1, tokens)
            with torch.inference_mode():
                return model(**inputs).last_hidden_state.mean(1).numpy()

        assert np.abs(encode() - np.asarray(ours())).max() < 1e-3
        return timer(encode)

    work = f"ModernBERT-base, one text of {tokens:,} tokens"
    yield Row(work, timer(ours), {"transformers": prepare}, 2)


def _windows() -> np.ndarray:
    return np.random.default_rng(0).integers(100, 40_000, (4, 129))


def our_lora_step() -> tuple[Callable[[], Any], int]:
    """With the number of weights that it trains."""
    model, ids = TextGenerator.from_pretrained(SMOLLM).model, _windows()
    add_adapters(model, RANK, Generator(0))
    step = partial(model.train_step, ids[:, :-1].tolist(), ids[:, 1:].tolist(), Adam(RATE))
    return step, sum(p.stored.size for p in model.parameters().values() if p.trainable)


def peft_lora_step() -> tuple[Callable[[], Any], int]:
    import peft

    torch, config = peers.torch(), peft.LoraConfig(r=RANK, target_modules="all-linear")
    model, ids = peft.get_peft_model(_smollm(), config).train(), torch.from_numpy(_windows())
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.Adam(trained, RATE, fused=True)

    def step() -> float:
        logits = model(ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step, sum(p.numel() for p in trained)


def adapting() -> Iterator[Row]:
    ours, count = our_lora_step()
    first_loss = ours()

    def prepare() -> Timer:
        step, their_count = peft_lora_step()
        assert their_count == count
        assert abs(step() - first_loss) < 1e-3
        return timer(step)

    work = f"A LoRA step of SmolLM2-135M, rank {RANK}, 4 x 128 tokens"
    yield Row(work, timer(ours), {"peft": prepare}, 1.5, headline="A LoRA step, SmolLM2-135M")
