// The matrix product's operators, for any backend. Each checks its arguments, describes them as
// plain data, and hands them over.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "matmul/folding.h"
#include "matmul/log_gradients.h"
#include "torch/checks.h"
#include "torch/overlap.h"

namespace tropical::ops {

// For PyTorch's in-place operators that the stable ABI does not wrap.
template <class... Tensors>
void call_in_place(const char* name, const char* overload, const Tensors&... arguments) {
  std::array stack{torch::stable::detail::from(arguments)...};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(name, overload, stack.data(), TORCH_ABI_VERSION));
  torch::stable::detail::to<Tensor>(stack[0]);  // Releases the returned reference.
}

// One call of matmul or addmm. It borrows its tensors. `c` is null for matmul.
template <class Backend>
class Forward {
 public:
  Forward(const Tensor* c, const Tensor& a, const Tensor& b, const std::string& semiring)
      : c_(c),
        a_(a),
        b_(b),
        geometry_(check_operands(a, b)),
        semiring_(choose_semiring(semiring, a)) {
    if (c) check_addend(*c, a, geometry_);
  }

  const Geometry& geometry() const { return geometry_; }

  Tensor values() const {
    Tensor values = allocate(a_, geometry_.output_shape, a_.scalar_type());
    write(values);
    return values;
  }

  std::tuple<Tensor, Tensor> values_and_indices(ScalarType index_dtype) const {
    check_has_indices(semiring_);
    check_index_dtype(index_dtype, geometry_.k);
    const Tensor values = allocate(a_, geometry_.output_shape, a_.scalar_type());
    const Tensor indices = allocate(a_, geometry_.output_shape, index_dtype);
    write(values, as_indices(indices));
    if (geometry_.k == 0) {  // The placeholder term of write() must not count as a winner.
      call_in_place("aten::clamp_max_", "Tensor", indices, scalar(kNoWinner, index_dtype));
    }
    return {values, indices};
  }

  std::tuple<Tensor, Tensor> values_and_normalizers() const {
    check_shares_gradient(semiring_);
    const Tensor values = allocate(a_, geometry_.output_shape, a_.scalar_type());
    const Tensor normalizers =
        allocate(a_, semiring_.normalizers_shape(geometry_.output_shape), widened_dtype(a_));
    if (normalizers.numel() > 0) {
      write_log(values, normalizers.mutable_data_ptr());
    } else {
      write(values);
    }
    return {values, normalizers};
  }

  // `values` is contiguous.
  void write(const Tensor& values, Indices indices = {}) const {
    if (values.numel() == 0) return;
    if (semiring_.has_normalizers()) return write_log(values, nullptr);
    Product product = as_product(values, indices);
    if (product.k > 0) return Backend(a_).multiply(folded(product));

    // An empty sum equals a sum of one term, zero times zero.
    const Tensor zero = zero_of(product);
    product.k = 1;
    product.user = {};  // The built-in semiring's term of two equal entries is that entry.
    for (Operand* operand : {&product.a, &product.b}) {
      *operand = {zero.mutable_data_ptr(), operand->lines, 0, 0, {}};
      operand->batch.append(product.batches, 0);
    }
    Backend(a_).multiply(product);
  }

 private:
  Product as_product(const Tensor& values, Indices indices) const {
    Product product{.semiring = semiring_.number,
                    .dtype = semiring_.dtype,
                    .k = geometry_.k,
                    .a = as_operand(a_, Side::kLeft, geometry_),
                    .b = as_operand(b_, Side::kRight, geometry_),
                    .addend = c_ ? as_addend(*c_, geometry_) : Operand{},
                    .values = values.mutable_data_ptr(),
                    .indices = indices,
                    .user = semiring_.user()};
    product.batches = product.a.batch.count();
    return product;
  }

  void write_log(const Tensor& values, void* normalizers) const {
    if (geometry_.k == 0 || semiring_.defined) return contract_in_log(values, normalizers);
    Product product = folded(as_product(values, {}));
    product.unrounded = normalizers;
    try {
      if (!Backend(a_).multiply_log_if_narrow(product)) contract_in_log(values, normalizers);
    } catch (const OutOfMemory&) {  // No result is written before the last allocation.
      if (!Backend(a_).multiply_log_in_place(product)) throw;
    }
  }

