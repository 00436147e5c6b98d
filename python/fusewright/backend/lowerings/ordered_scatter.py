"""A scatter whose result does not depend on timing.

The indices are sorted, a scan folds the values of each run of equal ones, and only a run's last
position writes. A long scan is cut into chunks, which blocks can take independently.
"""

from collections.abc import Callable, Sequence
from typing import Any

import fusewright as fw

from .movement import pad_axis
from .registry import Tensor, cast, constant, known, widen
from .views import take

_Fold = tuple[Callable[[Tensor, Tensor], Tensor], Any]  # with its identity
_CHUNK = 32
_MOST_IN_ONE_SCAN = 512
_FOLDS: dict[fw.Combiner, _Fold] = {
    fw.Combiner.Sum: (fw.add, -0.0),
    fw.Combiner.Product: (fw.mul, 1),
}


def sorted_keys(index: Tensor, extent: Any) -> Tensor:
    """Each row of indices in order, with their positions in the low bits.

    An index out of range stays so.
    """
    count = constant(known(index.sizes[-1]))
    bits = (count - 1).bit_length()
    is_narrow = isinstance(extent, int) and (extent + 1) << bits < 2**31
    dtype = fw.DataType.Int32 if is_narrow else fw.DataType.Int64
    keys = cast(fw.clamp(cast(index, fw.DataType.Int64), -1, extent), dtype)
    keys = fw.bitwise_or(fw.left_shift(keys, bits), fw.iota(count, 0, 1, dtype))
    return fw.sort(keys, -1, with_indices=False)[0]


def _along(flags: Tensor, values: Tensor, axis: int) -> Tensor:
    """Broadcast to `values`, with their last axis on `axis`."""
    flags = fw.reshape(flags, [*flags.sizes, *[1] * (values.rank - 1 - axis)])
    return fw.expand(flags, values.sizes)


def _folded_runs(values: Tensor, axis: int, starts: Tensor, combiner: fw.Combiner) -> Tensor:
    fold, identity = _FOLDS[combiner]

    def merge(a: Sequence[Tensor], b: Sequence[Tensor]) -> list[Tensor]:
        return [fw.where(b[1], b[0], fold(a[0], b[0])), fw.bitwise_or(a[1], b[1])]

    tuples = [values, _along(starts, values, axis)]
    return fw.associative_scan(tuples, axis, merge, [identity, False])[0]


def _carried_into_chunks(
    values: Tensor, axis: int, positions: Tensor, starts: Tensor, combiner: fw.Combiner
) -> Tensor:
    """For each chunk, the fold so far of the run that reaches its start."""
    places = fw.iota(_CHUNK, dtype=fw.DataType.Int32)
    last_start = fw.max(fw.where(starts, places, -1), [1], True)
    is_open = fw.ge(places, last_start)
    # What does not count is read from one place, which stays in the cache.
    positions = fw.where(is_open, positions, take(positions, 1, _CHUNK - 1, 1))
    for each in (is_open, positions):
        values.fusion.cut_after(each)
    identity = _FOLDS[combiner][1]
    terms = widen(fw.index_select(values, axis, positions))
    terms = fw.where(_along(is_open, terms, axis + 1), terms, identity)
    tails = (fw.sum if combiner is fw.Combiner.Sum else fw.prod)(terms, [axis + 1])
    totals = _folded_runs(tails, axis, fw.ge(fw.flatten(last_start), 0), combiner)
    return fw.unsqueeze(pad_axis(totals, axis, 1, -1), axis + 1)


def scatter_in_order(
    x: Tensor,
    axis: int,
    keys: Tensor,
    values: Tensor,
    combiner: fw.Combiner | None,
    is_blank: bool,
) -> Tensor:
    """For one row of `sorted_keys`. A blank `x` holds the combiner's identity."""
    count = constant(known(keys.sizes[0]))
    bits = (count - 1).bit_length()
    index, positions = fw.right_shift(keys, bits), fw.bitwise_and(keys, 2**bits - 1)
    changes = fw.ne(take(index, 0, 1, count - 1), take(index, 0, 0, count - 1))
    starts, ends = pad_axis(changes, 0, 1, 0, True), pad_axis(changes, 0, 0, 1, True)
    if is_chunked := combiner is not None and count > _MOST_IN_ONE_SCAN:
        index, positions, starts, ends = (
            fw.reshape(pad_axis(each, 0, 0, -count % _CHUNK), [-1, _CHUNK])
            for each in (index, positions, starts, ends)
        )
    for each in (index, positions, starts, ends):
        x.fusion.cut_after(each)
    written = fw.index_select(values, axis, positions)
    if combiner is None:
        return fw.index_scatter(x, axis, index, written, None, ends)
    written, last = widen(written), axis + index.rank - 1
    if is_chunked:
        carried = _carried_into_chunks(values, axis, positions, starts, combiner)
        goes_on = fw.bitwise_and(fw.eq(fw.iota(_CHUNK), 0), fw.bitwise_not(starts))
        fold = _FOLDS[combiner][0]
        written = fw.where(_along(goes_on, written, last), fold(carried, written), written)
    totals = cast(_folded_runs(written, last, starts, combiner), x.dtype)
    return fw.index_scatter(x, axis, index, totals, None if is_blank else combiner, ends)
