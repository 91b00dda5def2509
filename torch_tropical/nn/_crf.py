"""A linear-chain conditional random field."""

from collections.abc import Callable
from typing import Literal, overload

import torch
from torch import Tensor, nn

from torch_tropical._arguments import as_count, check_choice, check_dense, check_flag
from torch_tropical._chain.sequences import checked_batch
from torch_tropical._chain.sums import marginals
from torch_tropical._chain.totals import totals_of
from torch_tropical._chain.viterbi import checked_paths, viterbi
from torch_tropical._torch.modes import uncompiled

Reduction = Literal["none", "sum", "mean", "token_mean"]
_CONSTRAINTS = "allowed", "allowed_start", "allowed_end"


def _beside(scores: Tensor, constraint: Tensor) -> Tensor:
    """On the device of the scores, unless that is the meta device, which would lose its entries."""
    if scores.is_meta:
        return constraint
    if constraint.is_meta:
        raise RuntimeError("a constraint was made on the meta device: give it device='cpu'")
    return constraint.to(scores.device)


class CRF(nn.Module):
    """Scores, decodes and explains sequences of tags, given a score for each tag at each step.

    Its arguments, ``forward``, ``decode`` and state dict are those of ``torchcrf.CRF``. A mask may
    also have holes, whose steps are skipped as if they were cut out.

    Args:
        num_tags: The number of tags.
        batch_first: Whether tensors are ``(batch, time, ...)``, and not ``(time, batch, ...)``.
        allowed: A bool matrix. ``allowed[i, j]`` permits the step from tag i to tag j.
        allowed_start: A bool vector of the tags that may come first.
        allowed_end: Likewise last. These three are not in the state dict.

    Example:
        >>> crf = tt.nn.CRF(2, batch_first=True, allowed=torch.tensor([[1, 1], [0, 1]]).bool())
        >>> crf.decode(torch.tensor([[[0.0, 5], [3, 0], [0, 5]]]))
        [[1, 1, 1]]
    """

    allowed: Tensor | None
    allowed_start: Tensor | None
    allowed_end: Tensor | None

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        allowed: Tensor | None = None,
        allowed_start: Tensor | None = None,
        allowed_end: Tensor | None = None,
    ) -> None:
        super().__init__()
        check_flag("batch_first", batch_first)
        self.num_tags, self.batch_first = as_count("num_tags", num_tags, 1), batch_first
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        self._keep_constraint("allowed", allowed, self.transitions)
        self._keep_constraint("allowed_start", allowed_start, self.start_transitions)
        self._keep_constraint("allowed_end", allowed_end, self.end_transitions)
        self.reset_parameters()

    def _keep_constraint(self, name: str, given: Tensor | None, scores: Tensor) -> None:
        if given is not None:
            device = given.device if isinstance(given, Tensor) else "cpu"
            given = _beside(scores, torch.as_tensor(given, device=device)).clone()
            if given.dtype != torch.bool or given.shape != scores.shape:
                raise ValueError(
                    f"{name} is {given.dtype} of shape {list(given.shape)}, but must be torch.bool "
                    f"of shape {list(scores.shape)}"
                )
        self.register_buffer(name, given, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "CRF":
        """Keeps the constraints through to_empty, after which no state dict would restore them."""
        constraints = {name: getattr(self, name) for name in _CONSTRAINTS}
        super()._apply(fn, recurse)
        for name, given in constraints.items():
            setattr(self, name, None if given is None else _beside(self.transitions, given))
        return self

    def reset_parameters(self) -> None:
        """Draws each score uniformly from -0.1 to 0.1."""
        for scores in self.start_transitions, self.end_transitions, self.transitions:
            nn.init.uniform_(scores, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}, batch_first={self.batch_first}"

    def forward(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: Reduction = "sum",
    ) -> Tensor:
        """The log likelihood of the tags, whose negative is the loss.

        Forbidden tags get -inf, and zero gradient.

        Args:
            emissions: The score of each tag at each step, with the tags last.
            tags: The true tags. Masked steps may hold anything.
            mask: Nonzero at the steps that count.
            reduction: ``"none"`` gives one value for each sequence. The others give the sum of
                those, their mean, or their sum over the number of steps that count.
        """
        check_choice("reduction", reduction, ("none", "sum", "mean", "token_mean"))
        scores, transitions, initial, final, kept = self._arguments(emissions, mask)
        batch = checked_batch(scores, transitions, initial, final, None, kept)
        paths = checked_paths("tags", self._by_batch("tags", tags, emissions), batch)
        likelihoods = totals_of(batch.sequences, paths)
        if reduction == "token_mean":
            likelihoods = likelihoods.sum() / (tags.numel() if kept is None else kept.sum())
        elif reduction != "none":
            likelihoods = likelihoods.sum() if reduction == "sum" else likelihoods.mean()
        return likelihoods.to(batch.sequences.emissions.dtype)

    @overload
    def decode(
        self, emissions: Tensor, mask: Tensor | None = None, k: None = None
    ) -> list[list[int]]: ...

    @overload
    def decode(
        self, emissions: Tensor, mask: Tensor | None = None, *, k: int
    ) -> list[list[list[int]]]: ...

    @uncompiled
    @torch.no_grad()
    def decode(
        self, emissions: Tensor, mask: Tensor | None = None, k: int | None = None
    ) -> list[list[int]] | list[list[list[int]]]:
        """The best tags of each sequence's unmasked steps, or an empty list if none are possible.

        With k, each sequence gets a list of its k best, or of all if there are fewer.
        """
        scores, transitions, initial, final, kept = self._arguments(emissions, mask)
        found = viterbi(
            scores, transitions, initial=initial, final=final, mask=kept, k=1 if k is None else k
        )
        best = [
            [[tag for tag in path if tag >= 0] for path in paths] for paths in found.paths.tolist()
        ]
        if k is None:
            return [paths[0] for paths in best]
        return [[path for path in paths if path] for paths in best]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The probability of each tag at each step, shaped like the emissions, or 0 if masked."""
        scores, transitions, initial, final, kept = self._arguments(emissions, mask)
        result = marginals(scores, transitions, initial=initial, final=final, mask=kept)
        return result if self.batch_first else result.transpose(0, 1)

    def _by_batch(self, name: str, x: Tensor, emissions: Tensor) -> Tensor:
        check_dense(name, x)
        if x.shape != emissions.shape[:2]:
            raise ValueError(
                f"{name} has shape {list(x.shape)}, but must have the first two sizes of "
                f"emissions, {list(emissions.shape[:2])}"
            )
        return x if self.batch_first else x.T

    def _arguments(
        self, emissions: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        """The emissions, transitions, initial and final scores and mask of tt.viterbi."""
        check_dense("emissions", emissions)
        if emissions.dim() != 3 or emissions.shape[2] != self.num_tags:
            raise ValueError(
                f"emissions has shape {list(emissions.shape)}, but must have three dimensions, "
                f"of which the last has the {self.num_tags} tags"
            )
        dtype = torch.promote_types(emissions.dtype, self.transitions.dtype)

        def constrained(scores: Tensor, allowed: Tensor | None) -> Tensor:
            scores = scores.to(dtype)
            if allowed is None:
                return scores
            return torch.where(allowed.to(scores.device), scores, -torch.inf)

        return (
            (emissions if self.batch_first else emissions.transpose(0, 1)).to(dtype),
            constrained(self.transitions, self.allowed),
            constrained(self.start_transitions, self.allowed_start),
            constrained(self.end_transitions, self.allowed_end),
            None if mask is None else self._by_batch("mask", mask, emissions).bool(),
        )
