"""nvFuser's front end gives eager's values, and the newer schedule calls reach Python."""

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from fusewright.nvfuser import DataType, FusionDefinition, MemoryType, ParallelType

X = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))


def layer_norm(fd, x):
    variance, mean = fd.ops.var_mean(x, dims=[1], correction=0, keepdim=False)
    shape = fd.define_vector([fd.ops.size(x, dim=0), fd.define_scalar(6, dtype=DataType.Int)])
    centred = fd.ops.sub(x, fd.ops.broadcast_in_dim(mean, shape=shape, broadcast_dims=[0]))
    scale = fd.ops.rsqrt(fd.ops.add(variance, fd.define_scalar(1e-5, dtype=DataType.Double)))
    return fd.ops.mul(centred, fd.ops.broadcast(scale, [False, True]))


def rotate(fd, x):
    left = fd.ops.slice(x, start_indices=[0, 0], end_indices=[4, 3], strides=[1, 1])
    return fd.ops.cat([fd.ops.neg(fd.ops.slice(x, [0, 3], [4, 2**63 - 1])), left], dim=-1)


def halve_rows(fd, x):
    return fd.ops.reshape(x, new_shape=[fd.ops.mul(x.size(0), 2), fd.ops.div(x.size(1), 2)])


CASES = {
    "layer norm": (layer_norm, lambda x: F.layer_norm(x, [6])),
    "slices": (rotate, lambda x: torch.cat([-x[:, 3:], x[:, :3]], 1)),
    "sizes": (halve_rows, lambda x: x.reshape(8, 3)),
    "older reshape": (lambda fd, x: fd.ops.reshape(x, [4, 6], [3, 8]), lambda x: x.reshape(3, 8)),
    "scalars": (lambda fd, x: fd.ops.mul(x, fd.ops.reciprocal(4.0)), lambda x: x / 4),
    "a size as a real": (
        lambda fd, x: fd.ops.mul(x, fd.ops.reciprocal(x.size(1))),
        lambda x: x / 6,
    ),
    "sum": (
        lambda fd, x: fd.ops.sum(x, axes=[0], keepdim=True, dtype=DataType.Double),
        lambda x: x.sum(0, keepdim=True, dtype=torch.double),
    ),
    "max of all": (lambda fd, x: fd.ops.max(x, dtype=DataType.Null), torch.max),
    "pad": (lambda fd, x: fd.ops.pad(x, [1, 2], 3.0), lambda x: F.pad(x, [1, 2], value=3)),
    "integer division": (
        lambda fd, x: fd.ops.div(fd.ops.cast(fd.ops.mul(x, 9), dtype=DataType.Int), 2),
        lambda x: torch.div((x * 9).long(), 2, rounding_mode="trunc"),
    ),
    "take along": (
        lambda fd, x: fd.ops.take_along_axis(
            x, fd.ops.reshape(fd.ops.iota(3, 1, 2), new_shape=[1, 3]), dim=1
        ),
        lambda x: x[:, 1::2],
    ),
    "squeeze": (lambda fd, x: fd.ops.squeeze(fd.ops.sum(x, [1], True), [1]), lambda x: x.sum(1)),
}


@pytest.mark.parametrize("name", CASES)
def test_operations_match_eager(name):
    define, eager = CASES[name]
    with FusionDefinition() as fd:
        x = fd.define_tensor(shape=[-1, -1], contiguity=[True, True], stride_order=[1, 0])
        fd.add_output(define(fd, x))
    torch.testing.assert_close(fd.execute([X]), [eager(X)])


def test_scalar_and_vector_inputs_follow_each_call():
    with FusionDefinition() as fd:
        x = fd.from_pytorch(X)
        scale = fd.define_scalar(None, dtype=DataType.Double)
        fd.add_output(fd.ops.reshape(fd.ops.mul(x, scale), fd.define_vector(2)))
    for factor, shape in (2.0, [2, 12]), (-0.5, [8, 3]):
        torch.testing.assert_close(fd.execute([X, factor, shape]), [(X * factor).reshape(shape)])


