import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import torch_tropical as tt
from benchmarks.memory import scratch_bytes
from tests.support.definition import MINIMIZING, zero_of
from tests.support.graphs import one_of, random_graph

MULTIPLY = {"plus": torch.add, "times": torch.mul, "min": torch.minimum, "max": torch.maximum}


def eager_closure(w, semiring):
    """Autograd's derivatives of this are those of the best paths, where no two of them tie."""
    eye = torch.eye(w.shape[-1], dtype=torch.bool, device=w.device)
    paths = w.masked_fill(eye, one_of(semiring, w.dtype))
    for k in range(w.shape[-1]):
        through = MULTIPLY[semiring.split("_")[1]](paths[..., :, k, None], paths[..., None, k, :])
        better = through < paths if semiring in MINIMIZING else through > paths
        paths = torch.where(better, through, paths)
    return paths


def through_dual_tensors(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))).tangent


def by_backward(f, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(f(x).sum(), x)[0]


MODES = {
    "backward": by_backward,
    "double backward": lambda f, x: torch.autograd.functional.hvp(f, x, x.cos())[1],
    "vectorized": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "vectorized forward hessian": lambda f, x: torch.autograd.functional.hessian(
        f, x, vectorize=True, outer_jacobian_strategy="forward-mode"
    ),
    "dual tensors": through_dual_tensors,
    "grad": lambda f, x: func.grad(f)(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.cos(),))[1],
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(f)(x),
    "jacfwd twice": lambda f, x: func.jacfwd(func.jacfwd(f))(x),
    "jacrev of jacfwd": lambda f, x: func.jacrev(func.jacfwd(f))(x),
    "vmap": lambda f, x: func.vmap(f, in_dims=1)(torch.stack([x, x.T], 1)),
    "vmap of grad": lambda f, x: func.vmap(func.grad(f))(torch.stack([x, x.T])),
    "backward of vmap": lambda f, x: by_backward(func.vmap(f), torch.stack([x, x.T])),
}


def loss_through(closure, semiring):
    def loss(x):
        w = x.sigmoid() ** 3
        star = closure(-w if semiring == "max_plus" else w, semiring)
        return (star.triu(1).sin() + star.tril(-1) ** 2).sum()

    return loss


@pytest.fixture
def x(device):
    torch.manual_seed(0)
    return 2 * torch.randn(7, 7, dtype=torch.float64).to(device)


@pytest.mark.parametrize("mode", MODES)
def test_modes_of_differentiation(x, semiring, mode):
    expected = MODES[mode](loss_through(eager_closure, semiring), x)
    assert expected.any()
    torch.testing.assert_close(MODES[mode](loss_through(tt.closure, semiring), x), expected)


@pytest.mark.parametrize("mode", ["backward", "grad", "jvp", "dual tensors"])
def test_compiled(x, mode):
    def run(closure, x):
        return MODES[mode](loss_through(closure, "min_plus"), x)

    torch.compiler.reset()
    compiled = torch.compile(run, backend="aot_eager")
    torch.testing.assert_close(compiled(tt.closure, x), run(eager_closure, x))


@pytest.mark.usefixtures("either_mode")
def test_each_gradient_follows_one_best_path_among_ties(device, semiring, dtype):
    w = random_graph((12,), semiring, dtype, degree=4).to(device)
    star, zero = tt.closure(w, semiring), zero_of(semiring, dtype)
    assert torch.equal(tt.closure(w.clone().requires_grad_(), semiring), star)
    jacobian = func.jacrev(tt.closure)(w, semiring).cpu()
    w, star = w.cpu(), star.cpu()
    for i, j in torch.cartesian_prod(*[torch.arange(12)] * 2).tolist():
        marked = jacobian[i, j] != 0
        weights, slopes = w[marked], jacobian[i, j][marked]
        if i == j or star[i, j] == zero:
            assert not marked.any()
        elif semiring in ("max_min", "min_max"):
            assert (weights.tolist(), slopes.tolist()) == ([star[i, j]], [1])
        else:
            leaving, arriving = marked.sum(1), marked.sum(0)
            assert leaving.max() == arriving.max() == leaving[i] == arriving[j] == 1
            assert (leaving != arriving).sum() == 2
            is_product = semiring == "max_times"
            assert (weights.prod() if is_product else weights.sum()) == star[i, j]
            assert (slopes == (star[i, j] / weights if is_product else 1)).all()


def test_the_memory_of_a_gradient_is_quadratic(device):
    n = 512
    w = torch.full((n, n), torch.inf, device=device)
    w.diagonal(1).fill_(1)
    assert scratch_bytes(lambda: by_backward(tt.closure, w), device) < 80 * n * n
    tails = torch.arange(1.0, n, device=device)
    assert torch.equal(by_backward(tt.closure, w), (tails * (n - tails)).diag(1))


