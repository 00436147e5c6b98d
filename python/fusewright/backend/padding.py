"""Pads large matrix products to the alignment that cuBLAS's fast kernels need.

The pads and the slice of the result are ordinary operations, so they fuse with their neighbours.
"""

import math

import torch
from torch import fx

from .editing import Editor
from .fakes import fake_of, hint_of, is_plain

aten = torch.ops.aten

_ALIGNMENT = 16  # bytes
# Below these, the extra launches or the copies cost more than the product gains.
LEAST_MULTIPLICATIONS = 2**30
LEAST_MULTIPLICATIONS_PER_ELEMENT = 64

_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default)


def _is_column_major(fake: torch.Tensor) -> bool:
    return 0 < hint_of(fake.stride(-2)) < hint_of(fake.stride(-1))


def _uses_tensor_cores(dtype: torch.dtype) -> bool:
    if dtype == torch.float32:
        return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
    return dtype in (torch.float16, torch.bfloat16)


def _widths(a: torch.Tensor, b: torch.Tensor) -> tuple[int, int, int]:
    """What to add to M, K and N. Only an axis that is innermost in some matrix matters."""
    sizes = (a.shape[-2], a.shape[-1], b.shape[-1])
    m, k, n = map(hint_of, sizes)
    batch = math.prod(map(hint_of, a.shape[:-2]))
    if batch * m * k * n < LEAST_MULTIPLICATIONS:
        return 0, 0, 0
    if m * k * n < LEAST_MULTIPLICATIONS_PER_ELEMENT * (m * k + k * n + m * n):
        return 0, 0, 0
    is_innermost = (_is_column_major(a), not _is_column_major(a) or _is_column_major(b), True)
    multiple = _ALIGNMENT // a.itemsize
    m, k, n = (
        -size % multiple if matters and isinstance(size, int) else 0
        for size, matters in zip(sizes, is_innermost, strict=True)
    )
    return m, k, n


def _transposed(new: Editor, node: fx.Node) -> fx.Node:
    is_transpose = node.target in (aten.t.default, aten.permute.default, aten.transpose.int)
    if is_transpose and fake_of(node).dim() == 2:
        source = node.all_input_nodes[0]
        if _is_column_major(fake_of(source)) != _is_column_major(fake_of(node)):
            return source
    return new(aten.transpose.int, node, -2, -1)


def pad_matrix_products(graph: fx.Graph) -> None:
    # A gradient goes into two products, once transposed. One padded copy serves both.
    copies: dict[tuple[fx.Node, int, int], fx.Node] = {}

    def padded(new: Editor, node: fx.Node, rows: int, columns: int) -> fx.Node:
        if rows == columns == 0:
            return node
        if fake_of(node).dim() > 1 and _is_column_major(fake_of(node)):
            flipped = padded(new, _transposed(new, node), columns, rows)
            return new(aten.transpose.int, flipped, -2, -1)
        if (node, rows, columns) not in copies:
            widths = [0, columns, 0, rows] if rows else [0, columns]
            copies[node, rows, columns] = new(aten.constant_pad_nd.default, node, widths)
        return copies[node, rows, columns]

    for node in list(graph.nodes):
        result = fake_of(node)
        if (
            node.target not in _PRODUCTS
            or not is_plain(result)
            or not _uses_tensor_cores(result.dtype)
        ):
            continue
        *biases, a, b = node.args
        if not all(is_plain(fake_of(each)) for each in node.args):
            continue
        m, k, n = _widths(fake_of(a), fake_of(b))
        if m == k == n == 0:
            continue
        new = Editor(node)
        operands = [padded(new, a, m, k), padded(new, b, k, n)]
        for bias in biases:
            rows, columns = (1, 1, *map(hint_of, fake_of(bias).shape))[-2:]
            operands.insert(0, padded(new, bias, m if rows > 1 else 0, n if columns > 1 else 0))
        product = new(node.target, *operands, **node.kwargs)
        for axis, width in ((-2, m), (-1, n)):
            if width:
                product = new(aten.slice.Tensor, product, axis, 0, result.shape[axis])
        new.replace_with(product)
    for (source, rows, _), copy in copies.items():
        if rows == 0 and fake_of(source).dim() == 2 and source.op == "call_function":
            _sum_columns_of_copy(source, copy)


def _sum_columns_of_copy(source: fx.Node, copy: fx.Node) -> None:
    """A bias gradient reads the padded copy, so that `source` is computed once and never stored."""
    for user in list(source.users):
        if user.target is aten.sum.dim_IntList and user.args[1] == [0] and user > copy:
            new = Editor(user)
            total = new(user.target, copy, *user.args[1:], **user.kwargs)
            new.replace_with(new(aten.slice.Tensor, total, -1, 0, fake_of(source).shape[1]))
