"""Eight Python threads call the package at once, on CUDA each on its own stream."""

import contextlib
import random
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import AUTOMATIC, forcing
from tests.support.definition import gradients, product
from tests.support.graphs import by_definition, random_graph
from tests.support.log_reference import assert_within_tolerance, log_operands, values_and_gradients
from tests.support.networks import lattice
from tests.support.operands import make_operands
from tests.support.reference import assert_identical
from tests.support.sequences import make_sequences, textbook
from tests.support.user_semirings import CHEBYSHEV, INF, Written, whole_numbers
from torch_tropical._semiring.jit import cache

THREADS = 8
# At these each device prunes by itself.
PRUNED_SIDE = {"cpu": 700, "cuda": 1900}
# Between them they take each device's kernels, and split a long K.
PRODUCTS = [
    ((130, 70), (70, 131), "max_plus", torch.float32),
    ((65, 200), (200, 67), "max_min", torch.float16),
    ((2000, 3, 4), (2000, 4, 3), "min_plus", torch.int32),
    ((300, 500), (500,), "max_times", torch.float64),
    ((2, 50_000), (50_000, 3), "min_plus", torch.float32),
    ((70, 300), (300, 40), "or_and", torch.bool),
]


@dataclass
class Job:
    name: str
    function: Callable
    inputs: list
    expected: list
    compare: Callable = assert_identical


def product_job(a_shape, b_shape, semiring, dtype, seed):
    a, b = make_operands(a_shape, b_shape, "normal", semiring, dtype, "cpu", seed)
    expected = product(a, b, semiring)
    return Job(semiring, lambda a, b: tt.matmul_with_indices(a, b, semiring), [a, b], expected)


def pruned_job(side, seed):
    shape, rows = (side, side), slice(None, None, side - 1)
    a, b = make_operands(shape, shape, "normal", "max_plus", torch.float32, "cpu", seed)

    def outer_rows(a, b):
        return [x[rows].clone() for x in tt.matmul_with_indices(a, b)]

    return Job("pruned", outer_rows, [a, b], product(a[rows], b, "max_plus"))


def training(semiring):
    def step(a, b, grad):
        values = tt.matmul(a.requires_grad_(), b.requires_grad_(), semiring)
        return values.detach(), *torch.autograd.grad(values, (a, b), grad)

    return step


def backward_job(seed):
    a, b = make_operands((3, 70, 90), (90, 40), "ties", "max_times", torch.float32, "cpu", seed)
    grad = whole_numbers(3, 70, 40)
    expected = product(a, b, "max_times")[0], *gradients(a, b, "max_times", grad)
    return Job("backward", training("max_times"), [a, b, grad], expected)


def log_job(seed):
    a, b = log_operands((40, 33), (33, 37), "some_wide", torch.float32, "cpu", seed)
    grad = torch.rand(40, 37)
    expected = values_and_gradients(a, b, grad=grad)
    return Job("log", training("log"), [a, b, grad], expected, assert_within_tolerance)


def viterbi_job(seed):
    named = make_sequences((5, 12, 40 if seed % 2 else 9), kind="ties", seed=seed)

    def decode(*inputs):
        return tt.viterbi(**dict(zip(named, inputs, strict=True)))

    return Job("viterbi", decode, list(named.values()), textbook(**named))


def closure_job(seed):
    w = random_graph((70,), seed=seed)
    return Job("closure", lambda w: [tt.closure(w)], [w], [by_definition(w)])


def network_job(net, plan, seed):
    """The entries are so far apart that one assignment is best."""
    torch.manual_seed(seed)
    operands = net.operands(dtype=torch.float64, spread=2**40)
    value, best = net.terms(operands, "max_plus").max(-1)
    states = torch.stack(torch.unravel_index(best, net.shape(net.summed)))

    def solve(*operands):
        value, assignment = plan.solve(*operands)
        return tt.einsum(*net.arguments(operands)), value, torch.stack(list(assignment.values()))

    return Job("network", solve, operands, [value, value, states])


def users_job(written, find_semiring, seed):
    torch.manual_seed(seed)
    a, b = whole_numbers(40, 50), whole_numbers(50, 45)
    expected = [written.product(a, b)]
    return Job(written.name, lambda a, b: [tt.matmul(a, b, find_semiring())], [a, b], expected)


def work(jobs, rounds, device, seed, start):
    """Each job's results in each round."""
    dice, results = random.Random(seed), [[] for _ in jobs]
    on_cuda = device == "cuda"
    start.wait()
    with torch.cuda.stream(torch.cuda.Stream()) if on_cuda else contextlib.nullcontext():
        originals = [[x.to(device, non_blocking=True) for x in job.inputs] for job in jobs]
        for _ in range(rounds):
            for turn in dice.sample(range(len(jobs)), len(jobs)):
                if on_cuda:  # A kernel on any other stream would run before its inputs are there.
                    torch.cuda._sleep(200_000)
                results[turn].append(jobs[turn].function(*(x.clone() for x in originals[turn])))
        stacks = [[torch.stack(x) for x in zip(*rows, strict=True)] for rows in results]
        return [[x.cpu() for x in stack] for stack in stacks]


def assert_threads_are_right(jobs_of_threads, rounds, device):
    start = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        futures = [
            pool.submit(work, jobs, rounds, device, seed, start)
            for seed, jobs in enumerate(jobs_of_threads)
        ]
    for thread, (jobs, future) in enumerate(zip(jobs_of_threads, futures, strict=True)):
        for job, results in zip(jobs, future.result(), strict=True):
            for actual, wanted in zip(results, job.expected, strict=True):
                job.compare(actual, wanted.expand(rounds, *wanted.shape), f"{job.name}, {thread=}")


@pytest.mark.parametrize("path", [AUTOMATIC, {"pruning": "always"}], ids=["automatic", "pruned"])
def test_a_mix_of_calls_from_every_thread(device, full, path):
    net = lattice(3, 4)
    plan = net.plan(dtype=torch.float64, device=device)  # All threads share it.
    jobs_of_threads = [
        [
            *(product_job(*case, seed) for case in PRODUCTS),
            pruned_job(PRUNED_SIDE[device], seed),
            backward_job(seed),
            log_job(seed),
            viterbi_job(seed),
            closure_job(seed),
            network_job(net, plan, seed),
            users_job(CHEBYSHEV, lambda: CHEBYSHEV.semiring, seed),
        ]
        for seed in range(THREADS)
    ]
    rounds = {"cpu": 100, "cuda": 40}[device] if full else 2
    with forcing(device, path):
        assert_threads_are_right(jobs_of_threads, rounds, device)


def test_threads_share_the_first_use_of_a_semiring(device, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_TROPICAL_CACHE_DIR", str(tmp_path))
    compiled, save = [], cache._save
    monkeypatch.setattr(cache, "_save", lambda *entry: (compiled.append(entry[0]), save(*entry)))
    written = Written(f"first use in {tmp_path.name}", "max", lambda x, y: x - y * 5, -INF)

    def define():
        return tt.define_semiring(written.name, written.add, written.multiply, written.zero)

    jobs_of_threads = [[users_job(written, define, seed)] for seed in range(THREADS)]
    assert_threads_are_right(jobs_of_threads, 2, device)
    assert sorted(compiled) == sorted(tmp_path.iterdir()) != []
