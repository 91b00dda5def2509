"""A dimod sampler. It is imported on first use, since dimod is optional."""

from dataclasses import fields
from typing import Any

import dimod

from torch_tropical._arguments import as_count
from torch_tropical.problems._builders import ising, qubo
from torch_tropical.problems._settings import Settings


class DimodSampler(dimod.Sampler):  # type: ignore[misc, name-defined]
    """Finds the lowest states of a binary quadratic model exactly."""

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in ("num_reads", *(x.name for x in fields(Settings)))}

    @property
    def properties(self) -> dict[str, Any]:
        return {}

    def sample(self, bqm: Any, num_reads: int = 1, **settings: Any) -> Any:
        """A ``dimod.SampleSet`` of the ``num_reads`` lowest states, or of all if there are fewer.

        The other keywords are those of :meth:`Problem.solve`.
        """
        settings, variables = self.remove_unknown_kwargs(**settings), list(bqm.variables)
        k = min(as_count("num_reads", num_reads, least=1), 2 ** len(variables))
        if not variables:
            return dimod.SampleSet.from_samples_bqm([], bqm)
        linear, (rows, columns, quadratic), _ = bqm.to_numpy_vectors(variables)
        build = ising if bqm.vartype is dimod.SPIN else qubo
        problem = build(list(zip(rows.tolist(), columns.tolist(), strict=True)), quadratic, linear)
        _, states = problem.solve(k=k if k > 1 else None, **settings)
        samples = states.view(k, len(variables)).cpu().numpy().astype("int8")
        return dimod.SampleSet.from_samples_bqm((samples, variables), bqm)
