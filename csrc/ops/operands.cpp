#include "operands.h"

#include <utility>

#include "messages.h"

namespace tropical::ops {
namespace {

BatchLayout batch_of(const Tensor& tensor, size_t matrix_dims, const Geometry& geometry) {
  BatchLayout batch{};
  const size_t rank = geometry.batch_shape.size();
  for (size_t back = 0; back < rank; ++back) {
    TT_CHECK(batch.rank < BatchLayout::kMaxRank, "at most ", BatchLayout::kMaxRank - 1,
             " batch dimensions may be larger than 1");
    batch.append(geometry.batch_shape[rank - 1 - back],
                 stride_from_end(tensor, back + matrix_dims));
  }
  return batch;
}

// Not mutable_data_ptr(), which would copy a lazily cloned tensor.
void* data_of(const Tensor& tensor) { return const_cast<void*>(tensor.const_data_ptr()); }

}  // namespace

Size stride_from_end(const Tensor& tensor, size_t back) {
  const auto sizes = tensor.sizes();
  return size_from_end(sizes, back) == 1 ? 0 : tensor.strides()[sizes.size() - 1 - back];
}

Operand as_operand(const Tensor& tensor, Side side, const Geometry& geometry) {
  const size_t k_back = side == Side::kRight && geometry.has_columns ? 1 : 0;
  return {data_of(tensor), size_from_end(tensor.sizes(), 1 - k_back),
          stride_from_end(tensor, 1 - k_back), stride_from_end(tensor, k_back),
          batch_of(tensor, 2, geometry)};
}

Operand as_addend(const Tensor& c, const Geometry& geometry) {
  const size_t row_back = geometry.has_columns ? 1 : 0;
  return {data_of(c), geometry.has_rows ? size_from_end(geometry.output_shape, row_back) : 1,
          geometry.has_rows ? stride_from_end(c, row_back) : 0,
          geometry.has_columns ? stride_from_end(c, 0) : 0,
          batch_of(c, geometry.output_shape.size() - geometry.batch_shape.size(), geometry)};
}

Indices as_indices(const Tensor& contiguous) {
  return {data_of(contiguous), static_cast<int>(contiguous.element_size())};
}

sums::Dimensions as_dimensions(const Geometry& geometry, const Tensor& a, const Tensor& b,
                               const Tensor* c, const Tensor& x, const Tensor& y) {
  constexpr int kLacking = -1;
  sums::Dimensions dimensions;
  Size outputs = 1;
  // Takes the dimension's place in each operand, counted from the end.
  const auto add = [&](Size size, int in_a, int in_b) -> sums::Offsets& {
    sums::Offsets& stride = dimensions.emplace_back(sums::Dimension{size, {}}).stride;
    const auto set = [&](sums::Role role, const Tensor& tensor, int back) {
      stride.of[role] = back == kLacking ? 0 : stride_from_end(tensor, back);
    };
    set(sums::kA, a, in_a);
    set(sums::kX, x, in_a);
    set(sums::kB, b, in_b);
    set(sums::kY, y, in_b);
    return stride;
  };
  const auto add_output = [&](int in_a, int in_b) {
    const size_t back = dimensions.size();
    const Size size = size_from_end(geometry.output_shape, back);
    sums::Offsets& stride = add(size, in_a, in_b);
    stride.of[sums::kC] = c == nullptr ? 0 : stride_from_end(*c, back);
    stride.of[sums::kOutput] = std::exchange(outputs, outputs * size);
  };
  if (geometry.has_columns) add_output(kLacking, 0);
  if (geometry.has_rows) add_output(1, kLacking);
  for (int back = 2; back < 2 + std::ssize(geometry.batch_shape); ++back) add_output(back, back);
  add(geometry.k, 0, geometry.has_columns ? 1 : 0);
  return dimensions;
}

}  // namespace tropical::ops
