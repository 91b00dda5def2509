"""What the benchmarks of convolutions and of sparse products share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.memory import scratch_bytes
from benchmarks.timing import Call, median_milliseconds

ORDINARY = "ordinary product"  # By cuDNN, cuSPARSE or their counterparts on the CPU.
Product = Callable[[Tensor, Tensor], Tensor]


def replayed(call: Call) -> Call:
    """As a CUDA graph, so that only the card's time counts."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def timed(
    products: Mapping[str, Product],
    operands: Sequence[Tensor],
    without_gradient: Collection[str] = (),
    replays: bool = False,
) -> Record:
    """Times the values, and the values with both gradients, which `replays` captures for ours."""
    grad = torch.randn_like(products[OURS](*operands))

    def both(product: Product) -> object:
        leaves = [x.detach().requires_grad_() for x in operands]
        result = product(*leaves)
        return result, torch.autograd.grad(result, leaves, grad)

    modes: dict[str, dict[str, Call]] = {
        "values": {name: partial(product, *operands) for name, product in products.items()},
        "gradient": {
            name: partial(both, product)
            for name, product in products.items()
            if name not in without_gradient
        },
    }
    device, size = grad.device.type, grad.nbytes + sum(x.nbytes for x in operands)
    record: Record = {"milliseconds": {}, "bytes": {}}
    for mode, calls in modes.items():
        scratch = scratch_bytes(calls[OURS], device)
        record["bytes"][mode] = {"scratch": scratch, "operands and outputs": size}
        for call in calls.values():
            call()  # The first call may compile it, or search for an algorithm.
        if replays and mode == "gradient":
            calls[f"{OURS}, replayed"] = replayed(calls[OURS])
        record["milliseconds"][mode] = median_milliseconds(calls, device)
    return record