def test_an_aliased_output_overwrites_its_input_and_is_not_returned():
    with FusionDefinition() as fd:
        x = fd.from_pytorch(X, static_sizes=True)
        fd.add_output(fd.ops.relu(x), x)
        fd.add_output(fd.ops.neg(x), stride_order=[0, 1])
    updated = X.clone()
    (negated,) = fd.execute([updated])
    torch.testing.assert_close([updated, negated], [X.relu(), -X])
    assert negated.stride() == (1, 4)


def test_draws_follow_pytorchs_seed():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.uniform(2.0, 3.0, shape=[500]))
        fd.add_output(fd.ops.uniform(2.0, 3.0, shape=[500]))
    torch.manual_seed(1)
    first, second = fd.execute([], device="cpu")
    assert 2 <= first.min() < 2.1 and 2.9 < first.max() <= 3
    assert not first.equal(second) and not first.equal(fd.execute([], device="cpu")[0])
    torch.manual_seed(1)
    assert first.equal(fd.execute([], device="cpu")[0])


def test_a_subclass_is_scheduled_by_hand():
    class RowSums(FusionDefinition):
        def definition(self):
            self.x = self.from_pytorch(X)
            self.y = self.ops.sum(self.ops.exp(self.x), dims=[-1])
            self.add_output(self.y)

        def schedule(self):
            self.sched.set_memory_type(self.sched.cache_after(self.x), MemoryType.shared)
            self.sched.split(self.y, dim=1, factor=64)
            partial = self.sched.rfactor(self.y, dims=[1])
            self.sched.transform_like(partial)
            self.sched.parallelize(partial, 0, ParallelType.grid_x)
            self.sched.parallelize(partial, -1, ParallelType.block_x)
            self.sched.parallelize_like(partial)
            self.sched.inline_most()

    fd = RowSums()
    for x in X, torch.randn(3, 200):
        torch.testing.assert_close(fd.execute([x]), [x.exp().sum(1)])
    assert "BIDx" in fd.sched.user_schedule_ir() and fd.executor.kernel.block == (64, 1, 1)


def test_mistakes_name_their_cause():
    with FusionDefinition() as fd:
        x = fd.from_pytorch(X)
        with pytest.raises(AttributeError, match="no fd.ops.sdpfa_fwd"):
            fd.ops.sdpfa_fwd(x, x, x)
        with pytest.raises(fw.Error, match="broadcast_dims must ascend"):
            fd.ops.broadcast_in_dim(x, [6, 4], [1, 0])
        with pytest.raises(fw.Error, match="got no axes"):
            fd.ops.sum(x, [])
    with pytest.raises(fw.Error, match="nothing is defined"):
        fd.execute([X])


def test_compute_at_modes_and_launch_extents():
    with fw.Fusion() as fusion:
        x = fw.make_contig_tensor(1)
        fusion.add_input(x)
        common = -x
        left = fw.exp(common)
        y = left + fw.sin(common)
        fusion.add_output(y)
    left.split(0, fw.parallel_dim(fw.ParallelType.TIDx))
    common.compute_at(left, -1, fw.ComputeAtMode.Standard)
    y.axis(1).parallelize(fw.ParallelType.TIDx)
    fusion.set_launch_params({fw.ParallelType.TIDx: 96})
    fw.test_validate(fusion, torch.randn(200))
    assert fw.lower(fusion, torch.randn(200)).block == (96, 1, 1)


def test_a_plans_advice_can_be_applied():
    with fw.Fusion() as fusion:
        x = fw.make_contig_concrete_tensor([32, 32])
        fusion.add_input(x)
        tile = fw.set(x).set_memory_type(fw.MemoryType.Shared).set_label("tile")
        held = fw.set(fw.transpose(tile).fold()).set_label("held")
        fusion.add_output(-held)
    for tensor in tile, held, fusion.outputs[0]:
        tensor.axis(1).parallelize(fw.ParallelType.TIDx)
    before = fw.lower(fusion).memory_plan
    assert before.peak == [tile.name] and "in shared and in local" in before.why_not("tile", "held")
    (change,) = before.changes_for_conflicts()
    change.apply_to(fusion)
    assert "32-way none" in " ".join(before.side_by_side(fw.lower(fusion).memory_plan).split())
