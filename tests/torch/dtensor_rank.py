"""One of the two processes of test_dtensor.py: python -m tests.torch.dtensor_rank RANK STORE."""

import itertools
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

import torch_tropical as tt
from tests.support.eager import WAYS_IN, Eager, every_product, random_inputs
from tests.support.operands import SEMIRINGS
from tests.support.sequences import assert_same
from tests.support.user_semirings import BENT, LOPSIDED, LOPSIDED_SUM

WHOLE = Replicate()
# For random_inputs: the placements of c, a and b, and of the product. Rows and columns are odd.
WITHOUT_COMMUNICATION = [
    ((WHOLE, WHOLE, WHOLE), WHOLE),
    ((WHOLE, Shard(0), WHOLE), Shard(0)),
    ((WHOLE, Shard(1), WHOLE), Shard(1)),
    ((Shard(0), WHOLE, Shard(1)), Shard(2)),
]
ALONG_K = WHOLE, Shard(2), Shard(0)


def spread(mesh, inputs, placements):
    return [distribute_tensor(x, mesh, [p]) for x, p in zip(inputs, placements, strict=True)]


def assert_gathers_to(sharded, expected):
    torch.testing.assert_close([x.full_tensor() for x in sharded], list(expected))


def with_gradients(way, semiring, inputs, wanted=(0, 1, 2)):
    inputs = [x.detach().requires_grad_(place in wanted) for place, x in enumerate(inputs)]
    results = every_product(way, semiring, *inputs)
    loss = sum(x.sin() for x in results[:3]).sum()
    return *results, *torch.autograd.grad(loss, [inputs[place] for place in wanted])


def batch_rows_and_columns(mesh):
    inputs = random_inputs("cpu")
    cases = itertools.product(WAYS_IN.values(), SEMIRINGS, WITHOUT_COMMUNICATION)
    for way, semiring, (placements, output) in cases:
        sharded = spread(mesh, inputs, placements)
        with CommDebugMode() as communication:
            results = every_product(way, semiring, *sharded)
        assert communication.get_total_counts() == 0
        assert all(x.placements == (output,) for x in results)
        assert_gathers_to(results, every_product(Eager, semiring, *inputs))
        expected = with_gradients(Eager, semiring, inputs)
        assert_gathers_to(with_gradients(way, semiring, sharded), expected)


def along_k(mesh):
    c, a, b = inputs = random_inputs("cpu")
    for way, semiring in itertools.product(WAYS_IN.values(), SEMIRINGS):
        sharded = spread(mesh, inputs, ALONG_K)
        results = every_product(way, semiring, *sharded)
        assert all(x.placements == (Partial(semiring[:3]),) for x in results[:2])
        assert_gathers_to(results, every_product(Eager, semiring, *inputs))
        assert_gathers_to([-results[0] + 1], [-Eager.matmul(a, b, semiring) + 1])
        expected = with_gradients(Eager, semiring, inputs)
        assert_gathers_to(with_gradients(way, semiring, sharded), expected)
    for semiring, dtype in [("or_and", torch.bool), ("min_plus", torch.int32)]:
        entries = [(x > 0.5).to(dtype) for x in (c, a, b)]
        values = tt.addmm(*spread(mesh, entries, ALONG_K), semiring)
        assert_gathers_to([values], [Eager.addmm(*entries, semiring)])
    # With K = 1 the second rank has no terms, and its zero must not win.
    entries = c, -a[..., :1].abs(), b[:1].abs()
    values = tt.matmul(*spread(mesh, entries, ALONG_K)[1:], "max_times")
    assert_gathers_to([values], [Eager.matmul(*entries[1:], "max_times")])


def nan_on_one_rank(mesh):
    cases = itertools.product(WAYS_IN.values(), SEMIRINGS, [torch.float32, torch.bfloat16], [0, -1])
    for way, semiring, dtype, k in cases:
        c, a, b = inputs = [x.to(dtype) for x in random_inputs("cpu")]
        a[0, 1, k] = b[k, 2] = torch.nan
        sharded = spread(mesh, inputs, ALONG_K)
        with torch.inference_mode(k == 0):
            results = way.matmul(*sharded[1:], semiring), way.addmm(*sharded, semiring)
        scattered = results[0].redistribute(placements=[Shard(0)])
        gathered = [x.full_tensor() for x in (*results, scattered, -(-results[0]).clone())]
        product = Eager.matmul(a, b, semiring)
        assert_same(gathered, [product, Eager.addmm(c, a, b, semiring), product, product])
    compiled = torch.compile(tt.matmul, fullgraph=True, backend="aot_eager")
    assert_same(compiled(*sharded[1:], semiring).full_tensor(), product)


