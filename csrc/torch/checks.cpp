// Checks the operators' arguments, and reads their strides.
#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "torch/checks.h"

namespace tropical::ops {
namespace {

template <class... Types>
constexpr auto names_of(TypeList<Types...> /*types*/) {
  return std::array{Types::kName..., "log"};
}

template <class... Types>
constexpr auto taken_by(TypeList<Types...> /*types*/) {
  return std::array{Types::kTakes..., Takes::kFloats};
}

// In the order of Dtype.
constexpr std::array kScalarTypes = {ScalarType::Float,    ScalarType::Double, ScalarType::Half,
                                     ScalarType::BFloat16, ScalarType::Char,   ScalarType::Short,
                                     ScalarType::Int,      ScalarType::Long,   ScalarType::Bool};

Geometry check_shapes(const Tensor& a, const Tensor& b) {
  const auto a_sizes = a.sizes();
  const auto b_sizes = b.sizes();
  TT_CHECK(!a_sizes.empty() && !b_sizes.empty(),
           "a and b need at least one dimension, but their shapes are ", shape_of(a), " and ",
           shape_of(b));
  Geometry geometry{{}, {}, a_sizes.back(), a_sizes.size() > 1, b_sizes.size() > 1};
  const int64_t b_k = size_from_end(b_sizes, geometry.has_columns ? 1 : 0);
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
  if (geometry.has_rows) geometry.output_shape.push_back(size_from_end(a_sizes, 1));
  if (geometry.has_columns) geometry.output_shape.push_back(b_sizes.back());
  return geometry;
}

void check_same_device(const Tensor& a, const Tensor& other, const char* name) {
  TT_CHECK(a.device() == other.device(), "a and ", name,
           " must be on the same device, but a is on ", device_of(a), " and ", name, " is on ",
           device_of(other));
}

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

}  // namespace

void check_readable(const Tensor& tensor, const char* name) {
  TT_CHECK(tensor.defined(), name, " is None, but must be a tensor");
  int32_t layout = 0;  // The headers of PyTorch 2.10 have no Tensor::layout().
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_layout(tensor.get(), &layout));
  TT_CHECK(layout == aoti_torch_layout_strided(), name,
           " is sparse or otherwise not strided, but only dense tensors are accepted. "
           "Convert it, with the semiring's zero for the missing entries");
  // The data pointer would not tell: that of a view is null plus its offset.
  int64_t storage_bytes = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &storage_bytes));
  TT_CHECK(storage_bytes > 0 || tensor.numel() == 0, name, " has no storage");
}

void check_alike(const Tensor& a, const Tensor& b) {
  check_readable(a, "a");
  check_readable(b, "b");
  check_same_device(a, b, "b");
  check_same_dtype(a, b, "b");
}

Geometry check_operands(const Tensor& a, const Tensor& b) {
  check_alike(a, b);
  return check_shapes(a, b);
}

