"""ATen operations, written with the fusion's. Importing a module fills the tables."""

from . import creation, lookups, movement, norms, pointwise, pooling, reductions, views
from .registry import LOWERINGS, VIEWS, Op, Unsupported
from .views import as_strided_order

__all__ = [
    "LOWERINGS",
    "VIEWS",
    "Op",
    "Unsupported",
    "as_strided_order",
    "creation",
    "lookups",
    "movement",
    "norms",
    "pointwise",
    "pooling",
    "reductions",
    "views",
]
