"""Our transformers in JAX, with the whole step under one jit, starting from our weights."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import transformer
from fwmatrix import nn


def _sinusoids(length: int, d_model: int) -> np.ndarray:
    return np.asarray(nn.sinusoidal_positions(length, d_model), np.float32)


def _loss(ours: Any, w: dict[str, Any], ids: Any, targets: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(name: str, x: Any) -> Any:
        return jax.nn.standardize(x, epsilon=1e-5) * w[f"{name}.gamma"] + w[f"{name}.beta"]

    causal, (rows, length) = isinstance(ours, transformer.LanguageModel), ids.shape
    positions = w["positions.weight"] if causal else _sinusoids(length, ours.d_model)
    x = (ours.embedding.scale * w["embedding.weight"][ids] + positions[:length]).reshape(
        ids.size, -1
    )
    for block in (f"blocks.{i}" for i in range(ours.num_layers)):
        qkv = linear(f"{block}.attention.qkv", x).reshape(rows, length, 3, ours.n_heads, -1)
        q, k, v = qkv.transpose(2, 0, 3, 1, 4)
        scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
        if causal:
            scores = jnp.where(np.tri(length, dtype=bool), scores, -1e30)
        context = (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape)
        x = norm(f"{block}.norm1", x + linear(f"{block}.attention.output", context))
        hidden = jax.nn.relu(linear(f"{block}.feed_forward.linear1", x))
        x = norm(f"{block}.norm2", x + linear(f"{block}.feed_forward.linear2", hidden))
    logits = linear("projection", x if causal else x.reshape(rows, length, -1).mean(1))
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), targets.reshape(-1, 1), 1).mean()


def step_of(ours: Any, x: np.ndarray, y: np.ndarray, rate: float) -> Any:
    """A function that takes one step of Adam and returns the loss."""

    @partial(jax.jit, donate_argnums=0)
    def advance(state: Any, ids: Any, targets: Any) -> Any:
        w, m, v, t = state
        loss, gradients = jax.value_and_grad(partial(_loss, ours))(w, ids, targets)
        for name, g in gradients.items():
            m[name], v[name] = 0.9 * m[name] + 0.1 * g, 0.999 * v[name] + 0.001 * g * g
            w[name] -= rate * m[name] / (1 - 0.9**t) / (jnp.sqrt(v[name] / (1 - 0.999**t)) + 1e-8)
        return (w, m, v, t + 1), loss

    weights = {name: jnp.array(np.array(p.value)) for name, p in ours.parameters().items()}
    state = weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.float32(1)
    inputs = jnp.array(x), jnp.array(y)

    def step() -> float:
        nonlocal state
        state, loss = advance(state, *inputs)
        return float(loss)

    return step
