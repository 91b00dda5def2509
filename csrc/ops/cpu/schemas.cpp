// The product's schemas. Those whose names begin with an underscore are private.
// They are defined in the CPU library, because it is always there.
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
}
