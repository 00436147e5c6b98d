"""`nn.RNN`, `nn.GRU` and `nn.LSTM` as scans, which tracing would otherwise unroll.

Only the product with the hidden state stays in the loop. The inputs' products, and the gradients of
all weights, are each one product over the whole sequence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from .chains import HALVES
from .fakes import hint_of
from .lowerings.products import WIDE_PRODUCT
from .writers import example_of

Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Cell:
    """Its functions get each gate's term from the input, each gate's term from the hidden state,
    and the states. `backward` also gets the gradients of the next states, and gives those three's.
    """

    gates: int
    forward: Callable[[Tensors, Tensors, Tensors], Tensors]
    backward: Callable[[Tensors, Tensors, Tensors, Tensors], tuple[Tensors, Tensors, Tensors]]


def _plain_cell(
    activation: Callable[[torch.Tensor], torch.Tensor], gradient: Callable[..., torch.Tensor]
) -> Cell:
    def backward(x: Tensors, h: Tensors, _: Tensors, grads: Tensors) -> Any:
        terms = [gradient(grads[0], activation(x[0] + h[0]))]
        return terms, terms, [torch.zeros_like(grads[0])]

    return Cell(1, lambda x, h, _: [activation(x[0] + h[0])], backward)


def _lstm_gates(x: Tensors, h: Tensors) -> Tensors:
    i, f, g, o = (a + b for a, b in zip(x, h, strict=True))
    return i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()


def _lstm(x: Tensors, h: Tensors, states: Tensors) -> Tensors:
    i, f, g, o = _lstm_gates(x, h)
    memory = f * states[1] + i * g
    return o * memory.tanh(), memory


def _lstm_backward(x: Tensors, h: Tensors, states: Tensors, grads: Tensors) -> Any:
    i, f, g, o = _lstm_gates(x, h)
    shown = (f * states[1] + i * g).tanh()
    memory = grads[1] + grads[0] * o * (1 - shown * shown)
    terms = [
        memory * g * i * (1 - i),
        memory * states[1] * f * (1 - f),
        memory * i * (1 - g * g),
        grads[0] * shown * o * (1 - o),
    ]
    return terms, terms, [torch.zeros_like(memory), memory * f]


def _gru_gates(x: Tensors, h: Tensors) -> Tensors:
    reset = (x[0] + h[0]).sigmoid()
    return reset, (x[1] + h[1]).sigmoid(), (x[2] + reset * h[2]).tanh()


def _gru(x: Tensors, h: Tensors, states: Tensors) -> Tensors:
    _, update, new = _gru_gates(x, h)
    return [new + update * (states[0] - new)]


def _gru_backward(x: Tensors, h: Tensors, states: Tensors, grads: Tensors) -> Any:
    reset, update, new = _gru_gates(x, h)
    of_new = grads[0] * (1 - update) * (1 - new * new)
    of_reset = of_new * h[2] * reset * (1 - reset)
    of_update = grads[0] * (states[0] - new) * update * (1 - update)
    return [of_reset, of_update, of_new], [of_reset, of_update, of_new * reset], [grads[0] * update]


_CELLS = {
    "rnn_tanh": _plain_cell(torch.tanh, lambda grad, y: grad * (1 - y * y)),
    "rnn_relu": _plain_cell(torch.relu, lambda grad, y: torch.where(y <= 0, 0, grad)),
    "lstm": Cell(4, _lstm, _lstm_backward),
    "gru": Cell(3, _gru, _gru_backward),
}


def _wide(x: torch.Tensor) -> torch.Tensor:
    return x.float() if x.dtype in HALVES else x


def _product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return WIDE_PRODUCT(a, b) if a.dtype in HALVES else a @ b


def _scan(step: Callable[..., Tensors], initial: Tensors, steps: Tensors, *others: Any) -> Tensors:
    def body(*arguments: torch.Tensor) -> Tensors:
        return [each.clone() for each in step(*arguments)]  # no result may alias another

    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.higher_order.scan(body, list(initial), list(steps), others)  # type: ignore[no-any-return]


class _Layer(torch.autograd.Function):
    """Gives every hidden state, and the last value of any other state."""

    @staticmethod
    def forward(context: Any, cell: Cell, *operands: torch.Tensor) -> Any:
        terms, weight, bias, *initial = (each.detach() for each in operands)
        count = len(initial)

        def step(*arguments: torch.Tensor) -> Tensors:
            *states, x, weight, bias = arguments
            hidden = _wide((_product(states[0], weight.t()) + bias).to(weight.dtype))
            parts = (each.chunk(cell.gates, -1) for each in (_wide(x), hidden))
            first, *others = cell.forward(*parts, list(map(_wide, states)))  # type: ignore[call-arg]
            return [first.to(weight.dtype), *others] * 2

        # Nor may an operand, and cuDNN's parameters are all views of one tensor.
        results = _scan(step, [each.clone() for each in initial], [terms], weight, bias.clone())
        context.cell = cell
        context.save_for_backward(terms, weight, bias, *initial, *results[count:])
        return results[count], *results[1:count]

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> Any:
        cell, count = context.cell, len(grads)
        terms, weight, bias, *states = (each.detach() for each in context.saved_tensors)
        before = [torch.cat([states[i][None], states[count + i][:-1]]) for i in range(count)]
        positions: list[int] = []  # of the gradients of both kinds of term, among those stacked

        def step(*arguments: torch.Tensor) -> Tensors:
            later, direct = arguments[: cell.gates], arguments[cell.gates : cell.gates + count]
            grad, x, hidden, *states, weight = arguments[cell.gates + count :]
            through = map(_product, later, weight.chunk(cell.gates))
            of_x, of_hidden, of_states = cell.backward(
                *(_wide(each).chunk(cell.gates, -1) for each in (x, hidden)),
                list(map(_wide, states)),
                [sum(through, _wide(grad) + direct[0]), *direct[1:]],
            )
            distinct = list(dict.fromkeys([*of_hidden, *of_x]))
            positions[:] = [list(map(id, distinct)).index(id(each)) for each in of_x]
            rounded = [each.to(weight.dtype) for each in distinct]
            return [*rounded[: cell.gates], *of_states, *rounded]

        zeros = [torch.zeros_like(states[0]) for _ in range(cell.gates)]
        initial = [*zeros, torch.zeros_like(_wide(states[0])), *grads[1:]]
        sequences = [grads[0], terms, F.linear(before[0], weight, bias), *before]
        results = _scan(step, initial, [each.flip(0) for each in sequences], weight)
        direct, stacked = results[cell.gates : len(initial)], results[len(initial) :]
        of_hidden = torch.cat(list(stacked[: cell.gates]), -1).flip(0)
        is_same = positions == list(range(cell.gates))
        of_x = of_hidden if is_same else torch.cat([stacked[i] for i in positions], -1).flip(0)
        of_weight = of_hidden.flatten(0, 1).t() @ before[0].flatten(0, 1)
        of_first = (direct[0] + of_hidden[0] @ weight).to(weight.dtype)
        return None, of_x, of_weight, of_hidden.sum((0, 1)), of_first, *direct[1:]


def _layers(
    name: str,
    dtypes: Sequence[torch.dtype],
    x: torch.Tensor,
    initial: Any,
    parameters: Tensors,
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[torch.Tensor, ...]:
    device = x.device.type
    is_cast = device != "meta" and torch.is_autocast_enabled(device) and x.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device) if is_cast else x.dtype
    given = (each.to(dtype) for each in parameters)
    hidden, *others = initial if isinstance(initial, list | tuple) else [initial]
    x = (x.transpose(0, 1) if is_batch_first else x).to(dtype)
    is_projected = len(parameters) // (layers * (1 + is_bidirectional)) % 2 == 1
    last: list[Tensors] = []
    for layer in range(layers):
        halves = []
        for is_reversed in (False, True)[: 1 + is_bidirectional]:
            of_input, of_hidden = next(given), next(given)
            terms = F.linear(x, of_input, next(given) if has_biases else None)
            bias = next(given) if has_biases else of_hidden.new_zeros(len(of_hidden))
            states = [hidden[len(last)].to(dtype), *(_wide(each[len(last)]) for each in others)]
            terms = terms.flip(0) if is_reversed else terms
            projection = next(given) if is_projected else None
            if projection is not None:  # it joins the weight, but for the first step
                terms = torch.cat([terms[:1] + F.linear(states[0], of_hidden), terms[1:]])
                of_hidden, states[0] = of_hidden @ projection, torch.zeros_like(states[1]).to(dtype)
            y, *rest = _Layer.apply(_CELLS[name], terms, of_hidden, bias, *states)  # type: ignore[no-untyped-call]
            y = y if projection is None else F.linear(y, projection)
            last.append([y[-1], *rest])
            halves.append(y.flip(0) if is_reversed else y)
        x = torch.cat(halves, -1) if is_bidirectional else halves[0]
        if layer + 1 < layers:
            x = F.dropout(x, dropout, is_training)
    results = [
        x.transpose(0, 1) if is_batch_first else x,
        *map(torch.stack, zip(*last, strict=True)),
    ]
    return tuple(each.to(dtype) for each, dtype in zip(results, dtypes, strict=True))


def roll_recurrent_layer(node: fx.Node) -> bool:
    """For a node of Dynamo's graph. A packed sequence is left as it is."""
    name = next((each for each in _CELLS if node.target is getattr(torch, each)), None)
    if name is None or node.kwargs or not isinstance(node.args[3], bool):
        return False
    if hint_of(example_of(node.args[0]).numel()) == 0:
        return False
    node.target = _layers
    node.args = (name, [each.dtype for each in example_of(node)], *node.args)
    return True
