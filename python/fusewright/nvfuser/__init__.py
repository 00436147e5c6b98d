"""nvFuser's Python front end: `from fusewright.nvfuser import FusionDefinition, DataType`."""

from fusewright import TensorView as Tensor
from fusewright.nvfuser.definition import FusionDefinition
from fusewright.nvfuser.enums import DataType, MemoryType, ParallelType

__all__ = ["DataType", "FusionDefinition", "MemoryType", "ParallelType", "Tensor"]
