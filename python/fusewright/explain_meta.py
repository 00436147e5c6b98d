"""Makes meta tensors trace as a GPU's would: in gradients, autocast, layouts and attention."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._C import DispatchKey
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensorMode, fake_tensor_tls
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from fusewright.backend.fakes import hint_of, tensors_in

aten = torch.ops.aten

_FORMAT_OF_BACKEND = torch._C._conv_determine_backend_memory_format


@contextlib.contextmanager
def meta_tensors_as_gpu() -> Iterator[None]:
    with (
        _meta_kernels(),
        _autocast_without_gpu(),
        mock.patch.object(torch._C, "_conv_determine_backend_memory_format", _format_of_cudnn),
        # torch.tensor(2.0, device="meta") gives a tensor that tracing has not seen being made.
        mock.patch.object(fake_tensor_tls, "allow_non_fake_inputs_override", True),
    ):
        yield


def _format_of_cudnn(x: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
    if getattr(x, "fake_device", x.device).type != "meta":
        return _FORMAT_OF_BACKEND(x, weight, backend)
    formats = set(map(suggest_memory_format, (x, weight))) - {torch.contiguous_format}
    return next(iter(formats), torch.contiguous_format)


class WithLayoutsOfCudnn(fx.Interpreter):
    """Runs a traced graph, whose views rely on layouts that meta kernels do not give."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        result = super().call_function(target, args, kwargs)
        if target is not aten.convolution.default or not result.is_meta:
            return result
        return result.contiguous(memory_format=_format_of_cudnn(args[0], args[1], None))


@contextlib.contextmanager
def _autocast_without_gpu() -> Iterator[None]:
    start = torch.autocast.__init__

    @functools.wraps(start)
    def start_as_cuda(self: torch.autocast, device_type: str, *args: Any, **kwargs: Any) -> None:
        start(self, "cuda" if device_type == "meta" else device_type, *args, **kwargs)

    with (
        mock.patch.object(torch.autocast, "__init__", start_as_cuda),
        mock.patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        mock.patch("torch.cuda.is_bf16_supported", lambda *_, **__: True),
    ):
        yield


def _autocast_type(op: Any, device: str, operands: Any) -> torch.dtype | None:
    """Autocast's rules are not listed anywhere, so this tries `op` on fakes of `device`."""

    def stand_in(x: torch.Tensor) -> torch.Tensor:
        return torch.empty(list(map(hint_of, x.shape)), dtype=x.dtype, device=device)

    with _disable_current_modes(), FakeTensorMode(), torch.no_grad():
        args, kwargs = tree_map_only(
            torch.Tensor, stand_in, tree_map_only(torch.SymInt, hint_of, operands)
        )
        if op is aten.scaled_dot_product_attention.default:  # it would ask the GPU for a kernel
            return torch.get_autocast_dtype(device)
        dtype = tensors_in(op(*args, **kwargs))[0].dtype
    return dtype if dtype.is_floating_point else None


def _with_autocast(op: Any, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    device = next((each for each in ("cuda", "cpu") if torch.is_autocast_enabled(each)), None)
    dtype = device and _autocast_type(op, device, (args, kwargs))
    if not dtype:
        return kernel(*args, **kwargs)

    def cast(x: torch.Tensor) -> torch.Tensor:
        return x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x

    args, kwargs = tree_map_only(torch.Tensor, cast, (args, kwargs))
    with torch._C._DisableAutocast():
        return kernel(*args, **kwargs)


def _operators_with(key: str) -> Iterator[Any]:
    for name in torch._C._dispatch_get_registrations_for_dispatch_key(key):
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::") and hasattr(aten, packet):
            yield getattr(getattr(aten, packet), overload or "default")


@contextlib.contextmanager
def _meta_kernels() -> Iterator[None]:
    key = DispatchKey.AutogradMeta
    # Tracing prefers a composite's Python meta kernel to its parts, and so loses its gradient.
    kernels = {
        op: op.decompose
        for op in _operators_with("CompositeImplicitAutograd")
        if DispatchKey.Meta in op.py_kernels
        and not op.has_kernel_for_dispatch_key(DispatchKey.Autograd)
    }
    for op in _operators_with("AutocastCUDA"):
        found = torch._ops.resolve_key(op, key)
        kernel = kernels.get(op, op.py_kernels.get(found, functools.partial(op._op_dk, found)))
        kernels[op] = functools.partial(_with_autocast, op, kernel)
    kernels = {op: kernel for op, kernel in kernels.items() if key not in op.py_kernels}
    for op, kernel in kernels.items():
        op.py_impl(key)(kernel)
    try:
        yield
    finally:
        for op in kernels:
            del op.py_kernels[key]
            op._dispatch_cache.clear()


def use_fused_attention(gm: fx.GraphModule) -> None:
    """On meta tensors PyTorch spells attention out, where a GPU would call one kernel."""
    for node in gm.graph.nodes:
        if node.target is torch.nn.functional.scaled_dot_product_attention:
            node.target = _fused_attention
    gm.recompile()


def _fused_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    heads = (query, key, value)
    if query.dim() == 4 and query.itemsize == 2 and attn_mask is None:
        return aten._scaled_dot_product_flash_attention(*heads, dropout_p, is_causal, scale=scale)[
            0
        ]
    if query.dim() != 4 or query.itemsize > 4 or enable_gqa:
        spelt_out = torch.nn.functional.scaled_dot_product_attention
        return spelt_out(
            *heads, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, float("-inf")).to(query.dtype)
        attn_mask = attn_mask.expand(*query.shape[:-1], key.shape[-2])
    efficient = aten._scaled_dot_product_efficient_attention
    return efficient(*heads, attn_mask, True, dropout_p, is_causal, scale=scale)[0]
