"""From Dynamo's graph to functional ATen graphs, through AOTAutograd."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch._guards import TracingContext

from .aliases import hide_views_in_the_graph, view_inputs_not_their_updates
from .assignments import join_assignments
from .attention import share_attention_masks, simplify_attention
from .capture import repair_capture, tracing_repaired
from .chains import recompute_scores, split_biased_scores
from .channels_last import use_channels_last
from .chunks import Chunking, chunk_large_products
from .cudnn_plans import use_own_cudnn_plans
from .decompositions import decompositions
from .draws import make_draws_pure
from .fakes import tensors_in
from .fallback import FallbackError
from .options import Options
from .padding import pad_matrix_products
from .partition import partition
from .parts import FactFinder, PartCompiler
from .redundancy import remove_redundant_copies, share_casts_with_transposes
from .repeated_elements import RepeatedElementsError, refusing_repeated_elements
from .warm_start import CachedTrace, Part
from .written_out import write_out_flex_attention


def devices_of(gm: fx.GraphModule, least_rank: int = 0) -> list[torch.device]:
    """Those of the graph's tensors, the most used first."""
    counts = Counter(
        tensor.device
        for module in gm.modules()
        if isinstance(module, fx.GraphModule)
        for node in module.graph.nodes
        for tensor in tensors_in(node.meta.get("example_value", node.meta.get("val")))
        if tensor.dim() >= least_rank
    )
    return [device for device, _ in counts.most_common()]


def compile_with_autograd(
    gm: fx.GraphModule,
    example_inputs: Sequence[Any],
    device: torch.device,
    compile_part: PartCompiler,
    options: Options,
    caches: bool = True,
) -> Callable[..., Any]:
    """Kernels will be generated for the tensors on `device`."""
    chunking = Chunking.of(options.chunk_bytes, device)
    given = gm, example_inputs, device, options, chunking
    cached = caches and CachedTrace.of(
        gm, example_inputs, (device, options, chunking), compile_part
    )
    repair_capture(gm)  # a hit needs its guards too
    if not cached:
        return _trace(*given, compile_part, is_cached=False)
    if compiled := cached.load():
        return compiled
    with cached.recording():
        return _trace(*given, cached.compile_part, is_cached=True)


def _trace(
    gm: fx.GraphModule,
    example_inputs: Sequence[Any],
    device: torch.device,
    options: Options,
    chunking: Chunking,
    compile_part: PartCompiler,
    is_cached: bool,
) -> Callable[..., Any]:
    finder = FactFinder(example_inputs)

    def split(joint: fx.GraphModule, inputs: Any, **settings: Any) -> Any:
        make_draws_pure(joint.graph, device, is_joint=True)
        remove_redundant_copies(joint.graph, is_joint=True)
        share_casts_with_transposes(joint.graph)
        use_channels_last(joint.graph, device, is_joint=True)
        use_own_cudnn_plans(joint.graph)
        if options.matmul != "aten":
            split_biased_scores(joint.graph)
            recompute_scores(joint.graph, settings["num_fwd_outputs"])
        return partition(joint, inputs, chunking, **settings)

    def part(kind: str, module: fx.GraphModule, _: Sequence[Any]) -> Any:
        make_draws_pure(module.graph, device, is_joint=False)
        if kind == "inference":
            remove_redundant_copies(module.graph, is_joint=False)
            share_casts_with_transposes(module.graph)
            use_channels_last(module.graph, device, is_joint=False)
            share_attention_masks(module.graph)
            if options.matmul != "aten":
                split_biased_scores(module.graph)
            chunk_large_products(module.graph, None, chunking)
        context = TracingContext.try_get()
        if kind != "backward" and context is not None and context.fw_metadata is not None:
            view_inputs_not_their_updates(module.graph, context.fw_metadata)
            if kind == "forward":
                hide_views_in_the_graph(module.graph, context.fw_metadata)
        join_assignments(module.graph)
        pad_matrix_products(module.graph)
        return compile_part(module, finder.facts_of(module.graph, kind))

    forward: Any = functools.partial(part, "forward")
    backend = aot_autograd(
        # AOTAutograd makes a cache entry only for a compiler of this type.
        fw_compiler=SerializableAOTDispatchCompiler(Part, forward) if is_cached else forward,
        bw_compiler=functools.partial(part, "backward"),
        inference_compiler=functools.partial(part, "inference"),
        partition_fn=split,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    simplify_attention(gm, may_chain=options.matmul != "aten")
    write_out_flex_attention(gm, may_chain=options.matmul != "aten")
    try:
        with tracing_repaired(), refusing_repeated_elements():
            return backend(gm, example_inputs)
    except RepeatedElementsError as error:
        if options.fallback == "error":
            raise FallbackError(str(error)) from None
        warnings.warn(f"a whole graph runs through ATen: {error}", stacklevel=1)
        return gm.forward
