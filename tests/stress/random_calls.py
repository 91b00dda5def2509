"""A random call of the product for each seed, with its operands on the CPU."""

import math
import random
from dataclasses import dataclass

import numpy as np
import torch

from tests.support.code_paths import AUTOMATIC, PRUNED_PATHS, every_path, every_path_of_sums
from tests.support.data_kinds import INF, NAN, sprinkle
from tests.support.layouts import LAYOUTS, poison
from tests.support.log_reference import LOG_KINDS, log_operands
from tests.support.operands import (
    ALGEBRAS,
    FLOATS,
    INDEX_DTYPES,
    kinds_for,
    make_addend,
    make_operands,
)
from tests.support.pruning_kinds import PRUNING_KINDS, pruning_operands
from tests.support.reference import describe

# float32 has the most code paths.
ALGEBRA_WEIGHTS = {
    **{pair: 3 if pair[1] == torch.float32 else 1 for pair in ALGEBRAS},
    ("or_and", torch.bool): 3,
    **{("log", dtype): 2 for dtype in FLOATS},
}
# The reference takes nearly all the time, so few calls may have many terms.
TERM_BUDGET_WEIGHTS = {2**13: 300, 2**16: 400, 2**19: 270, 2**22: 28, 2**25: 2}
LOG_COST = 32  # Of a term of the reference, beside one in the other semirings.
SIDE_WEIGHTS = {
    range(1, 2): 1,
    range(2, 9): 2,
    range(9, 31): 2,
    range(31, 38): 3,
    range(63, 70): 3,
    range(127, 134): 3,
    range(255, 262): 3,
    range(38, 400): 2,
}
WRITABLE_LAYOUTS = [name for name in LAYOUTS if not name.startswith("expanded")]


@dataclass
class Call:
    seed: int
    semiring: str
    kind: str
    a: torch.Tensor
    b: torch.Tensor
    c: torch.Tensor | None = None
    # At most one of these three. out may be c.
    index_dtype: torch.dtype | None = None
    out: torch.Tensor | None = None
    grad: torch.Tensor | None = None
    differentiated: tuple[int, ...] = ()  # Positions in `inputs`.
    create_graph: bool = False
    deterministic: bool = False
    way: str = "tt"
    threads: int = 1
    path: dict | None = None

    @property
    def inputs(self):
        return [self.a, self.b] if self.c is None else [self.a, self.b, self.c]

    def __str__(self):
        options = {name: x for name, x in vars(self).items() if not torch.is_tensor(x) and x}
        if self.out is not None:
            options["out"] = "c" if self.out is self.c else (self.out.shape, self.out.stride())
        return f"{describe(self.semiring, self.a, self.b, self.c)}, {options}"


def weighted(dice, weights):
    return dice.choices(list(weights), list(weights.values()))[0]


def draw_side(dice, room):
    sides = weighted(dice, {x: weight for x, weight in SIDE_WEIGHTS.items() if x.start <= room})
    return dice.randrange(sides.start, min(sides.stop, room + 1))


