/* Optimiser steps. */

/* A moment that gets no more gradient decays into the subnormals, which are slow, and by rounding
 * it would stay there for good. */
INLINE vec flushed(vec x) { return zero_where(magnitude(x) < SMALLEST_NORMAL, x); }

static void adam(fw_size n, const fw_update *u, void *w_row, const void *dw, void *m_row,
                 void *v_row) {
    real *w = w_row, *m = m_row, *v = v_row;
    const real keep = u->keep, rate = u->rate, unbias = u->unbias;
    /* No less than the root of a square that was flushed, or its step would have no limit. */
    const real least_eps = sqrt(SMALLEST_NORMAL) * u->unbias;
    const real eps = u->eps > least_eps ? u->eps : least_eps;
    const real beta1 = u->beta1, gain1 = 1 - u->beta1, beta2 = u->beta2, gain2 = 1 - u->beta2;
    const real grad_scale = u->grad_scale;
    EACH_VECTOR(n, {
        const vec g = load((const real *)dw + i, lanes) * grad_scale;
        const vec mean = flushed(beta1 * load(m + i, lanes) + gain1 * g);
        const vec square = flushed(beta2 * load(v + i, lanes) + gain2 * g * g);
        const vec step = mean / (square_root(square) * unbias + eps);
        store(m + i, lanes, mean);
        store(v + i, lanes, square);
        store(w + i, lanes, keep * load(w + i, lanes) - rate * step);
    });
}

static void sgd(fw_size n, const fw_update *u, void *w_row, const void *dw, void *velocity_row) {
    real *w = w_row, *velocity = velocity_row;
    const real keep = u->keep, rate = u->rate, momentum = u->beta1, grad_scale = u->grad_scale;
    EACH_VECTOR(n, {
        vec step = load((const real *)dw + i, lanes) * grad_scale;
        if (velocity) {
            step = flushed(momentum * load(velocity + i, lanes) + step);
            store(velocity + i, lanes, step);
        }
        store(w + i, lanes, keep * load(w + i, lanes) - rate * step);
    });
}
