"""Compiles for the GPU if there is one, and otherwise for the simulator. Eager is the judge."""

import torch
from torch.utils._pytree import tree_leaves, tree_map

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"

INF, NAN = float("inf"), float("nan")
TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def compiled(fn, fallback="error", fullgraph=True, matmul="auto", **settings):
    options = {"fallback": fallback, "matmul": matmul, "simulate": not ON_GPU}
    return torch.compile(fn, backend="fusewright", options=options, fullgraph=fullgraph, **settings)


def normal(*sizes, dtype=torch.float32, grad=False):
    return torch.randn(sizes).to(DEVICE, dtype).requires_grad_(grad)


def integers(low, high, *sizes, dtype=torch.int64):
    return torch.randint(low, high, sizes).to(DEVICE, dtype)


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def twin(value):
    """A copy with the same strides and offset."""
    if not isinstance(value, torch.Tensor):
        return value
    copy = value.detach().new_empty(0)
    copy.set_(value.untyped_storage().clone(), value.storage_offset(), value.shape, value.stride())
    return copy.requires_grad_(value.requires_grad)


def layout_of(x):
    return [
        stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()
    ]


def assert_matches(got, want, tolerance=None, layouts=True, name="result"):
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            assert_matches(got[key], want[key], tolerance, layouts, key)
        return
    for ours, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs, name
            continue
        allowed = TOLERANCE.get(theirs.dtype, 0)
        allowed = allowed if tolerance is None or allowed == 0 else tolerance
        torch.testing.assert_close(
            ours,
            theirs,
            rtol=allowed,
            atol=allowed,
            equal_nan=True,
            msg=lambda why: f"{name}: {why}",
        )
        assert not layouts or layout_of(ours) == layout_of(theirs), f"{name}: strides"


def check(fn, *calls, tolerance=None, layouts=True, **settings):
    """Compiles once. Results, and what becomes of the arguments, must be eager's in each call."""
    ours = compiled(fn, **settings)
    for args in calls:
        copies = tree_map(twin, args)
        assert_matches(ours(*args), fn(*copies), tolerance, layouts)
        assert_matches(args, copies, tolerance, name="argument")


def check_gradients(fn, *calls, tolerance=None, **settings):
    def with_gradients(function, args):
        results = function(*args)
        outputs = [each for each in tree_leaves(results) if each.requires_grad]
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(each.shape, generator=generator).to(each) for each in outputs]
        inputs = [each for each in tree_leaves(args) if getattr(each, "requires_grad", False)]
        return results, torch.autograd.grad(outputs, inputs, seeds)

    ours = compiled(fn, **settings)
    for args in calls:
        copies = tree_map(twin, args)
        got, want = with_gradients(ours, args), with_gradients(fn, copies)
        assert_matches(got[0], want[0], tolerance, layouts=False)
        assert_matches(got[1], want[1], tolerance, layouts=False, name="gradient")
        assert_matches(args, copies, tolerance, name="argument")


def fallbacks(programs):
    return [name for program in programs for name in program.script.fallback_ops]
