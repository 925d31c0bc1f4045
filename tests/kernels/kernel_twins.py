"""The slow, obvious twin of each kernel. Operands and results are Bounded: see kernel_bounds."""

import itertools
import math

import mpmath
import numpy as np
from kernel_bounds import Bounded, sum_depth

ONE = np.longdouble(1)
PI = 4 * np.arctan(ONE)


def by_mpmath(function, values):
    """A function of mpmath's, over an array of long doubles."""

    def at(x):
        with mpmath.workprec(80):
            head = float(x)
            y = function(mpmath.mpf(head) + (float(x - head) if math.isfinite(head) else 0))
            if not mpmath.isfinite(y):
                return float(y)
            fraction, exponent = mpmath.frexp(y)
            head = float(fraction)
            return np.ldexp(ONE * head + float(fraction - head), max(exponent, -20000))

    values = np.asarray(values, np.longdouble)
    return np.array([at(x) for x in values.flat], np.longdouble).reshape(values.shape)


def erf(values):
    return by_mpmath(mpmath.erf, values)


def table_of(x):
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def spans(lengths):
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(lengths)])]


# Linear maps


def linear(x, w, b=None):
    return x @ w if b is None else x @ w + b


def linear_backward(d_out, x, w, b=None):
    gradients = d_out @ w.T, table_of(x).T @ table_of(d_out)
    return gradients if b is None else (*gradients, table_of(d_out).sum(0))


def variance(x, axis):
    deviations = centred(x, axis)
    deviations = deviations - deviations.mean(axis, keepdims=True)
    return (deviations * deviations).mean(axis)


def centred(x, axis):
    """x less a first estimate of its mean. What follows is the same for any estimate, so the
    estimate's error only makes the deviations, and their rounding, larger."""
    mean = x.mean(axis, keepdims=True)
    deviations = x - Bounded(mean.value + mean.error, x.dtype)
    return Bounded(deviations.value, x.dtype, deviations.error + 2 * x.u * mean.error)


# Activations, and their slopes


def relu(x):
    return x.where(~(x.value <= 0), 0)


def relu_slope(x):
    return x.operand(~(x.value <= 0))


def sigmoid(x):
    e = (-abs(x)).exp().flushed()
    return e.where(x.value < 0, 1) / (1 + e)


def sigmoid_slope(x):
    e = (-abs(x)).exp().flushed()
    return e / ((1 + e) * (1 + e))


def silu(x):
    return x * sigmoid(x)


def silu_slope(x):
    return sigmoid(x) + x * sigmoid_slope(x)


def bell(x):
    return (-0.5 * x * x).exp().flushed()


def normal_cdf(x):
    """The tail is the bell times a ratio of two polynomials. That is allowed 31 roundings: all its
    terms are positive, so each of Horner's steps adds at most one or, with no FMA, two."""
    size = np.minimum(np.abs(x.value), 100)  # there the bell is far below any float64
    ratio = by_mpmath(lambda s: mpmath.ncdf(-s) * mpmath.exp(s * s / 2), size)
    tail = bell(x) * x.rounded(ratio, times=31)
    return tail.where(x.value < 0, 1 - tail)


def gelu(x):
    return x * normal_cdf(x)


def gelu_slope(x):
    return normal_cdf(x) + x * (bell(x) * (1 / np.sqrt(2 * PI)))


# (1 + tanh(u)) / 2 = sigmoid(2 u)
LINEAR = 2 * np.sqrt(2 / PI)
CUBIC = LINEAR * 44715 / 10**6


def gelu_argument(x, cubic=1):
    return x * (LINEAR + x.rounded(CUBIC, times=3) * cubic * x * x)


def gelu_tanh(x):
    return x * sigmoid(gelu_argument(x))


def gelu_tanh_slope(x):
    return sigmoid(gelu_argument(x)) + gelu_argument(x, 3) * sigmoid_slope(gelu_argument(x))


# Softmax and cross-entropy


def below_top(x):
    """Softmax is the same for any shift, so the shift counts as exact."""
    return x - Bounded(x.value.max(-1, keepdims=True, initial=-np.inf), x.dtype)


def softmax(x, scale=1):
    e = (below_top(x) * scale).exp().flushed()
    return e * (1 / e.sum(keepdims=True))


def softmax_backward(d_out, probs):
    return probs * (d_out - (d_out * probs).sum(keepdims=True))


def cross_entropy(x, targets, from_logits=False, label_smoothing=0, pad_id=None):
    """-sum(t log p) for each row that counts, where t is the smoothed target."""
    targets, classes = np.ravel(targets), x.shape[-1]
    counted = targets != pad_id
    rows, weight = table_of(x)[counted], ONE / max(counted.sum(), 1)
    hits = np.arange(classes) == targets[counted, None]
    t = x.rounded(hits * (ONE - label_smoothing) + ONE * label_smoothing / classes, times=3)
    if from_logits:
        shifted = below_top(rows)
        log_p = shifted - shifted.exp().flushed().sum(keepdims=True).log()
        d_rows = softmax(rows) * weight - t * weight
    else:
        log_p, d_rows = rows.log(), -t * weight / rows
    losses = -(t * log_p).where(t.value != 0, 0).sum()
    d_x = x.zeros(len(targets), classes)
    d_x[counted] = d_rows
    return losses.sum(depth=lambda n: n) * weight, d_x.reshape(x.shape)