  void contract_in_log(const Tensor& values, void* normalizers) const {
    contract::Job job{.dtype = semiring_.dtype,
                      .dimensions = as_dimensions(geometry_, a_, b_, c_, a_, b_),
                      .a = a_.const_data_ptr(),
                      .b = b_.const_data_ptr(),
                      .c = c_ ? c_->const_data_ptr() : nullptr,
                      .normalizers = normalizers,
                      .result = values.mutable_data_ptr(),
                      .user = semiring_.user()};
    OptionalTensor zero;
    if (geometry_.k == 0) {  // As in write().
      job.a = job.b = zero.emplace(scalar(-infinity<double>(), a_.scalar_type())).const_data_ptr();
      job.user = {};
      job.dimensions.pop_back();
      for (auto& [size, stride] : job.dimensions) {
        for (const auto array : {kA, kB, kX, kY}) stride.of[array] = 0;
      }
    }
    Backend(a_).run(job);
  }

  Tensor scalar(double value, ScalarType dtype) const {
    return torch::stable::fill_(allocate(a_, {}, dtype), value);
  }

  Tensor zero_of(const Product& product) const {
    double value = 0;
    dispatch(product, [&](auto scoring) { value = static_cast<double>(widen(scoring.zero())); });
    // A user's sum runs in max_min here, where only max_min's own zero leaves c unchanged.
    if (semiring_.defined && !(c_ && product.user.sums)) value = semiring_.defined->zero();
    if (product.dtype != Dtype::kInt64 || value < 0x1p63) return scalar(value, a_.scalar_type());
    // A double holds the lowest int64, but not the highest.
    Tensor zero = scalar(static_cast<double>(lowest<long long>()), ScalarType::Long);
    call_in_place("aten::bitwise_not_", "", zero);
    return zero;
  }

  const Tensor* c_;
  const Tensor& a_;
  const Tensor& b_;
  Geometry geometry_;
  ChosenSemiring semiring_;
};

inline Overlap overlap(const Tensor& x, const Tensor& y) {
  if (x.numel() == 0 || y.numel() == 0) return Overlap::kNo;
  const auto footprint = [](const Tensor& tensor) {
    const auto rank = static_cast<size_t>(tensor.dim());
    return Footprint{reinterpret_cast<intptr_t>(tensor.const_data_ptr()),
                     {tensor.sizes().data(), rank},
                     {tensor.strides().data(), rank}};
  };
  return overlap(footprint(x), footprint(y), static_cast<int64_t>(x.element_size()));
}

// Each output may replace the very entry of c that it was compared with, but no other.
inline bool spares_addend(const Tensor& contiguous_out, const Tensor& c) {
  const bool same = c.const_data_ptr() == contiguous_out.const_data_ptr() && c.is_contiguous() &&
                    c.numel() == contiguous_out.numel();
  return same || overlap(contiguous_out, c) == Overlap::kNo;
}

// Writes a product into the caller's tensor: directly where that is safe, else through a temporary.
template <class Backend>
void multiply_into(Tensor out, const OptionalTensor& c, const Tensor& a, const Tensor& b,
                   const std::string& semiring, bool refuse_overlap) {
  const Forward<Backend> forward(c ? &*c : nullptr, a, b, semiring);
  check_like_output(out, "out", a, forward.geometry());
  check_same_dtype(a, out, "out");
  if (out.numel() == 0) return;
  for (int64_t dim = 0; dim < out.dim(); ++dim) {
    TT_CHECK(out.size(dim) == 1 || out.stride(dim) != 0, "out is expanded along dimension ", dim,
             ", but each of its elements must have its own memory location. Clone it first");
  }
  out.mutable_data_ptr();  // Gives a lazy clone its own memory before addresses are compared.

  bool direct = out.is_contiguous() && (!c || spares_addend(out, *c));
  for (const auto& [operand, name] : {std::pair{&a, "a"}, std::pair{&b, "b"}}) {
    const Overlap found = overlap(out, *operand);
    TT_CHECK(found != Overlap::kYes || !refuse_overlap, "out overlaps ", name,
             ", but may share memory only with the c of addmm. Clone ", name, " first");
    direct = direct && found == Overlap::kNo;
  }
  if (direct) {
    forward.write(out);
  } else {
    torch::stable::copy_(out, forward.values());
  }
}

