"""Keeps cuDNN's attention from reading a gradient by the strides of another.

PyTorch caches the plan of that backward under a key which leaves out the gradient's strides. A
second call with other strides then gives wrong values, and tracing may choose others than eager.
"""

import struct

import torch
from torch import fx

from .editing import Editor
from .fakes import arguments_of, fake_of, lie_alike

aten = torch.ops.aten

_FORWARD = aten._scaled_dot_product_cudnn_attention.default
_BACKWARD = aten._scaled_dot_product_cudnn_attention_backward.default


def _float_below(probability: float) -> float:
    """The key holds the bits of the dropout's probability, so this one gives a key of our own."""
    (bits,) = struct.unpack("I", struct.pack("f", probability))
    return float(struct.unpack("f", struct.pack("I", bits - 1))[0]) if bits else -0.0


def use_own_cudnn_plans(joint: fx.Graph) -> None:
    """Under our keys a gradient always lies like the result, whose strides the key decides."""
    for node in [each for each in joint.nodes if each.target in (_FORWARD, _BACKWARD)]:
        given = arguments_of(node)
        probability = given.get("dropout_p", 0)
        # With dropout, the forward must draw the same mask as the backward.
        if probability < 1 and (probability or node.target is _BACKWARD):
            node.update_arg(list(given).index("dropout_p"), _float_below(probability))
        if node.target is _BACKWARD:
            gradient, result = given["grad_out"], fake_of(given["out"])
            if not lie_alike(fake_of(gradient), result):
                layout = result.new_empty_strided(result.shape, result.stride())
                node.update_arg(0, Editor(node).with_strides_of(layout, gradient))
