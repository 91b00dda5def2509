// The operators, for any backend. A backend has two functions, whose tensor names the device:
//   static void multiply(const Product&, const Tensor&);
//   static void scatter_gradient(const Scatter&, const Tensor&);
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <optional>
#include <tuple>

#include "../dispatch.h"
#include "allocation.h"
#include "operands.h"

namespace tropical::ops {

template <class Backend>
class Operators {
 public:
  static void register_with(torch::stable::detail::StableLibrary& library) {
    library.impl("matmul", TORCH_BOX(&matmul));
    library.impl("matmul_with_indices", TORCH_BOX(&matmul_with_indices));
    library.impl("_matmul_backward", TORCH_BOX(&matmul_backward));
  }

 private:
  struct Result {
    Tensor values;
    std::optional<Tensor> indices;
  };

  static Tensor matmul(const Tensor& a, const Tensor& b, const std::string& semiring) {
    return multiply(a, b, semiring, std::nullopt).values;
  }

  static std::tuple<Tensor, Tensor> matmul_with_indices(const Tensor& a, const Tensor& b,
                                                        const std::string& semiring,
                                                        ScalarType index_dtype) {
    auto [values, indices] = multiply(a, b, semiring, index_dtype);
    return {values, *indices};  // NOLINT(bugprone-unchecked-optional-access): asked for.
  }

  static Result multiply(const Tensor& a, const Tensor& b, const std::string& semiring,
                         std::optional<ScalarType> index_dtype) {
    const Geometry geometry = check_operands(a, b);
    Product product{.semiring = find_semiring(semiring), .dtype = dtype_of(a), .k = geometry.k};
    if (index_dtype) check_index_dtype(*index_dtype, geometry.k);

    Result result{allocate(a, geometry.output_shape, a.scalar_type()), std::nullopt};
    if (index_dtype) result.indices = allocate(a, geometry.output_shape, *index_dtype);
    if (result.values.numel() == 0) return result;
    if (geometry.k == 0) {
      visit_type(Semirings{}, product.semiring, [&]<class Semiring>(Semiring) {
        torch::stable::fill_(result.values, Semiring::template zero<double>());
      });
      if (result.indices) torch::stable::fill_(*result.indices, kNoWinner);
      return result;
    }

    product.a = as_operand(a, Side::kLeft, geometry);
    product.b = as_operand(b, Side::kRight, geometry);
    product.batches = product.a.batch.count();
    product.values = result.values.mutable_data_ptr();
    if (result.indices) product.indices = as_indices(*result.indices);
    Backend::multiply(product, a);
    return result;
  }

  static std::tuple<Tensor, Tensor> matmul_backward(const Tensor& grad, const Tensor& indices,
                                                    const Tensor& a, const Tensor& b,
                                                    const std::string& semiring, bool want_a,
                                                    bool want_b, bool deterministic) {
    const Geometry geometry = check_operands(a, b);
    Scatter scatter{.semiring = find_semiring(semiring),
                    .dtype = dtype_of(a),
                    .k = geometry.k,
                    .deterministic = deterministic};
    check_like_output(grad, "grad", a, geometry);
    check_like_output(indices, "indices", a, geometry);
    check_index_dtype(indices.scalar_type(), geometry.k);
    TT_CHECK(grad.scalar_type() == a.scalar_type(), "grad must be ", name_of(a.scalar_type()),
             " like a, but is ", name_of(grad.scalar_type()));

    const Tensor dense_grad = torch::stable::contiguous(grad);
    const Tensor dense_indices = torch::stable::contiguous(indices);
    scatter.output_gradients = dense_grad.const_data_ptr();
    scatter.indices = as_indices(dense_indices);

    const auto gradient_of = [&](Side side, bool wanted) {
      const bool left = side == Side::kLeft;
      if (!wanted) return allocate(a, {0}, a.scalar_type());
      Tensor gradient = allocate(a, (left ? a : b).sizes(), a.scalar_type());
      torch::stable::zero_(gradient);
      if (grad.numel() == 0 || geometry.k == 0) return gradient;
      scatter.gradient_is_left = left;
      scatter.gradient = as_operand(gradient, side, geometry);
      scatter.other = as_operand(left ? b : a, left ? Side::kRight : Side::kLeft, geometry);
      scatter.batches = split_by_broadcast(scatter.gradient.batch);
      Backend::scatter_gradient(scatter, a);
      return gradient;
    };
    return {gradient_of(Side::kLeft, want_a), gradient_of(Side::kRight, want_b)};
  }
};

}  // namespace tropical::ops
