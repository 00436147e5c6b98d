"""ATen operations, written with the fusion's. Importing a module fills the tables."""

from ..values import Unsupported
from . import (
    creation,
    lookups,
    movement,
    norms,
    pointwise,
    pooling,
    products,
    recurrences,
    reductions,
    scans,
    scatters,
    views,
    windows,
)
from .registry import LOWERINGS, VIEWS, Op, is_alias, readers_of

__all__ = [
    "LOWERINGS",
    "VIEWS",
    "Op",
    "Unsupported",
    "creation",
    "is_alias",
    "lookups",
    "movement",
    "norms",
    "pointwise",
    "pooling",
    "products",
    "readers_of",
    "recurrences",
    "reductions",
    "scans",
    "scatters",
    "views",
    "windows",
]