def draw_sizes(dice, budget):
    """The number of matrices, M, N and K."""
    long = weighted(dice, {None: 14, "k": 2, "batch": 2, "m": 1, "n": 1})
    sizes = {}
    for name in dice.sample("mnk", 3):
        room = budget // math.prod(sizes.values())
        sizes[name] = dice.randint(1, 8) if long else draw_side(dice, room)
    sizes["batch"] = 1
    if long:
        sizes[long] = 1
        room = min(budget // math.prod(sizes.values()), 70_000)
        sizes[long] = dice.randint(room // 4, room)
    elif dice.random() < 0.7:
        sizes["batch"] = dice.randint(1, min(budget // math.prod(sizes.values()), 40))
    if dice.random() < 0.03:
        sizes[dice.choice(list(sizes))] = 0
    return sizes["batch"], sizes["m"], sizes["n"], sizes["k"]


def broadcasting_to(dice, shape):
    kept = shape[dice.choice([0, dice.randint(0, len(shape))]) :]
    return tuple(size if dice.random() < 0.75 else 1 for size in kept)


def draw_shapes(dice, budget):
    matrices, m, n, k = draw_sizes(dice, budget)
    batch = ()
    if matrices != 1 or dice.random() < 0.2:
        for _ in range(dice.choice([0, 0, 1, 2, 3])):
            batch += (dice.randint(1, min(max(matrices, 1), 4)),)
            matrices //= batch[-1]
        batch = tuple(dice.sample([*batch, matrices], len(batch) + 1))
    a_batch, b_batch = (
        batch if dice.random() < 0.5 else broadcasting_to(dice, batch) for _ in "ab"
    )
    return (
        (k,) if dice.random() < (0.4 if m == 1 else 0.02) else (*a_batch, m, k),
        (k,) if dice.random() < (0.4 if n == 1 else 0.02) else (*b_batch, k, n),
    )


def draw_operands(dice, shapes, semiring, dtype, seed):
    """Their kind, a and b."""
    if semiring == "log":
        kind = dice.choice(list(LOG_KINDS))
        return kind, *log_operands(*shapes, kind, dtype, "cpu", seed)
    are_matrices = all(len(shape) == 2 and 0 not in shape for shape in shapes)
    if are_matrices and dtype != torch.bool and dice.random() < 0.3:
        ((m, k), (_, n)), kind = shapes, dice.choice(list(PRUNING_KINDS))
        return f"pruning: {kind}", *pruning_operands(m, n, k, kind, semiring, dtype, "cpu", seed)
    kind = dice.choice(kinds_for(dtype))
    return kind, *make_operands(*shapes, kind, semiring, dtype, "cpu", seed)


def laid_out(dice, x, names=tuple(LAYOUTS)):
    return LAYOUTS[dice.choice(names)](x) if x.dim() > 0 and dice.random() < 0.7 else x


def draw_addend(call, shape):
    if call.semiring == "log":
        return LOG_KINDS[call.kind](torch.randn(shape).to(call.a.dtype))
    return make_addend(call.a, call.b, call.semiring, shape)


def draw_path(dice, call, device):
    if call.kind.startswith("pruning") and dice.random() < 0.7:
        return dice.choice(PRUNED_PATHS[device])
    if dice.random() < 0.3:
        return AUTOMATIC
    if call.semiring != "log":
        return dice.choice(every_path(device, call.a.dtype))
    return dice.choice(dice.choice([every_path_of_sums(device), every_path(device, call.a.dtype)]))


def add_out(dice, call, shape):
    room = laid_out(dice, poison(call.a, shape), WRITABLE_LAYOUTS)
    if call.c is not None and dice.random() < 0.5:
        call.out = call.c = room.copy_(call.c)
    else:
        call.out = room if dice.random() < 0.9 else call.a.new_empty(0)


def add_gradients(dice, call, shape):
    """Whole numbers add up exactly in any order. In log, positive ones never cancel."""
    grad = torch.rand(shape) if call.semiring == "log" else torch.randint(-4, 5, shape)
    call.grad = laid_out(dice, grad.to(call.a.dtype))
    positions = range(len(call.inputs))
    count = dice.choice([len(positions), dice.randint(1, len(positions))])
    call.differentiated = tuple(sorted(dice.sample(positions, count)))
    call.create_graph, call.deterministic = dice.random() < 0.15, dice.random() < 0.3


def random_call(seed, device):
    """Only the code path depends on the device."""
    dice = random.Random(seed)
    semiring, dtype = weighted(dice, ALGEBRA_WEIGHTS)
    is_log, budget = semiring == "log", weighted(dice, TERM_BUDGET_WEIGHTS)
    shapes = draw_shapes(dice, max(budget // LOG_COST, 2**12) if is_log else budget)
    kind, *operands = draw_operands(dice, shapes, semiring, dtype, seed)
    chances = {"values": 2, "out": 1, "indices": 4 * (not is_log)}
    task = weighted(dice, {**chances, "gradients": 3 * dtype.is_floating_point})
    if task == "gradients" and semiring == "max_times":  # The entries are factors of the sums.
        operands = [torch.where(x.isfinite(), x.round().clamp(-8, 8), x) for x in operands]
    if task != "gradients" and is_log and dice.random() < 0.2:
        operands = [sprinkle(x, 1 / (x.numel() + 3), INF, NAN) for x in operands]
    call = Call(seed, semiring, kind, *(laid_out(dice, x) for x in operands))

    a, b = shapes
    shape = *np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[-2:][1:]
    if dice.random() < 0.3:
        call.c = laid_out(dice, draw_addend(call, broadcasting_to(dice, shape)))
    if task == "indices":
        call.index_dtype = dice.choice(INDEX_DTYPES[a[-1] > 2**15 :])
    elif task == "gradients":
        add_gradients(dice, call, shape)
    if task == "out":
        add_out(dice, call, shape)
    else:
        call.way = weighted(dice, {"tt": 3, "torch.ops": 1})
    call.threads = weighted(dice, {1: 14, 2: 4, 3: 1, 7: 1})
    call.path = draw_path(dice, call, device)
    return call