# Layer norm


def standardised(x, eps):
    deviations = centred(x, -1)
    leftover = deviations.mean(keepdims=True)
    var = (deviations * deviations).mean(keepdims=True) - leftover * leftover
    slope = 1 / (var + eps).sqrt()
    return (deviations - leftover) * slope, slope


def layer_norm(x, gamma, beta, eps=1e-5):
    return standardised(x, eps)[0] * gamma + beta


def layer_norm_backward(d_out, x, gamma, beta, eps=1e-5):
    def in_blocks(n):  # 32 rows are added in turn, and then the blocks as any sum is
        return min(n, 32 + sum_depth(n))

    z, slope = standardised(x, eps)
    g = d_out * gamma
    d_x = (g - g.mean(keepdims=True) - z * (g * z).mean(keepdims=True)) * slope
    return d_x, table_of(d_out * z).sum(0, depth=in_blocks), table_of(d_out).sum(0, depth=in_blocks)


# Attention, on packed (tokens, d) operands


def heads(q, k, v, n_heads, lengths, key_lengths, causal):
    """Each head of each sequence: its places in q, k, v and the output, its scale and weights."""
    key_size, value_size = q.shape[1] // n_heads, v.shape[1] // n_heads
    scale = q.rounded(1 / np.sqrt(ONE * key_size), times=2)
    for queries, keys in zip(spans(lengths), spans(key_lengths), strict=True):
        m, n = queries.stop - queries.start, keys.stop - keys.start
        seen = np.tri(m, n, n - m if causal else n, dtype=bool)
        for head in range(n_heads):
            across_k = slice(head * key_size, (head + 1) * key_size)
            across_v = slice(head * value_size, (head + 1) * value_size)
            at = (queries, across_k), (keys, across_k), (keys, across_v), (queries, across_v)
            scores = (q[at[0]] @ k[at[1]].T).where(seen, -np.inf)
            yield *at, scale, softmax(scores, scale).where(seen, 0)


def attention(q, k, v, *layout):
    out = q.zeros(q.shape[0], v.shape[1])
    for _, _, at_v, at_out, _, probs in heads(q, k, v, *layout):
        out[at_out] = probs @ v[at_v]
    return out


def attention_backward(d_out, q, k, v, *layout):
    d_q, d_k, d_v = (x.zeros(*x.shape) for x in (q, k, v))
    for at_q, at_k, at_v, at_out, scale, probs in heads(q, k, v, *layout):
        d_scores = softmax_backward(d_out[at_out] @ v[at_v].T, probs) * scale
        d_q[at_q], d_k[at_k] = d_scores @ k[at_k], d_scores.T @ q[at_q]
        d_v[at_v] = probs.T @ d_out[at_out]
    return d_q, d_k, d_v


# The LSTM, on packed (tokens, d) operands and (sequences, hidden) states


def lstm(x, w, u, b, h0, c0, lengths, d_out, d_h_last, d_c_last):
    """(outputs, h, c, d_x, d_w, d_u, d_b, d_h0, d_c0), a sequence and a step at a time."""
    n = u.shape[0]
    outputs, before, d_gates = (x.zeros(x.shape[0], width) for width in (n, n, 4 * n))
    h_last, c_last, d_h0, d_c0 = (x.zeros(len(lengths), n) for _ in range(4))
    for s, span in enumerate(spans(lengths)):
        row, steps = slice(s, s + 1), []
        h, c = h0[row], c0[row]
        for t in (slice(t, t + 1) for t in range(span.start, span.stop)):
            z = h @ u + linear(x[t], w, b)
            i, f, o = (sigmoid(z[:, part * n : (part + 1) * n]) for part in (0, 1, 3))
            g, c_before, before[t] = z[:, 2 * n : 3 * n].tanh(), c, h
            c = f * c + i * g
            outputs[t] = h = o * c.tanh()
            steps.append((t, i, f, g, o, c_before, c.tanh()))
        h_last[row], c_last[row] = h, c

        d_h, d_c = d_h_last[row], d_c_last[row]
        for t, i, f, g, o, c_before, squashed in reversed(steps):
            d_h = d_h + d_out[t]
            d_c = d_c + d_h * o * (1 - squashed * squashed)
            d_gates[t, :n] = d_c * g * (i * (1 - i))
            d_gates[t, n : 2 * n] = d_c * c_before * (f * (1 - f))
            d_gates[t, 2 * n : 3 * n] = d_c * i * (1 - g * g)
            d_gates[t, 3 * n :] = d_h * squashed * (o * (1 - o))
            d_h, d_c = d_gates[t] @ u.T, d_c * f
        d_h0[row], d_c0[row] = d_h, d_c
    d_x, d_w, d_b = linear_backward(d_gates, x, w, b)
    return outputs, h_last, c_last, d_x, d_w, before.T @ d_gates, d_b, d_h0, d_c0


