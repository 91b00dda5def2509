// The operators, for any backend. A backend has two functions, whose tensor names the device:
//   static void multiply(const Product&, const Tensor&);
//   static void scatter_gradients(std::span<const Scatter>, const Tensor&);  // Of a, b, or both.
#pragma once

#include <torch/csrc/stable/library.h>

#include <string>
#include <tuple>

#include "backward.h"
#include "forward.h"
#include "into.h"

namespace tropical::ops {

template <class Backend>
class Operators {
 public:
  static void register_with(torch::stable::detail::StableLibrary& library) {
    library.impl("matmul", TORCH_BOX(&matmul));
    library.impl("matmul_with_indices", TORCH_BOX(&matmul_with_indices));
    library.impl("addmm", TORCH_BOX(&addmm));
    library.impl("_addmm_with_indices", TORCH_BOX(&addmm_with_indices));
    library.impl("_multiply_into", TORCH_BOX(&multiply_into<Backend>));
    library.impl("_matmul_backward", TORCH_BOX(&matmul_backward<Backend>));
  }

 private:
  static Tensor matmul(const Tensor& a, const Tensor& b, const std::string& semiring) {
    return Forward<Backend>(nullptr, a, b, semiring).values();
  }

  static std::tuple<Tensor, Tensor> matmul_with_indices(const Tensor& a, const Tensor& b,
                                                        const std::string& semiring,
                                                        ScalarType index_dtype) {
    return Forward<Backend>(nullptr, a, b, semiring).values_and_indices(index_dtype);
  }

  static Tensor addmm(const Tensor& c, const Tensor& a, const Tensor& b,
                      const std::string& semiring) {
    return Forward<Backend>(&c, a, b, semiring).values();
  }

  static std::tuple<Tensor, Tensor> addmm_with_indices(const Tensor& c, const Tensor& a,
                                                       const Tensor& b, const std::string& semiring,
                                                       ScalarType index_dtype) {
    return Forward<Backend>(&c, a, b, semiring).values_and_indices(index_dtype);
  }
};

}  // namespace tropical::ops
