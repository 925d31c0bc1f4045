/* The one source of every level. A stub in levels/ defines TABLE, REAL_BYTES, VECTOR_BYTES and
 * TILE_VECTORS, includes this, and is compiled with its own instruction set's flags. */
#include "vector.h"

#include "band.h"
#include "functions.h"
#include "power.h"
#include "maps.h"
#include "masks.h"
#include "tile.h"
#include "streams.h"
#include "pack.h"
#include "sparse.h"
#include "sums.h"
#include "attention.h"
#include "softmax.h"
#include "layer_norm.h"
#include "rotary.h"
#include "lstm.h"
#include "dropout.h"
#include "updates.h"
#include "elimination.h"
#if REAL_BYTES == 4
#include "byte_products.h"
#include "hadamard.h"
#include "quantize.h"
#include "rounding.h"
#include "integer_tile.h"
#else
#include "refinement.h"
#include "tiny_systems.h"
#endif

#define MAP_ENTRY(op, expression) [op] = map_##op,

const fw_table TABLE = {
    .itemsize = REAL_BYTES, .lanes = LANES, .tile_cols = TILE_COLS,
    .map = {EACH_MAP(MAP_ENTRY) EACH_TEST(MAP_ENTRY)},
    .strip = strip, .packed_row = packed_row, .tiny = tiny, .pack = pack,
    .mark_nonzeros = mark_nonzeros, .sparse_strip = sparse_strip,
    .sum = sum, .squares = squares, .dot = dot, .dots = dots,
    .largest = largest, .smallest = smallest, .find = find, .combine = combine,
    .score_span = score_span, .weigh_span = weigh_span, .mix_span = mix_span,
    .join_span = join_span,
    .softmax = softmax, .softmax_grad = softmax_grad,
    .loss_of_logits = loss_of_logits, .loss_of_probs = loss_of_probs,
    .layer_norm = layer_norm, .layer_norm_grad = layer_norm_grad,
    .lstm_cell = lstm_cell, .lstm_cell_grad = lstm_cell_grad,
    .rotate = rotate, .dropout = dropout,
    .adam = adam, .sgd = sgd,
    .lu_panel = lu_panel, .cholesky_panel = cholesky_panel, .substitute = substitute,
#if REAL_BYTES == 4
    .hadamard = hadamard, .round_columns = round_columns,
    .quantize = quantize, .int8_strip = int8_strip, .int4_strip = int4_strip,
#else
    .equilibrate = equilibrate, .scale_in = scale_in, .scale_out = scale_out,
    .longest_row = longest_row, .residual = residual, .take_step = take_step,
    .tiny_systems = tiny_systems,
#endif
};
