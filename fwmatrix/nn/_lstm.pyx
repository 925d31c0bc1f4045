"""The LSTM. Tokens are put in the order of their steps, so that each step's rows are together."""

cimport cython
from libc.string cimport memset

from fwmatrix._kernels.gather cimport Selection, gather
from fwmatrix._kernels.lstm cimport Steps, recur, recur_backward
from fwmatrix._matrix.indices cimport Indices, new_indices
from fwmatrix._matrix.matrix cimport (
    Matrix, ROWS, Step, any_tape, as_matrix, as_table, cols, contiguous, copied, count,
    multiply_into, new_matrix, record_results, rows, section, sheets, summed_rows, transposed,
    with_rows
)
from fwmatrix.nn.checks cimport feature_vector
from fwmatrix.nn.sequences cimport sequence_starts


@cython.final
@cython.internal
cdef class Trace:
    """What the backward pass needs. The states' rows are laid out as `Steps` describes."""

    cdef Matrix x, w, u, gates, h, c
    cdef tuple x_shape, state_shape
    cdef Indices starts  # of each step's rows
    cdef Indices order, rank  # the sequences from the longest down, and each one's place there
    cdef Indices last  # each sequence's last state
    cdef Indices token, before  # for each row of gates: its token, and the state that it follows
    cdef Indices place  # each token's row of gates

    cdef int plan(self, Indices sequences) except -1:
        cdef Py_ssize_t batch = sequences.count - 1, total = sequences.data[batch], s, t, row
        lengths = [sequences.data[s + 1] - sequences.data[s] for s in range(batch)]
        order = sorted(range(batch), key=lengths.__getitem__, reverse=True)
        cdef Py_ssize_t longest = max(lengths, default=0), running = batch, rank
        self.starts = new_indices(longest + 2)
        self.order, self.rank, self.last = [new_indices(batch) for _ in range(3)]
        self.token, self.before, self.place = [new_indices(total) for _ in range(3)]
        cdef Py_ssize_t* starts = self.starts.data
        starts[0], starts[1] = 0, batch
        for t in range(longest):
            while lengths[order[running - 1]] <= t:
                running -= 1
            starts[t + 2] = starts[t + 1] + running
        for rank, s in enumerate(order):
            self.order.data[rank], self.rank.data[s] = s, rank
            self.last.data[s] = starts[<Py_ssize_t>lengths[s]] + rank
            for t in range(lengths[s]):
                row = starts[t + 1] + rank - batch
                self.token.data[row] = sequences.data[s] + t
                self.before.data[row] = starts[t] + rank
                self.place.data[sequences.data[s] + t] = row
        return 0

    cdef Steps steps(self) noexcept:
        return Steps(self.starts.count - 2, self.starts.data)

    cdef tuple output_shape(self):
        return (*self.x_shape[:len(self.x_shape) - 1], rows(self.u))

    cdef Matrix new_rows(self, Py_ssize_t height, Py_ssize_t width):
        return new_matrix(2, 1, height, width, self.u.is_f64)

    cdef Matrix rows_at(self, Matrix source, Indices ids):
        return pick(source, ids, self.new_rows(ids.count, cols(source)))

    cdef Matrix first_states(self, Matrix states):
        return section(states, ROWS, 0, self.order.count)

    cdef Matrix later_states(self, Matrix states):
        return section(states, ROWS, self.order.count, self.token.count)

    cdef tuple read_state(self, state):
        """Two matrices of (sequences, hidden); None stands for zeros."""
        cdef Matrix part
        if state is None:
            state = None, None
        if not isinstance(state, (tuple, list)) or len(state) != 2:
            raise TypeError(f"state must be a pair (h, c), not {state!r:.60}")
        parts = []
        for given in tuple(state):
            if given is None:
                part = zeroed(self.new_rows(self.order.count, rows(self.u)))
            elif (part := as_matrix(given)).shape != self.state_shape:
                raise ValueError(f"state has shape {part.shape}, not {self.state_shape}")
            parts.append(part)
        return parts[0], parts[1]


cdef Matrix zeroed(Matrix m):
    memset(m.grid.data, 0, count(m) * m.grid.itemsize)
    return m


cdef Matrix pick(Matrix source, Indices ids, Matrix out):
    """out = source[ids]"""
    source = as_table(with_rows(source, out.is_f64))
    if out.is_f64:
        gather(Selection(NULL, ids.data, NULL), source.f64, out.f64)
    else:
        gather(Selection(NULL, ids.data, NULL), source.f32, out.f32)
    return out


cdef Matrix product(Matrix a, Matrix b, Matrix bias):
    cdef Matrix out = new_matrix(2, 1, rows(a), cols(b), a.is_f64)
    multiply_into(out, a, b, bias)
    return out


