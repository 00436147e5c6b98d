"""No Python program may crash the process."""

import gc
import inspect
import random
import threading
import weakref

import pytest
import torch
from torch._subclasses import FakeTensorMode

import fusewright as fw


def test_tensors_and_axes_keep_their_fusion_alive():
    with fw.Fusion() as fusion:
        x = fw.make_concrete_tensor([3])
        axis = x.axis(0)
    watched = weakref.ref(fusion)
    del fusion
    gc.collect()
    assert (x + 1).fusion is watched()
    del x
    assert axis.extent == 3
    del axis
    assert watched() is None


def test_an_axis_that_was_split_is_refused():
    x = -fw.Fusion().define_input([8])
    axis = x.axis(0)
    x.split(0, 2)
    with pytest.raises(fw.Error, match="no longer a loop axis"):
        axis.parallelize(fw.ParallelType.TIDx)


def test_blocks_may_be_left_in_any_order():
    outer, inner = fw.Fusion(), fw.Fusion()
    outer.__enter__()
    inner.__enter__()
    outer.__exit__()
    del outer
    assert fw.zeros([1]).fusion is inner
    inner.__exit__()
    with pytest.raises(fw.Error, match="no current fusion"):
        fw.zeros([1])
    with pytest.raises(fw.Error, match="has not entered"):
        inner.__exit__()


def test_a_block_belongs_to_its_thread():
    with fw.Fusion() as fusion:
        thread = threading.Thread(target=lambda: fw.Fusion().__enter__())
        thread.start()
        thread.join()
        assert fw.zeros([1]).fusion is fusion


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: fw.relu(None),
        lambda x: fw.add(x, None),
        lambda x: fw.add(x, 1 << 70),
        lambda x: fw.cat([x, None], 0),
        lambda x: fw.reshape(x, [2.0]),
        lambda x: fw.cast_op(torch.complex64, x),
        lambda x: fw.inline_most([None]),
        lambda x: fw.external("f", 0, [None], []),
        lambda x: x.fusion.add_output(None),
        lambda x: fw.TensorView.split(None, 0, 2),
        lambda x: fw.TensorView.__hash__(None),
        lambda x: fw.Fusion.__enter__(None),
        lambda x: fw.Fusion.cut_after(None, x),
        lambda x: fw.Fusion.__exit__(None),
        lambda x: fw.FusionExecutorCache.__call__(None),
        lambda x: fw.KernelExecutor.compile(None, x.fusion),
        lambda x: fw.zeros([fw.coordinate(0)]),
        lambda x: x + fw.coordinate(0),
        lambda x: fw.TensorView(),
        lambda x: fw.FusionExecutorCache(None),
    ],
)
def test_a_wrong_type_is_a_type_error(misuse):
    with pytest.raises(TypeError):
        misuse(fw.Fusion().define_input([2]))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: bool(x == 0), "has no value"),
        (lambda x: bool(fw.Expr.symbol("n")), "not known"),
        (lambda x: x + fw.Fusion().define_input([2]), "another fusion"),
        (lambda x: x.fusion.define_input([2], strides=[]), "differ in rank"),
        (lambda x: x.fusion.define_input([2], strides=[-1]), "not be negative"),
        (lambda x: fw.Expr.symbol("n; }"), "a symbol's name"),
        (lambda x: fw.Expr.symbol("n") // 0, "must be positive"),
        (lambda x: fw.pointwise("add", [x]), "operands"),
        (lambda x: fw.LowerOptions(target="z80"), "unknown target"),
        (lambda x: fw.KernelExecutor()(), "call compile first"),
    ],
)
def test_a_wrong_value_is_named(misuse, message):
    with pytest.raises(fw.Error, match=message):
        misuse(fw.Fusion().define_input([2]))


