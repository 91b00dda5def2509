"""Errors name the argument, what was given and what is accepted."""

from functools import partial

import numpy as np
import pytest
import torch

import torch_tropical as tt


@pytest.fixture(params=["cpu", "meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def ones(request):
    return lambda *shape, **options: torch.ones(shape, device=request.param, **options)


def addmm(a, b, *semiring):
    return tt.addmm(a.new_ones(()), a, b, *semiring)


@pytest.fixture(params=[tt.matmul, tt.matmul_with_indices, addmm])
def product(request):
    return request.param


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "message"),
    [
        ((2, 3), (4, 5), r"a of shape \[2, 3\] and b of shape \[4, 5\] .* are 3 and 4"),
        ((2, 1), (4,), r"inner sizes must be equal, but are 1 and 4"),
        ((2, 1, 3), (4, 3, 1), r"\[2, 1, 3\] and b of shape \[4, 3, 1\] do not broadcast"),
        ((), (3,), "at least one dimension"),
        ((3,), (), "at least one dimension"),
    ],
)
def test_shapes(product, ones, a_shape, b_shape, message, requires_grad):
    with pytest.raises(RuntimeError, match=message):
        product(ones(*a_shape, requires_grad=requires_grad), ones(*b_shape))


def test_different_dtypes(product, ones):
    with pytest.raises(RuntimeError, match="same dtype, but a is float32 and b is float64"):
        product(ones(2), ones(2, dtype=torch.float64))


@pytest.mark.parametrize("name", ["complex64", "uint8", "uint16"])
def test_unsupported_dtype(product, ones, name):
    a = ones(2, dtype=getattr(torch, name))
    with pytest.raises(RuntimeError, match=f"dtype {name}, but the accepted .* float32, float64"):
        product(a, a)


def test_bool_goes_with_or_and_alone(product, ones):
    with pytest.raises(
        RuntimeError, match=r"dtype bool, .* in min_max are .* int64\. .* is or_and"
    ):
        product(ones(2, dtype=torch.bool), ones(2, dtype=torch.bool), "min_max")
    with pytest.raises(RuntimeError, match=r"dtype float32, but .* in or_and are bool$"):
        product(ones(2), ones(2), "or_and")


@pytest.mark.parametrize("shape", [(3,), (2, 2), (1, 2, 4), (0,)])
def test_an_addend_that_does_not_broadcast(ones, shape):
    with pytest.raises(RuntimeError, match=r"c must broadcast to .* shape \[2, 4\], but has \["):
        tt.addmm(ones(*shape), ones(2, 3), ones(3, 4))


def test_an_addend_of_another_dtype(ones):
    with pytest.raises(RuntimeError, match="same dtype, but a is float32 and c is int8"):
        tt.addmm(ones(dtype=torch.int8), ones(2), ones(2))


def test_unknown_semiring(product, ones):
    with pytest.raises(
        ValueError,
        match=r"semiring is 'maxplus', .* max_plus, min_plus, max_times, max_min, min_max, or_and",
    ):
        product(ones(2), ones(2), "maxplus")


def test_unsupported_index_dtype(ones):
    with pytest.raises(RuntimeError, match=r"index_dtype is int8, .* int16, int32, int64"):
        tt.matmul_with_indices(ones(2), ones(2), index_dtype=torch.int8)


@pytest.mark.parametrize(("k", "name"), [(2**15 + 1, "int16"), (2**31 + 1, "int32")])
def test_indices_that_do_not_fit(ones, k, name):
    a = ones(1).expand(k)
    with pytest.raises(RuntimeError, match=f"index_dtype {name} .* inner size is {k}"):
        tt.matmul_with_indices(a, a, index_dtype=getattr(torch, name))


@pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_different_devices(product, other):
    with pytest.raises(RuntimeError, match=f"same device, but a is on cpu and b is on {other}"):
        product(torch.ones(2), torch.ones(2, device=other))
    with pytest.raises(RuntimeError, match=f"same device, but a is on cpu and c is on {other}"):
        tt.addmm(torch.ones((), device=other), torch.ones(2), torch.ones(2))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("sparse", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_the_dense_operator_refuses_sparse_tensors(device, sparse):
    a = torch.ones(2, 2, device=device)
    with pytest.raises(RuntimeError, match=r"b is sparse.* only dense tensors are accepted"):
        torch.ops.torch_tropical.matmul(a, sparse(a), "max_plus")


def test_none_for_a_tensor(product):
    with pytest.raises(RuntimeError, match=r"^b is None, but must be a tensor$"):
        product(torch.ones(2), None)


@pytest.mark.parametrize("wrong", [np.ones(2, np.float32), [1.0, 1.0], 1.0, "min_plus"], ids=repr)
@pytest.mark.parametrize("name", "cab")
@pytest.mark.parametrize("transform", [lambda f: f, torch.func.vmap], ids=["eager", "vmap"])
def test_an_operand_that_is_no_tensor(wrong, name, transform):
    def call(function, x):
        operands = {**dict.fromkeys("cab", x), name: wrong}
        return function(*list(operands.values())[function is not tt.addmm :])

    for function in [tt.addmm] if name == "c" else [tt.addmm, tt.matmul, tt.matmul_with_indices]:
        with pytest.raises(TypeError, match=rf"^{name} is \S+, but must be a tensor$"):
            transform(partial(call, function))(torch.ones(2, 2))


@pytest.mark.parametrize("wrong", [3, "int32", np.int32, None])
def test_an_index_dtype_that_is_no_dtype(wrong):
    with pytest.raises(TypeError, match=r"^index_dtype is \S+, but must be a torch.dtype$"):
        tt.matmul_with_indices(torch.ones(2), torch.ones(2), index_dtype=wrong)


def test_none_beside_a_tensor_that_requires_grad():
    with pytest.raises(RuntimeError, match=r"^a is None, but must be a tensor$"):
        tt.matmul(None, torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("first_row", [0, 1])
def test_a_tensor_whose_storage_was_freed(product, device, first_row):
    a = torch.ones(2, 2, device=device)[first_row:]
    a.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="a has no storage"):
        product(a, torch.ones(2, device=device))


def test_a_result_too_large_for_memory(product, device):
    a = torch.ones(1, 1, device=device).expand(2**24, 1)
    error = torch.OutOfMemoryError if device == "cuda" else RuntimeError
    with pytest.raises(error, match=f"out of memory: could not allocate {2**50} bytes"):
        product(a, a.T)
    assert tt.matmul(a[0], a[0]) == 2


@pytest.mark.parametrize(
    ("grad", "indices", "message"),
    [
        (
            torch.ones(3),
            torch.zeros(2, dtype=torch.int64),
            r"grad must have .* \[2\], but has \[3\]",
        ),
        (torch.ones(2), torch.zeros(1, dtype=torch.int64), r"indices must have .* but has \[1\]"),
        (torch.ones(2).half(), torch.zeros(2, dtype=torch.int64), "and grad is float16"),
        (torch.ones(2), torch.zeros(2, dtype=torch.int8), "accepted index dtypes"),
    ],
)
def test_the_backward_kernel_checks_its_arguments(grad, indices, message):
    a, b = torch.ones(2, 3), torch.ones(3)
    with pytest.raises(RuntimeError, match=message):
        torch.ops.torch_tropical._matmul_backward(
            grad, indices, a, b, "max_plus", True, True, False
        )


def test_the_backward_kernel_takes_only_floats():
    a = torch.ones(1, 1, dtype=torch.int32)
    with pytest.raises(RuntimeError, match="dtype int32, but the dtypes that have gradients are"):
        torch.ops.torch_tropical._matmul_backward(a, a, a, a, "max_plus", True, True, False)
