// The gradients of a and b, from the winning indices.
#pragma once

#include <torch/csrc/stable/ops.h>

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "allocation.h"
#include "checks.h"

namespace tropical::ops {

template <class Backend>
std::tuple<Tensor, Tensor> matmul_backward(const Tensor& grad, const Tensor& indices,
                                           const Tensor& a, const Tensor& b,
                                           const std::string& semiring, bool want_a, bool want_b,
                                           bool deterministic) {
  const Geometry geometry = check_operands(a, b);
  const ChosenSemiring chosen = choose_semiring(semiring, a);
  check_has_indices(chosen);
  // A user's derivative reads entries, which are the scores of a semiring that maximizes.
  Scatter scatter{.semiring = chosen.defined ? kMaxMin : chosen.number,
                  .dtype = chosen.dtype,
                  .k = geometry.k,
                  .deterministic = deterministic,
                  .user = chosen.user()};
  TT_CHECK(is_float(scatter.dtype), "a and b have dtype ", name_of(a.scalar_type()),
           ", but the dtypes that have gradients are float16, bfloat16, float32, float64");
  check_like_output(grad, "grad", a, geometry);
  check_like_output(indices, "indices", a, geometry);
  check_same_dtype(a, grad, "grad");
  check_index_dtype(indices.scalar_type(), geometry.k);

  const Tensor dense_grad = torch::stable::contiguous(grad);
  const Tensor dense_indices = torch::stable::contiguous(indices);
  scatter.output_gradients = dense_grad.const_data_ptr();
  scatter.indices = as_indices(dense_indices);

  std::vector<Scatter> sides;
  sides.reserve(2);
  const auto gradient_of = [&](Side side, bool wanted) {
    const bool left = side == Side::kLeft;
    if (!wanted) return allocate(a, {0}, a.scalar_type());
    Tensor gradient = allocate(a, (left ? a : b).sizes(), a.scalar_type());
    if (grad.numel() == 0 || geometry.k == 0) return torch::stable::zero_(gradient);
    scatter.own_is_left = left;
    scatter.gradient = as_operand(gradient, side, geometry);
    scatter.own = as_operand(left ? a : b, side, geometry);
    scatter.other = as_operand(left ? b : a, left ? Side::kRight : Side::kLeft, geometry);
    scatter.batches = split_by_broadcast(scatter.gradient.batch);
    sides.push_back(scatter);
    return gradient;
  };
  std::tuple gradients{gradient_of(Side::kLeft, want_a), gradient_of(Side::kRight, want_b)};
  if (!sides.empty()) Backend::scatter_gradients(sides, a);
  return gradients;
}

}  // namespace tropical::ops