def test_an_expression_cannot_be_nested_until_the_stack_overflows():
    expr = other = fw.Expr.symbol("n")
    with pytest.raises(fw.Error, match="deeply nested"):
        for _ in range(1_000_000):
            expr = fw.min_of(expr + 1, other * 2) // other
    assert repr(expr).count("min") > 100
    with fw.Fusion() as fusion:
        x = fusion.define_input([other])
        fusion.add_input(x)
        fusion.add_output(x + expr)
    assert fw.FusionExecutorCache(fusion).plan(torch.ones(3)).kernels


@pytest.mark.filterwarnings("ignore")
def test_tensors_without_plain_memory_are_refused(define):
    cache = fw.FusionExecutorCache(define(fw.neg, torch.ones(4)))
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    for tensor, cause in [
        (freed, "has no memory of its own"),
        (torch.ones(4, device="meta"), "is a meta tensor"),
        (FakeTensorMode().from_tensor(torch.ones(4)), "has no memory of its own"),
        (torch.ones(4).to_sparse(), "is of layout torch.sparse_coo"),
        (torch.ones(4, dtype=torch.complex64), "is of type torch.complex64"),
        (torch.ones(4).to(torch.float8_e4m3fnuz), "is of type torch.float8_e4m3fnuz"),
        (torch.empty(4, dtype=torch.bits8), "is of type torch.bits8"),
        (torch._efficientzerotensor(4), "has no memory of its own"),
    ]:
        with pytest.raises(fw.Error, match=f"argument 0 {cause}"):
            cache(tensor)
    with pytest.raises(TypeError, match="argument 0 must be a torch.Tensor"):
        cache([1.0])


def test_a_size_that_is_divided_by_zero_is_refused():
    with fw.Fusion() as fusion:
        x, parts = fw.make_contig_tensor(1), fw.make_contig_tensor(1)
        fusion.add_input(x)
        fusion.add_input(parts)
        fusion.add_output(fw.ones([x.sizes[0] // parts.sizes[0]]))
    cache = fw.FusionExecutorCache(fusion)
    assert cache(torch.ones(6), torch.ones(2))[0].shape == (3,)
    with pytest.raises(fw.Error, match="divides 6 by zero"):
        cache(torch.ones(6), torch.ones(0))
    with pytest.raises(fw.Error, match="a divisor must be positive, but is 0"):
        x.sizes[0] // 0


def callables_of(owner):
    """Properties are not read, since a size that has overflowed raises an error."""
    names = [x for x in dir(owner) if not isinstance(getattr(type(owner), x, None), property)]
    members = (getattr(owner, name) for name in names if not name.startswith("_"))
    return [each for each in members if callable(each) and not inspect.isclass(each)]


@pytest.mark.parametrize("seed", range(4))
def test_random_calls_succeed_or_raise_a_users_error(seed):
    choose = random.Random(seed).choice
    functions = [each for each in callables_of(fw) if each is not fw.synchronize]
    accepted = 0
    for _ in range(25):
        with fw.Fusion() as fusion:
            tensors = [fusion.define_input([-1, 4]), fusion.define_input([4], torch.int64)]
            for tensor in tensors:
                fusion.add_input(tensor)
            foreign = fw.Fusion().define_input([4])
            others = [None, 0, 1, -1, 2, 1 << 62, 0.5, True, "", torch.int8, fusion, foreign]
            others += [[], [0], [1, 0], [-1, 2], [1 << 62] * 2, [foreign], [None], {0: 1}]
            others += [tensors[0].size(0), tensors, *fw.MemoryType]
            for _ in range(1000):
                function = choose(choose([functions, callables_of(choose([fusion, *tensors]))]))
                arguments = [
                    choose(choose([tensors, others])) for _ in range(choose([0, 1, 2, 2, 3]))
                ]
                try:
                    result = function(*arguments)
                except (TypeError, fw.Error):
                    continue
                accepted += 1
                if isinstance(result, fw.TensorView) and result.fusion is fusion:
                    tensors.append(result)
    assert accepted > 1000
