"""Exported programs name these operators, private ones too, so their schemas never change."""

import pytest
import torch

SCHEMAS = [
    'matmul(Tensor a, Tensor b, str semiring="max_plus") -> Tensor',
    'matmul_with_indices(Tensor a, Tensor b, str semiring="max_plus", *, '
    "ScalarType index_dtype=long) -> (Tensor, Tensor)",
    'addmm(Tensor c, Tensor a, Tensor b, str semiring="max_plus") -> Tensor',
    "_addmm_with_indices(Tensor c, Tensor a, Tensor b, str semiring, *, ScalarType index_dtype) "
    "-> (Tensor, Tensor)",
    "_multiply_into(Tensor(a!) out, Tensor? c, Tensor a, Tensor b, str semiring, "
    "bool refuse_overlap) -> ()",
    "_matmul_backward(Tensor grad, Tensor indices, Tensor a, Tensor b, str semiring, bool want_a, "
    "bool want_b, bool deterministic) -> (Tensor, Tensor)",
    "_viterbi(Tensor emissions, Tensor transitions, Tensor? initial, Tensor? final, "
    "Tensor? lengths) -> (Tensor, Tensor)",
    "_einsum(Tensor[] operands, str equation, str semiring, bool with_states, int[]? path, "
    "int[] sliced, int? memory_limit, float? max_terms, int seed) -> (Tensor, Tensor)",
    "_einsum_backward(Tensor[] operands, Tensor grad, str equation, str semiring, "
    "bool with_states, int[]? path, int[] sliced, int? memory_limit, float? max_terms, int seed) "
    "-> Tensor[]",
    "_log_product(Tensor? c, Tensor a, Tensor b) -> (Tensor, Tensor)",
    "_log_weights(Tensor normalizers, Tensor a, Tensor b, Tensor? x, Tensor? y, Tensor? z, "
    "int onto) -> Tensor",
    "_log_chain(Tensor initial, Tensor emissions, Tensor transitions, bool with_normalizers) -> "
    "(Tensor, Tensor, Tensor)",
    "_log_chain_backward(Tensor grad, Tensor alphas, Tensor normalizers, Tensor transitions, "
    "bool want_transitions) -> (Tensor, Tensor)",
]


@pytest.mark.parametrize("stored", SCHEMAS, ids=lambda schema: schema.partition("(")[0])
def test_the_schema_is_unchanged(stored):
    operator = getattr(torch.ops.torch_tropical, stored.partition("(")[0]).default
    assert operator._schema == torch._C.parse_schema(f"torch_tropical::{stored}")
