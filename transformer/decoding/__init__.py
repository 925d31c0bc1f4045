"""The one engine that decodes, and the requests that it serves."""

from .beams import Beams, EarlyStopping, likeliest
from .engine import MOST_ROWS, Decodable, Engine
from .prefixes import CACHE_BYTES
from .request import Constraint, Ends, Request, Search, Token, as_ids
from .rows import Row, Source
from .rules import Rules
from .sampler import Sampler
