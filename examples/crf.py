"""Trains a conditional random field with log_partition, and decodes it with viterbi.

Hidden states mostly stay, or move on to the next in a ring. Each emits a noisy point, from which
alone it is hard to tell.
"""

import argparse

import torch
from torch import Tensor

import torch_tropical as tt

STATES, LONGEST = 5, 40


def sequences(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The points, their states and each sequence's length."""
    moves = (torch.rand(count, LONGEST) < 0.15).cumsum(1)
    states = (torch.randint(STATES, (count, 1)) + moves) % STATES
    points = torch.eye(STATES)[states] + 0.7 * torch.randn(count, LONGEST, STATES)
    return points, states, torch.randint(LONGEST // 2, LONGEST + 1, (count,))


class RandomField(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.emit = torch.nn.Linear(STATES, STATES)
        self.transitions = torch.nn.Parameter(torch.zeros(STATES, STATES))

    def loss(self, points: Tensor, states: Tensor, lengths: Tensor) -> Tensor:
        """The negative logarithm of the probability of the true states, for each step."""
        emissions, is_real = self.emit(points), within(lengths)
        emitted = emissions.gather(2, states[..., None])[..., 0]
        moved = self.transitions[states[:, :-1], states[:, 1:]]
        true_score = (emitted * is_real).sum() + (moved * is_real[:, 1:]).sum()
        log_z = tt.log_partition(emissions, self.transitions, lengths=lengths)
        return (log_z.sum() - true_score) / lengths.sum()

    def decode(self, points: Tensor, lengths: Tensor) -> Tensor:
        return tt.viterbi(self.emit(points), self.transitions, lengths=lengths).paths


def within(lengths: Tensor) -> Tensor:
    return torch.arange(LONGEST, device=lengths.device) < lengths[:, None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    field = RandomField().to(options.device)
    optimizer = torch.optim.Adam(field.parameters(), lr=0.1)
    for _ in range(options.steps):
        optimizer.zero_grad()
        field.loss(*(x.to(options.device) for x in sequences(32))).backward()
        optimizer.step()

    points, states, lengths = (x.to(options.device) for x in sequences(500))
    with torch.inference_mode():
        guesses = {"each point alone": points.argmax(2), "the field": field.decode(points, lengths)}
    for name, guess in guesses.items():
        print(f"accuracy of {name}: {(guess == states)[within(lengths)].float().mean():.1%}")


if __name__ == "__main__":
    main()
