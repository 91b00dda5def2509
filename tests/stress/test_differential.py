"""Random calls against the definition. check_seeds([seed], device) repeats one of them."""

import contextlib

import pytest
import torch

import torch_tropical as tt
from tests.stress.random_calls import random_call
from tests.support.code_paths import OPS, forcing
from tests.support.definition import gradients, product
from tests.support.eager import WAYS_IN
from tests.support.log_reference import assert_within_tolerance, values_and_gradients
from tests.support.reference import assert_identical

FULL_CALLS = {"cpu": 100_000, "cuda": 20_000}
QUICK_CALLS = 1_500
BLOCKS = 100
CALLS_PER_WAIT = 50  # Waiting for a GPU that processes share is slow.


def moved(x, device):
    """With its strides and the memory around it, and without waiting."""
    if x is None or device == "cpu":
        return x
    memory = x.new_empty(0).set_(x.untyped_storage()).pin_memory().to(device, non_blocking=True)
    return memory.as_strided(x.shape, x.stride(), x.storage_offset())


@contextlib.contextmanager
def settings_of(call, device):
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(call.threads if device == "cpu" else threads)
        torch.use_deterministic_algorithms(call.deterministic)
        with forcing(device, call.path):
            yield
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_num_threads(threads)


def expected_results(call):
    """The values, and then the indices or the gradients, if the call has any."""
    if call.semiring == "log":
        values, *grads = values_and_gradients(call.a, call.b, call.c, call.grad)
    else:
        values, indices = product(call.a, call.b, call.semiring, call.c)
        if call.index_dtype:
            return values, indices.to(call.index_dtype)
        grads = call.differentiated and gradients(call.a, call.b, call.semiring, call.grad, call.c)
    return values, *(grads[position] for position in call.differentiated)


def actual_results(call, device):
    a, b, *addend = inputs = [moved(x, device).detach() for x in call.inputs]
    leaves = [inputs[position].requires_grad_() for position in call.differentiated]
    way, arguments = WAYS_IN[call.way], (*addend, a, b, call.semiring)
    if call.index_dtype:
        with_indices = OPS._addmm_with_indices if addend else way.matmul_with_indices
        return with_indices(*arguments, index_dtype=call.index_dtype)
    if call.out is not None:
        out = addend[0] if call.out is call.c else moved(call.out, device)
        assert (tt.addmm if addend else tt.matmul)(*arguments, out=out) is out
        return (out,)
    values = (way.addmm if addend else way.matmul)(*arguments)
    if not leaves:
        return (values,)
    grad = moved(call.grad, device).detach().requires_grad_(call.create_graph)
    return values, *torch.autograd.grad(values, leaves, grad, create_graph=call.create_graph)


@contextlib.contextmanager
def naming(call, device):
    try:
        yield
    except Exception as error:
        raise AssertionError(f"check_seeds([{call.seed}], {device!r}): {call}\n{error}") from error


def check_seeds(seeds, device):
    pending = []
    for seed in seeds:
        call = random_call(seed, device)
        with naming(call, device):
            expected = expected_results(call)  # First, because out may be c.
            with settings_of(call, device):
                results = actual_results(call, device)
            assert all(x.device.type == device for x in results)
            copies = [x.detach().to("cpu", non_blocking=True) for x in results]
        pending.append((call, copies, expected))
    if device == "cuda":
        torch.cuda.synchronize()
    for call, results, expected in pending:
        compare = assert_within_tolerance if call.semiring == "log" else assert_identical
        with naming(call, device):
            assert results[0].dtype == call.a.dtype
            for place, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
                compare(actual, wanted, f"Result {place}")


@pytest.mark.parametrize("block", range(BLOCKS))
def test_random_calls_equal_the_definition(device, full, block, set_threads, monkeypatch):
    set_threads(1)  # More would only spin between the reference's small operations.
    # Seeding the other devices too takes longer than most calls do.
    monkeypatch.setattr(torch, "manual_seed", torch.default_generator.manual_seed)
    seeds = range(block, FULL_CALLS[device] if full else QUICK_CALLS, BLOCKS)
    for first in range(0, len(seeds), CALLS_PER_WAIT):
        check_seeds(seeds[first : first + CALLS_PER_WAIT], device)
