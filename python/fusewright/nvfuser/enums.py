"""Fusewright's enumerators under nvFuser's names."""

import fusewright as fw


class DataType:
    Bool = fw.DataType.Bool
    Char = fw.DataType.Int8
    Byte = fw.DataType.UInt8
    Short = fw.DataType.Int16
    Int32 = fw.DataType.Int32
    Int = fw.DataType.Int64
    Index = fw.DataType.Int64
    Half = fw.DataType.Half
    BFloat16 = fw.DataType.BFloat16
    Float = fw.DataType.Float
    Double = fw.DataType.Double
    Null = None


class MemoryType:
    local = fw.MemoryType.Local
    shared = fw.MemoryType.Shared
    global_ = fw.MemoryType.Global


class ParallelType:
    grid_x = fw.ParallelType.BIDx
    grid_y = fw.ParallelType.BIDy
    grid_z = fw.ParallelType.BIDz
    block_x = fw.ParallelType.TIDx
    block_y = fw.ParallelType.TIDy
    block_z = fw.ParallelType.TIDz
    serial = fw.ParallelType.Serial
    unroll = fw.ParallelType.Unroll
    unswitch = fw.ParallelType.Unswitch
    vectorize = fw.ParallelType.Vectorize
    mma = fw.ParallelType.Mma
    tma = fw.ParallelType.Bulk
