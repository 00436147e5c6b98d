import pytest

import fusewright as fw


@pytest.fixture
def define():
    """Makes a fusion from a function of tensors that are like `examples`, but of any size."""

    def fusion_of(function, *examples):
        with fw.Fusion() as fusion:
            inputs = [fw.make_symbolic_tensor(x.dim(), x.dtype) for x in examples]
            for tensor in inputs:
                fusion.add_input(tensor)
            results = function(*inputs)
            for result in results if isinstance(results, tuple | list) else [results]:
                fusion.add_output(result)
        return fusion

    return fusion_of


@pytest.fixture
def run(define):
    """Runs such a function, in the simulator if the tensors are on the CPU."""

    def results_of(function, *tensors, **options):
        cache = fw.FusionExecutorCache(define(function, *tensors))
        return cache(*tensors, simulate=tensors[0].is_cpu, **options)

    return results_of
