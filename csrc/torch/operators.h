// Registers the operators that take tensors on any device. cpu_backend.cpp and cuda_backend.cpp
// each provide a Backend, which runs plain descriptions of work on the device of a tensor.
#pragma once

#include <string>
#include <tuple>

#include "torch/alignment.h"
#include "torch/bound.h"
#include "torch/chain.h"
#include "torch/conv.h"
#include "torch/dtw.h"
#include "torch/matmul.h"
#include "torch/network.h"
#include "torch/paths.h"
#include "torch/sparse.h"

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
    library.impl("_sum_terms", TORCH_BOX(&sum_terms));
    library.impl("_weigh_terms", TORCH_BOX(&weigh_terms<Backend>));
    library.impl("_narrow_log_gradients", TORCH_BOX(&narrow_log_gradients<Backend>));
    ConvOperators<Backend>::register_with(library);
    SparseOperators<Backend>::register_with(library);
    library.impl("_decode", TORCH_BOX(&decode<Backend>));
    library.impl("_score_paths", TORCH_BOX(&score_paths<Backend>));
    library.impl("_forward_algorithm", TORCH_BOX(&forward_algorithm<Backend>));
    library.impl("_propagate", TORCH_BOX(&propagate<Backend>));
    library.impl("_sum_arcs", TORCH_BOX(&sum_arcs<Backend>));
    library.impl("_total_gradients", TORCH_BOX(&total_gradients<Backend>));
    library.impl("_align", TORCH_BOX(&align<Backend>));
    library.impl("_draw_paths", TORCH_BOX(&draw_paths<Backend>));
    library.impl("_route_trees", TORCH_BOX(&route_trees<Backend>));
    library.impl("_search_from_sources", TORCH_BOX(&search_from_sources<Backend>));
    library.impl("_route_gradient", TORCH_BOX(&route_gradient<Backend>));
    library.impl("_dtw", TORCH_BOX(&dtw_distances<Backend>));
    library.impl("_dtw_with_steps", TORCH_BOX(&dtw_with_steps<Backend>));
    library.impl("_dtw_gradient", TORCH_BOX(&dtw_gradient<Backend>));
    library.impl("_dtw_visits", TORCH_BOX(&dtw_visits<Backend>));
    library.impl("_run_steps", TORCH_BOX(&run_steps<Backend>));
    library.impl("_search", TORCH_BOX(&search<Backend>));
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

  static std::tuple<Tensor, Tensor> sum_terms(const OptionalTensor& c, const Tensor& a,
                                              const Tensor& b, const std::string& semiring) {
    return Forward<Backend>(c ? &*c : nullptr, a, b, semiring).values_and_normalizers();
  }
};

}  // namespace tropical::ops
