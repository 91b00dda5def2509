"""Networks in which one large tensor takes in small ones, as fused steps want them."""

import math
import random
from dataclasses import dataclass

import torch

from tests.support.networks import Net
from torch_tropical.network import _executor


@dataclass
class Stem(Net):
    def plan(self, operands=None, **options):
        """The result of each step goes to the end of the list."""
        count = len(self.inputs)
        path = [(0, 1), *((0, last) for last in range(count - 2, 0, -1))]
        return super().plan(operands, optimize=path, **options)

    def step_by_step(self, operands, multiply, add):
        """By broadcasting, with a dimension for each label that is alive."""

        def aligned(x, labels, order):
            x = x.permute([labels.index(label) for label in order if label in labels])
            return x.reshape([self.sizes[label] if label in labels else 1 for label in order])

        table, alive = operands[0], self.inputs[0]
        for position in range(1, len(operands)):
            own = self.inputs[position]
            order = list(dict.fromkeys(alive + own))
            table = multiply(aligned(table, alive, order), aligned(operands[position], own, order))
            later = set(self.output).union(*self.inputs[position + 1 :])
            if summed := [dim for dim, label in enumerate(order) if label not in later]:
                table = add(table, summed)
            alive = [label for label in order if label in later]
        return aligned(table, alive, self.output)


def random_stem(seed, entries, steps=6, sizes=(2, 2, 2, 3, 4, 5), outputs=2):
    """The large tensor starts with about that many entries, as the product of two operands."""
    rng, all_sizes = random.Random(seed), {}

    def new_label():
        all_sizes[len(all_sizes)] = rng.choice(sizes)
        return len(all_sizes) - 1

    def entries_of(labels):
        return math.prod(all_sizes[label] for label in labels)

    def shuffled(labels):
        return rng.sample(labels, len(labels))

    alive = []
    while entries_of(alive) < entries:
        alive.append(new_label())
    inputs = [alive[::2], alive[1::2]]
    for _ in range(steps):
        alive = shuffled(alive)
        summed = alive[: rng.randint(0, 4)]
        while entries_of(summed) > 16:
            summed.pop()
        alive = alive[len(summed) :]
        kept, added = alive[: rng.randint(0, 2)], []
        while entries_of(alive + added) < entries * rng.uniform(0.3, 1.2):
            added.append(new_label())
        inputs.append(shuffled(summed + kept + added))
        alive += added
    alive = shuffled(alive)
    output, rest = alive[:outputs], alive[outputs:]
    while rest:  # A few labels at a time, so that the large tensor shrinks.
        inputs.append(rest[:2])
        rest = rest[2:]
    return Stem(inputs, output, all_sizes)


def fuses(plan, entry_bytes=4, device="cpu"):
    whole = plan._contraction
    arguments = _executor.Reducer("max_plus"), entry_bytes, device, 0, False
    return _executor.schedule(whole.network, whole.encoded_path, *arguments).tile_bytes > 0


def in_log(stem, operands):
    return stem.step_by_step(operands, torch.add, torch.logsumexp)
