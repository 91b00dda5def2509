#include "operands.h"

#include <algorithm>
#include <array>
#include <limits>

#include "../semiring.h"
#include "messages.h"

namespace tropical::ops {
namespace {

template <class... Types>
constexpr auto names_of(TypeList<Types...> /*types*/) {
  return std::array{Types::kName...};
}

// Counts dimensions from the last one, with missing ones of size 1.
int64_t size_from_end(torch::headeronly::IntHeaderOnlyArrayRef sizes, size_t back) {
  return back < sizes.size() ? sizes[sizes.size() - 1 - back] : 1;
}

Geometry check_shapes(const Tensor& a, const Tensor& b) {
  const auto a_sizes = a.sizes();
  const auto b_sizes = b.sizes();
  TT_CHECK(!a_sizes.empty() && !b_sizes.empty(),
           "a and b need at least one dimension, but their shapes are ", shape_of(a), " and ",
           shape_of(b));
  Geometry geometry{{}, {}, a_sizes.back()};
  const int64_t b_k = size_from_end(b_sizes, b_sizes.size() > 1 ? 1 : 0);
  TT_CHECK(geometry.k == b_k, "a of shape ", shape_of(a), " and b of shape ", shape_of(b),
           " cannot be multiplied: their inner sizes must be equal, but are ", geometry.k, " and ",
           b_k);

  for (size_t back = std::max(a_sizes.size(), b_sizes.size()); back-- > 2;) {
    const int64_t left = size_from_end(a_sizes, back);
    const int64_t right = size_from_end(b_sizes, back);
    TT_CHECK(left == right || left == 1 || right == 1, "a of shape ", shape_of(a),
             " and b of shape ", shape_of(b),
             " do not broadcast: batch sizes must be equal or 1, but are ", left, " and ", right);
    geometry.batch_shape.push_back(left == 1 ? right : left);
  }
  geometry.output_shape = geometry.batch_shape;
  if (a_sizes.size() > 1) geometry.output_shape.push_back(size_from_end(a_sizes, 1));
  if (b_sizes.size() > 1) geometry.output_shape.push_back(b_sizes.back());
  return geometry;
}

void check_readable(const Tensor& tensor, const char* name) {
  TT_CHECK(tensor.defined(), name, " is None, but must be a tensor");
  TT_CHECK(tensor.layout() == torch::headeronly::Layout::Strided, name,
           " is sparse or otherwise not strided, but only dense tensors are accepted. "
           "Convert it, with the semiring's zero for the missing entries");
  // The data pointer would not tell: that of a view is null plus its offset.
  int64_t storage_bytes = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &storage_bytes));
  TT_CHECK(storage_bytes > 0 || tensor.numel() == 0, name, " has no storage");
}

void check_same_device(const Tensor& a, const Tensor& other, const char* name) {
  TT_CHECK(a.device() == other.device(), "a and ", name,
           " must be on the same device, but a is on ", device_of(a), " and ", name, " is on ",
           device_of(other));
}

}  // namespace

Geometry check_operands(const Tensor& a, const Tensor& b) {
  check_readable(a, "a");
  check_readable(b, "b");
  check_same_device(a, b, "b");
  TT_CHECK(a.scalar_type() == b.scalar_type(), "a and b must have the same dtype, but a is ",
           name_of(a.scalar_type()), " and b is ", name_of(b.scalar_type()));
  return check_shapes(a, b);
}

Dtype dtype_of(const Tensor& a) {
  const ScalarType dtype = a.scalar_type();
  TT_CHECK(dtype == ScalarType::Float || dtype == ScalarType::Double, "a and b have dtype ",
           name_of(dtype), ", but the accepted dtypes are float32, float64");
  return dtype == ScalarType::Float ? Dtype::kFloat32 : Dtype::kFloat64;
}

int find_semiring(const std::string& name) {
  constexpr auto kNames = names_of(Semirings{});
  const auto* const found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) {
    throw std::invalid_argument("semiring is '" + name + "', but the accepted semirings are " +
                                joined(kNames));
  }
  return static_cast<int>(found - kNames.begin());
}

void check_index_dtype(ScalarType index_dtype, Size k) {
  if (index_dtype == ScalarType::Long) return;
  TT_CHECK(index_dtype == ScalarType::Int || index_dtype == ScalarType::Short, "index_dtype is ",
           name_of(index_dtype), ", but the accepted index dtypes are int16, int32, int64");
  const Size largest = index_dtype == ScalarType::Int ? std::numeric_limits<int32_t>::max()
                                                      : std::numeric_limits<int16_t>::max();
  TT_CHECK(k - 1 <= largest, "index_dtype ", name_of(index_dtype), " holds indices up to ", largest,
           ", but the inner size is ", k, ". Choose a wider one");
}

void check_like_output(const Tensor& tensor, const char* name, const Tensor& a,
                       const Geometry& geometry) {
  check_readable(tensor, name);
  check_same_device(a, tensor, name);
  TT_CHECK(std::ranges::equal(tensor.sizes(), geometry.output_shape), name,
           " must have the product's shape [", joined(geometry.output_shape), "], but has ",
           shape_of(tensor));
}

Operand as_operand(const Tensor& tensor, Side side, const Geometry& geometry) {
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  // A size of 1 may have any stride. 0 suits broadcasting, and the kernels' alignment checks.
  const auto stride_from_end = [&](size_t back) {
    return size_from_end(sizes, back) == 1 ? 0 : strides[strides.size() - 1 - back];
  };
  const size_t k_back = side == Side::kRight && sizes.size() > 1 ? 1 : 0;

  // Not mutable_data_ptr(), which would copy a lazily cloned operand.
  Operand operand{const_cast<void*>(tensor.const_data_ptr()),
                  size_from_end(sizes, 1 - k_back),
                  stride_from_end(1 - k_back),
                  stride_from_end(k_back),
                  {}};
  const size_t rank = geometry.batch_shape.size();
  for (size_t back = 0; back < rank; ++back) {
    TT_CHECK(operand.batch.rank < BatchLayout::kMaxRank, "at most ", BatchLayout::kMaxRank - 1,
             " batch dimensions may be larger than 1");
    operand.batch.append(geometry.batch_shape[rank - 1 - back], stride_from_end(back + 2));
  }
  return operand;
}

Indices as_indices(const Tensor& contiguous) {
  return {const_cast<void*>(contiguous.const_data_ptr()),
          static_cast<int>(contiguous.element_size())};
}

}  // namespace tropical::ops