def lstm(x, w, u, b, state=None, *, lengths=None):
    """Runs an LSTM over each sequence: (outputs, (h, c), trace).

    The gates [i f g o] = x w + h u + b; c = sigmoid(f) c + sigmoid(i) tanh(g); and the output is
    h = sigmoid(o) tanh(c). w is (d, 4 hidden), u is (hidden, 4 hidden) and b is (4 hidden,).

    x is (seq, d), (batch, seq, d), or flat (tokens, d) with `lengths`. The first state is zeros,
    or a pair (h, c) of (sequences, hidden); for a single (seq, d), of (hidden,). The state that is
    returned is each sequence's last. The trace is what a tape keeps for the gradient.
    """
    cdef Matrix inputs = as_matrix(x), weights = as_matrix(w), recurrent = as_matrix(u), h, c
    cdef Py_ssize_t hidden = rows(recurrent)
    if recurrent.ndim != 2 or hidden == 0 or cols(recurrent) != 4 * hidden:
        raise ValueError(f"u must have shape (hidden, 4 hidden), not {recurrent.shape}")
    if weights.shape != (cols(inputs), 4 * hidden):
        raise ValueError(
            f"an input of shape {inputs.shape} and u of shape {recurrent.shape} need w of shape "
            f"{(cols(inputs), 4 * hidden)}, not {weights.shape}"
        )
    cdef Matrix bias = feature_vector(b, "the bias", recurrent, "u")
    cdef Trace t = Trace.__new__(Trace)
    t.plan(sequence_starts(inputs, lengths, "lengths"))
    t.u, t.x_shape = recurrent, inputs.shape
    t.state_shape = t.order.count, hidden
    if inputs.ndim == 2 and lengths is None:
        t.state_shape = (hidden,)
    h, c = t.read_state(state)
    cdef bint is_f64 = (
        inputs.is_f64 or weights.is_f64 or recurrent.is_f64 or bias.is_f64 or h.is_f64 or c.is_f64
    )
    t.w, t.u = contiguous(weights, is_f64), contiguous(recurrent, is_f64)
    cdef tuple operands = (inputs, weights, recurrent, bias) + (() if state is None else (h, c))

    t.x = t.rows_at(inputs, t.token)
    t.gates = product(t.x, t.w, contiguous(bias, is_f64))
    t.h, t.c = [t.new_rows(t.order.count + t.token.count, hidden) for _ in range(2)]
    pick(h, t.order, t.first_states(t.h))
    pick(c, t.order, t.first_states(t.c))
    if is_f64:
        recur(t.steps(), t.u.f64, t.gates.f64, t.h.f64, t.c.f64)
    else:
        recur(t.steps(), t.u.f32, t.gates.f32, t.h.f32, t.c.f32)

    cdef Matrix outputs = new_matrix(inputs.ndim, sheets(inputs), rows(inputs), hidden, is_f64)
    pick(t.later_states(t.h), t.place, outputs)
    h, c = t.rows_at(t.h, t.last), t.rows_at(t.c, t.last)
    cdef Step step = record_results(lstm_rule, [outputs, h, c], operands) if any_tape else None
    if step is not None:
        step.settings, step.fused = t, "nn.lstm"
        step.save((t.w, t.u))
    return outputs, (h.reshape(t.state_shape), c.reshape(t.state_shape)), t


cdef tuple lstm_rule(Step step, Matrix _):
    cdef Trace t = step.settings
    d_out, d_h, d_c = step.parts
    if d_out is None:
        d_out = Matrix.zeros(t.output_shape(), dtype=t.u.dtype)
    d_state = [None if d is None else d.reshape(t.state_shape) for d in (d_h, d_c)]
    return lstm_gradients(d_out, t, step.value(0), step.value(1), d_state)[:step.operands]


cdef tuple lstm_gradients(Matrix d, Trace t, Matrix w, Matrix u, d_state):
    cdef Py_ssize_t s, hidden = rows(u)
    cdef Matrix d_last, d_c
    d_last, d_c = t.read_state(d_state)
    d_last, d_c = copied(d_last, u.is_f64), t.rows_at(d_c, t.order)

    cdef Matrix d_h = t.new_rows(rows(t.h), hidden), d_gates = t.new_rows(rows(t.x), 4 * hidden)
    zeroed(t.first_states(d_h))
    pick(d, t.token, t.later_states(d_h))
    for s in range(t.last.count):
        row = section(d_h, ROWS, t.last.data[s], 1)
        row += section(d_last, ROWS, s, 1)
    if d_h.is_f64:
        recur_backward(t.steps(), u.f64, t.gates.f64, t.c.f64, d_h.f64, d_c.f64, d_gates.f64)
    else:
        recur_backward(t.steps(), u.f32, t.gates.f32, t.c.f32, d_h.f32, d_c.f32, d_gates.f32)

    return (
        t.rows_at(product(d_gates, transposed(w), None), t.place).reshape(t.x_shape),
        product(transposed(t.x), d_gates, None),
        product(transposed(t.rows_at(t.h, t.before)), d_gates, None),
        summed_rows(d_gates, 1),
        t.rows_at(d_h, t.rank).reshape(t.state_shape),
        t.rows_at(d_c, t.rank).reshape(t.state_shape),
    )
