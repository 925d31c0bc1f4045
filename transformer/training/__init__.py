"""The one training loop, with its losses, optimisers, checkpoints and processes."""

from .data import (
    Batches,
    Column,
    RowBatches,
    Rows,
    WindowBatches,
    cut_evenly,
    hold_out,
    paired_rows,
    pick,
    plain_rows,
    stratified_split,
)
from .history import History
from .job import Job
from .loop import Loop, Plan
from .losses import UNSCORED, Objective, Prediction, example_weights
from .model import Model
from .monitoring import check_minutes
from .muon import Muon
from .optimizers import SGD, Adam, Optimizer, clip_grad_norm, saved_optimizer
from .schedules import CosineDecay, InverseSqrtDecay, LinearDecay
