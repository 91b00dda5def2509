// What the operators of convolutions and of sparse products share.
//
// A Call checks the shapes of one call. It has output_shape() and index_dtype(). Its allocate()
// gives an array in the outputs' layout, perhaps with one more dimension, and run() computes the
// product.
#pragma once

#include <array>
#include <tuple>

#include "platform/cpu/huge_pages.h"
#include "structured/arrays.h"
#include "torch/checks.h"

namespace tropical::ops {

// One call of a structured product. It borrows its arguments.
template <class Call>
class StructuredProduct {
 public:
  StructuredProduct(const OptionalTensor& c, const Tensor& a, const Call& call,
                    const std::string& semiring)
      : c_(c), a_(a), call_(call), semiring_(choose_semiring(semiring, a)) {
    if (c) check_addend(*c, a, {.output_shape = call.output_shape()});
  }

  Tensor values() const { return compute({}, nullptr); }

  std::tuple<Tensor, Tensor> values_and_indices() const {
    check_has_indices(semiring_);
    const Tensor indices = call_.allocate(call_.output_shape(), call_.index_dtype());
    return {compute(as_indices(indices), nullptr), indices};
  }

  std::tuple<Tensor, Tensor> values_and_normalizers() const {
    check_shares_gradient(semiring_);
    const Tensor normalizers =
        call_.allocate(semiring_.normalizers_shape(call_.output_shape()), widened_dtype(a_));
    return {compute({}, normalizers.numel() > 0 ? data_of(normalizers) : nullptr), normalizers};
  }

 private:
  Tensor compute(Indices indices, void* normalizers) const {
    Tensor values = call_.allocate(call_.output_shape(), a_.scalar_type());
    if (values.numel() == 0) return values;
    call_.run({.semiring = semiring_.number,
               .dtype = semiring_.dtype,
               .user = semiring_.user(),
               .zero = zero(),
               .addend = data_of(c_),
               .to = {values.mutable_data_ptr(), indices, normalizers}},
              c_);
    return values;
  }

  double zero() const {
    if (semiring_.defined) return semiring_.defined->zero();
    double zero = -infinity<double>();
    dispatch(semiring_.dtype, semiring_.number,
             [&](auto scoring) { zero = static_cast<double>(widen(scoring.zero())); });
    return zero;
  }

  const OptionalTensor& c_;
  const Tensor& a_;
  const Call& call_;
  ChosenSemiring semiring_;
};

inline Tensor contiguous_as(const Tensor& tensor, ScalarType dtype) {
  if (tensor.scalar_type() == dtype) return torch::stable::contiguous(tensor);
  Tensor copy = allocate(tensor, tensor.sizes(), dtype);
  return torch::stable::copy_(copy, tensor);
}

// The arguments of a sum of weights, as weigh_terms in matmul.h takes them. It holds contiguous,
// widened copies of those that need one.
class StructuredWeights {
 public:
  StructuredWeights(const Tensor& normalizers, const Tensor& a, const Tensor& b,
                    std::array<OptionalTensor, 3> weights, int64_t onto,
                    const std::string& semiring, const std::vector<int64_t>& output_shape)
      : semiring_(choose_semiring(semiring, a)),
        onto_(static_cast<structured::Onto>(onto)),
        normalizers_(checked_normalizers(normalizers, a, output_shape)),
        a_(contiguous_as(a, widened_dtype(a))),
        b_(contiguous_as(b, widened_dtype(a))),
        weights_(std::move(weights)) {
    const std::array<Shape, 3> shapes{a.sizes(), b.sizes(), output_shape};
    make_weights_contiguous(weights_, shapes, onto, a);
    result_ = allocate(a, shapes.at(onto), widened_dtype(a));
    has_terms_ = a.numel() > 0 && b.numel() > 0 && std::ranges::count(output_shape, 0) == 0;
  }

  // Calls run(arrays, onto), unless there are no terms.
  template <class Run>
  Tensor sum(const Run& run) {
    if (!has_terms_) return torch::stable::zero_(result_);
    run(structured::WeightArrays{semiring_.dtype, semiring_.user(), a_.const_data_ptr(),
                                 b_.const_data_ptr(), normalizers_.const_data_ptr(),
                                 data_of(weights_[0]), data_of(weights_[1]), data_of(weights_[2]),
                                 result_.mutable_data_ptr()},
        onto_);
    return result_;
  }

 private:
  Tensor checked_normalizers(const Tensor& normalizers, const Tensor& a,
                             const std::vector<int64_t>& output_shape) const {
    check_shares_gradient(semiring_);
    check_widened(normalizers, "normalizers", a, semiring_.normalizers_shape(output_shape));
    return torch::stable::contiguous(normalizers);
  }

  ChosenSemiring semiring_;
  structured::Onto onto_;
  Tensor normalizers_;
  Tensor a_;
  Tensor b_;
  std::array<OptionalTensor, 3> weights_;
  Tensor result_;
  bool has_terms_;
};

// One operand's half of a backward pass.
class ScatteredGradient {
 public:
  // At most `senders` outputs add to one entry of the gradient, which has these strides.
  ScatteredGradient(const OptionalTensor& amounts, const Tensor& operand, Shape strides,
                    Shape output_shape, Size senders)
      : dtype_(widened_dtype(operand)) {
    if (!amounts) {
      sums_ = allocate(operand, {0}, dtype_);
      return;
    }
    check_widened(*amounts, "a gradient", operand, output_shape);
    const ScalarType dtype = senders > kLongestRunningSum ? ScalarType::Double : dtype_;
    sums_ = allocate(operand, operand.sizes(), strides, dtype);
    if (sums_.is_cpu())
      cpu::prefer_huge_pages(data_of(sums_), sums_.numel() * sums_.element_size());
    torch::stable::zero_(sums_);
    gradient_ = {amounts->const_data_ptr(), sums_.mutable_data_ptr(), dtype == ScalarType::Double};
  }

  const structured::Gradient& gradient() const { return gradient_; }

  Tensor result() const {
    if (sums_.scalar_type() == dtype_) return sums_;
    Tensor rounded = allocate(sums_, sums_.sizes(), sums_.strides(), dtype_);
    return torch::stable::copy_(rounded, sums_);
  }

 private:
  ScalarType dtype_;
  Tensor sums_;
  structured::Gradient gradient_{};
};

inline void check_indices(const Tensor& indices, const Tensor& like,
                          const std::vector<int64_t>& output_shape) {
  check_like_output(indices, "indices", like, {.output_shape = output_shape});
  check_index_dtype(indices.scalar_type(), 0);
}

}  // namespace tropical::ops
