// The private operator for all derivatives of the log product.
//
// It sums each term's weight, times an entry each of x, y and z, onto the shape of a, of b or of
// the output. x is shaped like a, y like b and z like the output. An absent one holds ones, and the
// one that is summed onto must be absent.
#pragma once

#include <torch/csrc/stable/ops.h>

#include <array>
#include <optional>

#include "allocation.h"
#include "checks.h"

namespace tropical::ops {

using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

inline void check_widened(const Tensor& tensor, const char* name, const Tensor& like, Shape shape) {
  check_readable(tensor, name);
  TT_CHECK(tensor.device() == like.device() && tensor.scalar_type() == widened_dtype(like) &&
               std::ranges::equal(tensor.sizes(), shape),
           name, " must be a ", name_of(widened_dtype(like)), " tensor of shape [", joined(shape),
           "] on ", device_of(like));
}

template <class Sums>
Tensor log_weights(const Tensor& normalizers, const Tensor& a, const Tensor& b,
                   const std::optional<Tensor>& x, const std::optional<Tensor>& y,
                   const std::optional<Tensor>& z, int64_t onto) {
  constexpr int kOutputs = 2;
  const Geometry geometry = check_operands(a, b);
  const Dtype dtype = check_dtype(a, kLog);
  check_widened(normalizers, "normalizers", a, normalizers_shape(geometry));
  const std::array<Shape, 3> shapes{a.sizes(), b.sizes(), geometry.output_shape};
  std::array sides{x, y, z};
  TT_CHECK(onto >= 0 && onto <= kOutputs && !sides.at(onto), "onto must name an absent weight");
  std::array<const void*, 3> weights{};
  for (size_t side = 0; side < sides.size(); ++side) {
    std::optional<Tensor>& weight = sides[side];
    if (!weight) continue;
    check_widened(*weight, "a weight", a, shapes[side]);
    weight = torch::stable::contiguous(*weight);
    weights[side] = weight->const_data_ptr();
  }
  Tensor result = sides[onto].emplace(allocate(a, shapes[onto], widened_dtype(a)));
  if (normalizers.numel() == 0 || geometry.k == 0) return torch::stable::zero_(result);

  const Tensor dense = torch::stable::contiguous(normalizers);
  const sums::Job job{
      .task = onto == kOutputs ? sums::Task::kOntoOutputs : sums::Task::kOntoOperand,
      .dtype = dtype,
      .dimensions =
          as_dimensions(geometry, a, b, nullptr, sides[0].value_or(a), sides[1].value_or(b)),
      .a = a.const_data_ptr(),
      .b = b.const_data_ptr(),
      .normalizers = const_cast<void*>(dense.const_data_ptr()),
      .x = weights[0],
      .y = weights[1],
      .z = weights[kOutputs],
      .result = result.mutable_data_ptr()};
  Sums(a).run(onto == 1 ? job.mirrored() : job);
  return result;
}

}  // namespace tropical::ops
