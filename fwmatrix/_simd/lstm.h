/* One step of one sequence through an LSTM's gates, which stand side by side as i, f, g, o. */

/* c = f c_before + i g; h = o tanh c */
static void lstm_cell(fw_size n, void *gate_row, const void *c_before, void *c_row, void *h_row) {
    real *gates = gate_row;
    EACH_VECTOR(n, {
        const vec input = sigmoid(load(gates + i, lanes));
        const vec forget = sigmoid(load(gates + n + i, lanes));
        const vec candidate = hyperbolic_tangent(load(gates + 2 * n + i, lanes));
        const vec output = sigmoid(load(gates + 3 * n + i, lanes));
        const vec c = forget * load((const real *)c_before + i, lanes) + input * candidate;
        store(gates + i, lanes, input);
        store(gates + n + i, lanes, forget);
        store(gates + 2 * n + i, lanes, candidate);
        store(gates + 3 * n + i, lanes, output);
        store((real *)c_row + i, lanes, c);
        store((real *)h_row + i, lanes, output * hyperbolic_tangent(c));
    });
}

static void lstm_cell_grad(fw_size n, const void *gate_row, const void *c_before, const void *c_row,
                           const void *d_h_row, void *d_c_row, void *d_gate_row) {
    const real *gates = gate_row;
    real *d_gates = d_gate_row;
    EACH_VECTOR(n, {
        const vec input = load(gates + i, lanes), forget = load(gates + n + i, lanes);
        const vec candidate = load(gates + 2 * n + i, lanes), output = load(gates + 3 * n + i, lanes);
        const vec squashed = hyperbolic_tangent(load((const real *)c_row + i, lanes));
        const vec d_h = load((const real *)d_h_row + i, lanes);
        const vec d_c = load((real *)d_c_row + i, lanes) + d_h * output * (1 - squashed * squashed);
        const vec before = load((const real *)c_before + i, lanes);
        store(d_gates + i, lanes, d_c * candidate * (input * (1 - input)));
        store(d_gates + n + i, lanes, d_c * before * (forget * (1 - forget)));
        store(d_gates + 2 * n + i, lanes, d_c * input * (1 - candidate * candidate));
        store(d_gates + 3 * n + i, lanes, d_h * squashed * (output * (1 - output)));
        store((real *)d_c_row + i, lanes, d_c * forget);
    });
}