// The gradients of a and b, from the winning indices.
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
  if (!sides.empty()) Backend(a).scatter_gradients(sides);
  return gradients;
}

// The private operator for all derivatives of a product whose terms share the gradient. A term's
// weight is its softmax weight in log, and jit/reductions.h gives it for a user's semiring.
//
// It sums each term's weight, times an entry each of x, y and z, onto the shape of a, of b or of
// the output. x is shaped like a, y like b and z like the output. An absent one holds ones, and the
// one that is summed onto must be absent.
template <class Backend>
Tensor weigh_terms(const Tensor& normalizers, const Tensor& a, const Tensor& b,
                   const OptionalTensor& x, const OptionalTensor& y, const OptionalTensor& z,
                   int64_t onto, const std::string& semiring) {
  constexpr int kOutputs = 2;
  const Geometry geometry = check_operands(a, b);
  const ChosenSemiring chosen = choose_semiring(semiring, a);
  check_shares_gradient(chosen);
  check_widened(normalizers, "normalizers", a, chosen.normalizers_shape(geometry.output_shape));
  const std::array<Shape, 3> shapes{a.sizes(), b.sizes(), geometry.output_shape};
  std::array sides{x, y, z};
  make_weights_contiguous(sides, shapes, onto, a);
  const std::array weights{data_of(sides[0]), data_of(sides[1]), data_of(sides[kOutputs])};
  Tensor result = sides[onto].emplace(allocate(a, shapes[onto], widened_dtype(a)));
  if (a.numel() == 0 || b.numel() == 0) return torch::stable::zero_(result);

  const Tensor dense = torch::stable::contiguous(normalizers);
  const contract::Job job{
      .kind = onto == kOutputs ? contract::JobKind::kOntoOutputs : contract::JobKind::kOntoOperand,
      .dtype = chosen.dtype,
      .dimensions =
          as_dimensions(geometry, a, b, nullptr, sides[0].value_or(a), sides[1].value_or(b)),
      .a = a.const_data_ptr(),
      .b = b.const_data_ptr(),
      .normalizers = data_of(dense),
      .x = weights[0],
      .y = weights[1],
      .z = weights[kOutputs],
      .result = result.mutable_data_ptr(),
      .user = chosen.user()};
  Backend(a).run(onto == 1 ? job.mirrored() : job);
  return result;
}

// For two batches of equally many matrices. The gradient of b has a further dimension after the
// batch, which the caller sums.
template <class Backend>
std::tuple<Tensor, Tensor> narrow_log_gradients(const Tensor& grad, const Tensor& a,
                                                const Tensor& b) {
  const Geometry geometry = check_operands(a, b);
  const Dtype dtype = check_dtype(a, kLog);
  check_like_output(grad, "grad", a, geometry);
  check_same_dtype(a, grad, "grad");
  TT_CHECK(a.dim() == 3 && b.dim() == 3 && a.size(0) == b.size(0) && a.numel() > 0 &&
               b.numel() > 0 && max(b.size(1), b.size(2)) <= kLongestNarrowSide &&
               a.scalar_type() == widened_dtype(a),
           "a and b must be batches of matrices in float32 or float64, with K and N from 1 to ",
           kLongestNarrowSide);
  const std::array dense{torch::stable::contiguous(a), torch::stable::contiguous(b),
                         torch::stable::contiguous(grad)};
  LogGradients job{dtype,
                   a.size(0),
                   a.size(1),
                   static_cast<int>(b.size(2)),
                   static_cast<int>(b.size(1)),
                   data_of(dense[0]),
                   data_of(dense[1]),
                   data_of(dense[2])};
  const Tensor of_a = allocate(a, a.sizes(), a.scalar_type());
  const Tensor of_b =
      allocate(a, {job.matrices, job.segments(), job.k, job.columns}, a.scalar_type());
  job.of_a = of_a.mutable_data_ptr();
  job.of_b = of_b.mutable_data_ptr();
  Backend(a).run(job);
  return {of_a, of_b};
}

}  // namespace tropical::ops