std::optional<Dtype> dtype_of(const Tensor& tensor) {
  const auto* const found = std::ranges::find(kScalarTypes, tensor.scalar_type());
  if (found == kScalarTypes.end()) return {};
  return static_cast<Dtype>(found - kScalarTypes.begin());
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

Dtype check_dtype(const Tensor& a, int semiring) {
  const ScalarType dtype = a.scalar_type();
  const Takes takes = taken_by(Semirings{}).at(semiring);
  const std::optional<Dtype> result = dtype_of(a);
  TT_CHECK(result && is_among(*result, takes), "a and b have dtype ", name_of(dtype),
           ", but the accepted dtypes in ", names_of(Semirings{}).at(semiring), " are ",
           takes == Takes::kBool ? "bool" : "float16, bfloat16, float32, float64",
           takes == Takes::kNumbers ? ", int8, int16, int32, int64" : "",
           dtype == ScalarType::Bool ? ". The semiring for bool is or_and" : "");
  return *result;
}

ChosenSemiring choose_semiring(const std::string& text, const Tensor& a) {
  if (!DefinedSemiring::is_definition(text)) {
    const int number = find_semiring(text);
    return {number, check_dtype(a, number)};
  }
  const DefinedSemiring& defined = DefinedSemiring::find(text, a.scalar_type());
  const int number = defined.addition() == DefinedSemiring::Addition::kMin ? kMinMax : kMaxMin;
  return {number, check_dtype(a, number), &defined};
}

void check_has_indices(const ChosenSemiring& semiring) {
  if (semiring.number == kLog) {
    throw std::invalid_argument(
        "semiring is 'log', which has no winning term and so no indices. Use max_plus for those");
  }
  if (semiring.user().sums) {
    throw std::invalid_argument(
        "the semiring adds by a function, so it has no winning term and no indices. "
        "Those need add='max' or add='min'");
  }
}

void check_shares_gradient(const ChosenSemiring& semiring) {
  TT_CHECK(is_float(semiring.dtype) &&
               (semiring.has_normalizers() || semiring.adds_by(DefinedSemiring::Addition::kSum)),
           "terms have weights only for floats, in log or with add='sum' or add='logsumexp'");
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

void check_same_dtype(const Tensor& a, const Tensor& other, const char* name) {
  TT_CHECK(a.scalar_type() == other.scalar_type(), "a and ", name,
           " must have the same dtype, but a is ", name_of(a.scalar_type()), " and ", name, " is ",
           name_of(other.scalar_type()));
}

void check_addend(const Tensor& c, const Tensor& a, const Geometry& geometry) {
  check_readable(c, "c");
  check_same_device(a, c, "c");
  check_same_dtype(a, c, "c");
  const auto sizes = c.sizes();
  const auto& shape = geometry.output_shape;
  TT_CHECK(sizes.size() <= shape.size() &&
               std::equal(sizes.rbegin(), sizes.rend(), shape.rbegin(), broadcasts_to),
           "c must broadcast to the product's shape [", joined(shape), "], but has ", shape_of(c));
}

void check_like_output(const Tensor& tensor, const char* name, const Tensor& a,
                       const Geometry& geometry) {
  check_readable(tensor, name);
  check_same_device(a, tensor, name);
  TT_CHECK(std::ranges::equal(tensor.sizes(), geometry.output_shape), name,
           " must have the product's shape [", joined(geometry.output_shape), "], but has ",
           shape_of(tensor));
}

void check_widened(const Tensor& tensor, const char* name, const Tensor& like, Shape shape) {
  check_readable(tensor, name);
  TT_CHECK(tensor.device() == like.device() && tensor.scalar_type() == widened_dtype(like) &&
               std::ranges::equal(tensor.sizes(), shape),
           name, " must be a ", name_of(widened_dtype(like)), " tensor of shape [", joined(shape),
           "] on ", device_of(like));
}

void make_weights_contiguous(std::array<OptionalTensor, 3>& weights,
                             const std::array<Shape, 3>& shapes, int64_t onto, const Tensor& like) {
  TT_CHECK(onto >= 0 && onto < std::ssize(weights) && !weights.at(onto),
           "onto must name an absent weight");
  for (size_t side = 0; side < weights.size(); ++side) {
    OptionalTensor& weight = weights[side];
    if (!weight) continue;
    check_widened(*weight, "a weight", like, shapes[side]);
    weight = torch::stable::contiguous(*weight);
  }
}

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

contract::Dimensions as_dimensions(const Geometry& geometry, const Tensor& a, const Tensor& b,
                                   const Tensor* c, const Tensor& x, const Tensor& y) {
  constexpr int kLacking = -1;
  contract::Dimensions dimensions;
  Size outputs = 1;
  // Takes the dimension's place in each operand, counted from the end.
  const auto add = [&](Size size, int in_a, int in_b) -> contract::AllOffsets& {
    contract::AllOffsets& stride = dimensions.emplace_back(contract::Dimension{size, {}}).stride;
    const auto set = [&](Array array, const Tensor& tensor, int back) {
      stride.of[array] = back == kLacking ? 0 : stride_from_end(tensor, back);
    };
    set(kA, a, in_a);
    set(kX, x, in_a);
    set(kB, b, in_b);
    set(kY, y, in_b);
    return stride;
  };
  const auto add_output = [&](int in_a, int in_b) {
    const size_t back = dimensions.size();
    const Size size = size_from_end(geometry.output_shape, back);
    contract::AllOffsets& stride = add(size, in_a, in_b);
    stride.of[kC] = c == nullptr ? 0 : stride_from_end(*c, back);
    stride.of[kOutput] = std::exchange(outputs, outputs * size);
  };
  if (geometry.has_columns) add_output(kLacking, 0);
  if (geometry.has_rows) add_output(1, kLacking);
  for (int back = 2; back < 2 + std::ssize(geometry.batch_shape); ++back) add_output(back, back);
  add(geometry.k, 0, geometry.has_columns ? 1 : 0);
  return dimensions;
}

}  // namespace tropical::ops