def reductions(mesh):
    """The test gathers int16 as int32, since no backend sends it."""
    numbers = torch.randint(-99, 99, (3, 4, 5), generator=torch.Generator().manual_seed(0))
    with_nan, with_ties = numbers.float(), (numbers // 50).float()
    with_ties[0, :, 1], with_ties[1, :, 2] = torch.inf, -torch.inf
    with_nan[0, 3, 4] = with_nan[2, 0, 0] = torch.nan
    cases = itertools.product(
        ["max_plus", "min_plus"], [1, (1, 2), None], [WHOLE, *map(Shard, range(3))]
    )
    for semiring, dim, placement in cases:
        floats, integers = spread(mesh, [with_nan, numbers.int()], [placement] * 2)
        for x in floats, floats.detach().requires_grad_():
            assert_same(
                tt.reduce(x, dim, semiring).full_tensor().detach(),
                tt.reduce(with_nan, dim, semiring),
            )
        (tied,) = spread(mesh, [with_ties], [placement])
        gradients = [
            torch.autograd.grad(tt.reduce(x.requires_grad_(), dim, semiring).sum(), x)
            for x in (tied.detach(), with_ties.clone())
        ]
        assert_gathers_to(*gradients)
        best = tt.reduce(integers.short(), dim, semiring)
        assert_gathers_to([best.int()], [tt.reduce(numbers.int(), dim, semiring)])
    compiled = torch.compile(tt.reduce, fullgraph=True, backend="aot_eager")
    assert_same(compiled(floats, 2).full_tensor(), with_nan.amax(2))


def int16(mesh):
    """No backend sends it, so the test gathers it as int32."""
    inputs = [(x * 15_000).clamp(-32768, 32767).int() for x in random_inputs("cpu")]
    choices = ([WHOLE, *map(Shard, range(x.dim()))] for x in inputs)
    for placements in itertools.product(*choices):
        sharded = [x.short() for x in spread(mesh, inputs, placements)]
        results = every_product(tt, "min_plus", *sharded)
        assert results[0].dtype == torch.int16
        expected = every_product(tt, "min_plus", *(x.short() for x in inputs))
        assert_gathers_to([x.int() for x in results], [x.int() for x in expected])


def users_semirings(mesh):
    inputs = [x.round() for x in random_inputs("cpu")]
    for written, placements in itertools.product(
        (LOPSIDED, LOPSIDED_SUM), (ALONG_K, WITHOUT_COMMUNICATION[2][0])
    ):
        c, a, b = inputs
        values = tt.addmm(*spread(mesh, inputs, placements), written.semiring)
        assert_gathers_to([values], [written.product(a, b, c)])


def any_placements(mesh):
    torch.manual_seed(0)
    shapes = [
        ((), (4,), (4,)),
        ((2, 1), (2, 3, 4), (4,)),
        ((3,), (4,), (2, 4, 3)),
        ((2, 1, 1, 3), (2, 1, 2, 4), (2, 4, 3)),
    ]
    sides = itertools.cycle([(0, 1, 2), (1,), (2,)])
    for c, a, b in ([torch.randn(shape).double() for shape in three] for three in shapes):
        choices = ([WHOLE, *map(Shard, range(x.dim()))] for x in (a, b))
        for placements, wanted in zip(itertools.product(*choices), sides, strict=False):
            sharded = spread(mesh, (c, a, b), (WHOLE, *placements))
            expected = with_gradients(Eager, "max_times", (c, a, b), wanted)
            assert_gathers_to(with_gradients(tt, "max_times", sharded, wanted), expected)


def log_semiring(mesh):
    def derivatives(way, inputs):
        c, a, b = leaves = [x.detach().requires_grad_() for x in inputs]
        results = way.matmul(a, b, "log"), way.addmm(c, a, b, "log")
        return *results, *torch.autograd.grad(sum(x.sin() for x in results).sum(), leaves)

    inputs = random_inputs("cpu")
    for way, (placements, output) in itertools.product(WAYS_IN.values(), WITHOUT_COMMUNICATION):
        sharded = spread(mesh, inputs, placements)
        with CommDebugMode() as communication:
            assert way.addmm(*sharded, "log").placements == (output,)
        assert communication.get_total_counts() == 0
        assert_gathers_to(derivatives(way, sharded), derivatives(Eager, inputs))
    sharded = spread(mesh, inputs, ALONG_K)
    assert_gathers_to([tt.matmul(*sharded[1:], "log")], [Eager.matmul(*inputs[1:], "log")])
    assert_gathers_to(derivatives(tt, sharded), derivatives(Eager, inputs))
    tempered = tt.addmm(*sharded, "log", temperature=0.5)
    assert_gathers_to([tempered], [Eager.addmm(*(2 * x for x in inputs), "log") / 2])


def a_users_sum(mesh):
    def derivatives(product, inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        values = product(*leaves)
        return values, *torch.autograd.grad(values.sin().sum(), leaves)

    inputs = random_inputs("cpu")
    expected = derivatives(lambda c, a, b: BENT.product(a, b, c), inputs)
    for placements in ALONG_K, *(x for x, _ in WITHOUT_COMMUNICATION):
        sharded = spread(mesh, inputs, placements)
        assert_gathers_to(derivatives(lambda *x: tt.addmm(*x, BENT.semiring), sharded), expected)


def index_dtypes(mesh):
    _, a, b = spread(mesh, random_inputs("cpu"), (WHOLE, Shard(1), WHOLE))
    for dtype in torch.int64, torch.int32, torch.int16:
        indices = tt.matmul_with_indices(a, b, index_dtype=dtype).indices
        assert indices.dtype == indices.to_local().dtype == dtype


def compiled_layer(mesh):
    torch.manual_seed(0)
    layer, x = tt.nn.TropicalLinear(4, 6), torch.randn(8, 4)
    expected = torch.autograd.grad(layer(x).sin().sum(), list(layer.parameters()))
    parameters = spread(mesh, [layer.weight.detach(), layer.bias.detach()], [Shard(0)] * 2)
    layer.weight, layer.bias = map(torch.nn.Parameter, parameters)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    compiled(distribute_tensor(x, mesh)).sin().sum().backward()
    assert_gathers_to([layer.weight.grad, layer.bias.grad], expected)


CHECKS = [
    batch_rows_and_columns,
    along_k,
    nan_on_one_rank,
    reductions,
    int16,
    users_semirings,
    any_placements,
    log_semiring,
    a_users_sum,
    index_dtypes,
    compiled_layer,
]

if __name__ == "__main__":
    rank, store = int(sys.argv[1]), dist.FileStore(sys.argv[2], 2)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(minutes=2)
    )
    two_ranks = init_device_mesh("cpu", (2,))
    for check in CHECKS:
        check(two_ranks)
        print(check.__name__)
    dist.destroy_process_group()
