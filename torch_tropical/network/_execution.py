"""Runs a contraction slice by slice, and keeps the best of the slices' results."""

from collections.abc import Sequence

from torch import Tensor

from torch_tropical._path_semirings import PathSemiring
from torch_tropical.network import _ranks, _steps
from torch_tropical.network._budget import Budget, Pass
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._results import Results
from torch_tropical.network._slices import Options, Slices


def execute(
    contraction: Contraction,
    operands: Sequence[Tensor],
    budget: Budget,
    semiring: PathSemiring,
    options: Options,
) -> Results:
    like, network = operands[0], contraction.network

    def run(part: Pass, starts: dict[int, int], results: Results) -> None:
        inputs = part.network, slices.path, slices.moved(operands, starts), semiring.name
        slices.follow(_steps.run(*inputs, part.measured, slices.arena, *results))

    def improve(own: Sequence[Tensor], later: Sequence[Tensor]) -> None:
        Results(*own).improve(Results(*later), semiring)

    with Slices(contraction, budget, like, options) as slices:
        best = Results.allocate(network, like, options.keeps_states)
        if budget.dtypes.adds_slices and slices.splits_sums:
            best = Results(best.value.double())
        if slices.first.held:
            part = Results.allocate(slices.first.network, like, options.keeps_states)
            best.value.fill_(semiring.worst(best.value.dtype))
            for starts, block in slices:
                run(slices.first, starts, part)
                if part.states is not None:
                    slices.move_states(part.states, starts)
                best.at(*block).improve(part, semiring)
            if slices.is_shared:
                _ranks.merge(best.flattened(), part.flattened(), improve, options.group)
        else:
            run(slices.first, {}, best)
        for rest in slices.later:
            assert best.states is not None
            states, rows = best.states.flatten().tolist(), network.summed
            run(rest, {x: states[rows[x]] for x in rest.held if x in rows}, best)
    return best
