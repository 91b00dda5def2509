// The operators' schemas. Those whose names begin with an underscore are private.
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY(torch_tropical, m) {
  m.def("matmul(Tensor a, Tensor b, str semiring=\"max_plus\") -> Tensor");
  m.def(
      "matmul_with_indices(Tensor a, Tensor b, str semiring=\"max_plus\", *, "
      "ScalarType index_dtype=long) -> (Tensor, Tensor)");
  // Reads only the shapes of a and b, unless the semiring's derivative needs their values. A
  // gradient that is not wanted comes back empty.
  m.def(
      "_matmul_backward(Tensor grad, Tensor indices, Tensor a, Tensor b, str semiring, "
      "bool want_a, bool want_b, bool deterministic) -> (Tensor, Tensor)");
}