# Embedding and pooling. A plain lookup is bags of one id, and pooling is bags of every row.


def bag_weights(like, lengths, combiner):
    power = {"sum": 0, "mean": 1, "sqrtn": 0.5}[combiner]
    return like.rounded(np.repeat(ONE * np.array(lengths), lengths)[:, None] ** -power, times=2)


def bags(table, ids, lengths, combiner):
    terms = table[np.array(ids, int)] * bag_weights(table, lengths, combiner)
    out = table.zeros(len(lengths), table.shape[1])
    for bag, span in enumerate(spans(lengths)):
        out[bag] = terms[span].sum(0)
    return out


def bags_backward(d_out, table, ids, lengths, combiner):
    bag_of = np.repeat(np.arange(len(lengths)), lengths)
    terms = d_out[bag_of] * bag_weights(table, lengths, combiner)
    d_table = table.zeros(*table.shape)
    for row in set(ids):
        d_table[row] = terms[np.equal(ids, row)].sum(0)
    return d_table


def sinusoidal_positions(length, d_model, dtype):
    """The angle is in float64. Its exponent's rounding is magnified by up to ln 10000 < 10, pow
    and the product add 3 more, and the sine has a slope of at most 1 and 2 roundings of its own."""
    columns = np.arange(d_model)
    angles = np.arange(length)[:, None] / 10000 ** (ONE * (columns - columns % 2) / d_model)
    table = np.where(columns % 2, np.cos(angles), np.sin(angles))
    return Bounded(table, dtype).rounded(table, (13 * angles + 2) * 2.0**-53)


# Optimisers


def decayed(w, lr, weight_decay):
    return w * w.rounded(1 - ONE * lr * weight_decay, times=2)


def adam_update(w, dw, m, v, t, lr, beta1, beta2, eps, weight_decay=0, grad_scale=1):
    """The new (w, m, v)."""

    def unbias(beta):  # in float64, where pow is off by up to a ULP and the rest cancels
        return w.rounded(1 - (ONE * beta) ** t, 2.0**-52 * beta**t)

    g = dw * grad_scale
    m = (beta1 * m + (ONE - beta1) * g).flushed()
    v = (beta2 * v + (ONE - beta2) * g * g).flushed()
    step = m / (v.sqrt() * (1 / unbias(beta2).sqrt()) + eps)
    return decayed(w, lr, weight_decay) - lr / unbias(beta1) * step, m, v


def sgd_update(w, dw, lr, velocity=None, momentum=0, weight_decay=0, grad_scale=1):
    """The new (w, velocity)."""
    step = dw * grad_scale
    if velocity is not None:
        step = (momentum * velocity + step).flushed()
    return decayed(w, lr, weight_decay) - lr * step, step


def global_norm(gradients):
    """Joining each length on is a hypot: a square, a sum and a root."""
    total = gradients[0].zeros()
    for each in gradients:
        length = (each * each).sum(None).sqrt()
        total = (total * total + length * length).sqrt()
    return total


# Random numbers


def splitmix64(key, index):
    h = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    h = (h ^ h >> 27) * 0x94D049BB133111EB % 2**64
    return h ^ h >> 31


def units(seed, count):
    key = splitmix64(seed, 0)
    return Bounded([(splitmix64(key, i) >> 11) / 2**53 for i in range(count)], "float64")


def narrowed(x, dtype):
    return Bounded(x.value, dtype).rounded(x.value, x.error)


def uniform(count, low, high, seed, dtype):
    fractions = units(seed, count)
    return narrowed(low + (fractions.operand(high) - low) * fractions, dtype)


def normal(count, mean, std, seed, dtype):
    """Box and Muller's. A sine passes on its angle's error at most, and adds a ULP."""
    pairs = units(seed, count + count % 2).reshape(-1, 2)
    radius = std * (-2 * Bounded(1 - pairs.value[:, :1], "float64").log()).sqrt()
    angle = 2 * PI * pairs[:, 1:]
    turned = angle.rounded(np.hstack([np.cos(angle.value), np.sin(angle.value)]), angle.error, 2)
    return narrowed((mean + radius * turned).reshape(-1)[:count], dtype)


def dropout_keeps(count, rate, seed):
    """Each run of 4096 elements has a key, whose halves go into two rounds of hashing."""

    def scramble(h):
        h = (h ^ h >> 16) * 0x85EBCA6B % 2**32
        h = (h ^ h >> 13) * 0xC2B2AE35 % 2**32
        return h ^ h >> 16

    def keeps(run, place):
        high, low = divmod(splitmix64(splitmix64(seed, 0), run), 2**32)
        return scramble(scramble((low + place) % 2**32) ^ high) >= int(rate * 2**32)

    return np.array([keeps(*divmod(i, 4096)) for i in range(count)], bool)
