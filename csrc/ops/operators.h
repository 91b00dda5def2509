// The operators, for any backend. A backend has these members, whose tensor names the device:
//   static void multiply(const Product&, const Tensor&);
//   static void scatter_gradients(std::span<const Scatter>, const Tensor&);  // Of a, b, or both.
//   class Sums, made from a tensor, with run(const sums::Job&, Size most_scratch_bytes = all) and
//       draw(const sums::Draw&, Dtype)
#pragma once

#include <string>
#include <tuple>

#include "backward.h"
#include "boxing.h"
#include "forward.h"
#include "into.h"
#include "log_chain.h"
#include "log_weights.h"
#include "sum_steps.h"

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
    library.impl("_log_product", TORCH_BOX(&log_product));
    library.impl("_log_weights", TORCH_BOX(&log_weights<typename Backend::Sums>));
    library.impl("_log_chain", TORCH_BOX(&log_chain<typename Backend::Sums>));
    library.impl("_log_chain_backward", TORCH_BOX(&log_chain_backward<typename Backend::Sums>));
    library.impl("_sum_steps", TORCH_BOX(&sum_steps<typename Backend::Sums>));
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

  static std::tuple<Tensor, Tensor> log_product(const std::optional<Tensor>& c, const Tensor& a,
                                                const Tensor& b) {
    return Forward<Backend>(c ? &*c : nullptr, a, b, "log").values_and_normalizers();
  }
};

}  // namespace tropical::ops