def test_results_may_be_edited_and_predecessors_are_guarded(x):
    w = x.abs().requires_grad_()
    distances, predecessors = tt.shortest_paths(w)
    (doubled,) = torch.autograd.grad(distances.mul_(2).sum(), w, retain_graph=True)
    assert torch.equal(doubled, 2 * by_backward(tt.closure, x.abs()))
    predecessors.fill_(0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        distances.sum().backward()


def test_inference_mode(x):
    with torch.inference_mode():
        torch.testing.assert_close(tt.closure(x.abs()), eager_closure(x.abs(), "min_plus"))


def test_the_meta_device(semiring):
    w = torch.empty(2, 5, 5, device="meta")
    assert by_backward(lambda w: tt.closure(w, semiring), w).shape == w.shape
    assert tt.shortest_paths(w).predecessors.dtype == torch.int64


@pytest.mark.parametrize("semiring", ["min_plus", "max_plus", "max_times", "max_min"])
def test_a_vectorized_jacobian_keeps_its_graph(device, semiring):
    sign = -1 if semiring == "max_plus" else 1
    w = (sign * torch.tensor([[0, 0.5], [0.25, 0]], device=device)).requires_grad_()

    def loss(w):
        return tt.closure(w, semiring).fliplr().diagonal().square().sum()

    jacobian = torch.autograd.functional.jacobian(loss, w, create_graph=True, vectorize=True)
    (second,) = torch.autograd.grad(jacobian.sum(), w)
    torch.testing.assert_close(second.cpu(), torch.tensor([[0.0, 2], [2, 0]]))


def chain(weights, zero, dtype, device):
    w = torch.full((len(weights) + 1,) * 2, zero, dtype=dtype)
    w.diagonal(1)[:] = torch.tensor(weights, dtype=dtype)
    return w.to(device).requires_grad_()


@pytest.mark.parametrize(
    ("semiring", "zero", "weights", "weight"),
    [
        ("min_plus", torch.inf, [3e38, 3e38, -3e38], 3e38),
        ("max_plus", -torch.inf, [3e38, 3e38, -3e38], 3e38),
        ("max_times", 0.0, [1e-30, 1e-30, 1e30, 1e30], 1),
    ],
)
def test_a_route_may_leave_float32_and_come_back(device, semiring, zero, weights, weight):
    w = chain(weights, zero, torch.float32, device)
    assert tt.closure(w.detach(), semiring)[0, -1].item() == pytest.approx(weight)
    tt.closure(w, semiring)[0, -1].backward()
    assert (w.grad.diagonal(1) > 0).all()


def test_a_distance_that_rounds_to_infinity_keeps_its_route(device):
    distances, predecessors = tt.shortest_paths(
        chain([3e38, 3e38], torch.inf, torch.float32, device)
    )
    assert (distances[0, 2], predecessors[0].tolist()) == (torch.inf, [-1, 0, 1])


@pytest.mark.parametrize(
    ("semiring", "zero", "weights"),
    [
        ("min_plus", torch.inf, [1e308, 1e308, -1e308]),
        ("min_plus", torch.inf, [-1e308, -1e308, 0]),
        ("max_times", 0.0, [1e-300, 1e-300, 1e300]),
    ],
)
def test_a_route_that_leaves_float64_is_refused(device, semiring, zero, weights):
    with pytest.raises(ValueError, match="overflows or underflows float64"):
        tt.closure(chain(weights, zero, torch.float64, device).detach(), semiring)


@pytest.mark.parametrize(("dtype", "small"), [(torch.float32, 1e-30), (torch.float64, 1e-200)])
def test_a_product_that_underflows_keeps_its_derivatives(device, dtype, small):
    w = chain([small, 0.5, 4 * small], 0.0, dtype, device).detach()
    w[1, 3] = small  # Loses to the way round, though both products are 0.

    def likeliest(w):
        return tt.closure(w, "max_times")[0, -1]

    expected = chain([2 * small, 0, small / 2], 0.0, dtype, device).detach()
    assert likeliest(w) == 0
    for gradient in (
        by_backward(likeliest, w.detach()),
        func.jacfwd(likeliest)(w),
        func.vmap(func.grad(likeliest))(torch.stack([w, w.sqrt()]))[0],
    ):
        torch.testing.assert_close(gradient, expected, rtol=1e-6, atol=0)
    assert func.hessian(likeliest)(w)[0, 1, 2, 3].item() == pytest.approx(0.5)


def test_a_subnormal_product_does_not_round_its_gradient(device):
    w = chain([1.1e-22, 1.1e-22], 0.0, torch.float32, device)
    tt.closure(w, "max_times")[0, -1].backward()
    torch.testing.assert_close(w.grad, w.detach(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("mode", MODES)
def test_modes_of_differentiation_beside_an_underflow(x, mode):
    faint = chain([1e-200] * (len(x) - 1), 0.0, x.dtype, x.device).detach()

    def beside_an_underflow(w, semiring):
        return tt.closure(torch.stack([w, faint]), semiring)[0]

    expected = MODES[mode](loss_through(eager_closure, "max_times"), x)
    actual = MODES[mode](loss_through(beside_an_underflow, "max_times"), x)
    torch.testing.assert_close(actual, expected)
