// The schemas of the operators that take tensors on any device. The CPU library defines them,
// because it is always there. Names that begin with an underscore are private.
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY(torch_tropical, m) {
  m.def("matmul(Tensor a, Tensor b, str semiring=\"max_plus\") -> Tensor");
  m.def(
      "matmul_with_indices(Tensor a, Tensor b, str semiring=\"max_plus\", *, "
      "ScalarType index_dtype=long) -> (Tensor, Tensor)");
  m.def("addmm(Tensor c, Tensor a, Tensor b, str semiring=\"max_plus\") -> Tensor");
  // The index is -2 where c won.
  m.def(
      "_addmm_with_indices(Tensor c, Tensor a, Tensor b, str semiring, *, "
      "ScalarType index_dtype) -> (Tensor, Tensor)");
  // addmm, or matmul without c. If out overlaps a or b, that is an error or costs a temporary.
  m.def(
      "_multiply_into(Tensor(a!) out, Tensor? c, Tensor a, Tensor b, str semiring, "
      "bool refuse_overlap) -> ()");
  // Reads only the shapes of a and b, unless the semiring's derivative needs their values. A
  // gradient that is not wanted comes back empty.
  m.def(
      "_matmul_backward(Tensor grad, Tensor indices, Tensor a, Tensor b, str semiring, "
      "bool want_a, bool want_b, bool deterministic) -> (Tensor, Tensor)");
  // addmm in the log semiring, or matmul without c. It also returns each output's Normalizer.
  m.def("_log_product(Tensor? c, Tensor a, Tensor b) -> (Tensor, Tensor)");
  // The next seven are described where they are implemented. See operators.h.
  m.def(
      "_log_weights(Tensor normalizers, Tensor a, Tensor b, Tensor? x, Tensor? y, Tensor? z, "
      "int onto) -> Tensor");
  m.def(
      "_log_chain(Tensor initial, Tensor emissions, Tensor transitions, bool with_normalizers) -> "
      "(Tensor, Tensor, Tensor)");
  m.def(
      "_log_chain_backward(Tensor grad, Tensor alphas, Tensor normalizers, Tensor transitions, "
      "bool want_transitions) -> (Tensor, Tensor)");
  m.def(
      "_viterbi(Tensor emissions, Tensor transitions, Tensor? initial, Tensor? final, "
      "Tensor? lengths) -> (Tensor, Tensor)");
  m.def("_route_trees(Tensor paths, Tensor edges, Tensor choices, str semiring) -> Tensor");
  m.def(
      "_run_steps(Tensor(a!) arena, Tensor(b!) value, Tensor(c!)? states, Tensor(d!)? scores, "
      "Tensor? grad, Tensor(e!)[] gradients, Tensor[] operands, bool are_stacked, "
      "Tensor network, Tensor path, str reducer, int parameter, int planes, int levels, int "
      "longest_narrow_k, "
      "float least_product_terms, float kept_budget, int scratch_bytes, int first, "
      "float enough_terms) -> (int, float)");
  m.def(
      "_search(Tensor like, Tensor network, Tensor entries, Tensor(a!) status, bool of_levels, "
      "int count, int most_listed, bool are_rounded, int seed, float seconds, float most_work, "
      "float host_bytes, float device_bytes, float most_entries) -> (Tensor, Tensor, Tensor, int)");
}
