"""Module and Parameter, and how they are saved."""

from .building import build
from .checkpoint import Checkpoint, save
from .checks import WARNS, as_rows, check_choice, check_precision, check_sizes, given, warn
from .classes import bare, class_named, name_of
from .extras import require
from .gradcheck import gradcheck
from .mode import inference, setting
from .module import Module, bypassable
from .packing import CALIBRATION, check_calibrate, pack_model
from .parameter import Packing, Parameter, check_weights, weights_to_be_loaded
from .sequences import shared_length
from .structure import Contents, place
from .summary import summary
from .types import FilePath, IdRows, Json, Label, Lengths, Seed, Weights
from .values import NotPlainError, decode, encode
from .wholeness import check_whole
