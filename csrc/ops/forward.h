// One call of matmul or addmm: checks it, describes it as plain data, and hands it to a backend.
#pragma once

#include <torch/csrc/stable/ops.h>

#include <array>
#include <optional>
#include <string>
#include <tuple>

#include "../dispatch.h"
#include "../folding.h"
#include "allocation.h"
#include "checks.h"

namespace tropical::ops {

// For PyTorch's in-place operators that the stable ABI does not wrap.
template <class... Tensors>
void call_in_place(const char* name, const char* overload, const Tensors&... arguments) {
  std::array stack{torch::stable::detail::from(arguments)...};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(name, overload, stack.data(), TORCH_ABI_VERSION));
  torch::stable::detail::to<Tensor>(stack[0]);  // Releases the returned reference.
}

// Borrows its tensors. `c` is null for matmul.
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
    if (geometry_.k == 0) {  // The term that stood in for none cannot win.
      call_in_place("aten::clamp_max_", "Tensor", indices, scalar(kNoWinner, index_dtype));
    }
    return {values, indices};
  }

  // In the log semiring.
  std::tuple<Tensor, Tensor> values_and_normalizers() const {
    const Tensor values = allocate(a_, geometry_.output_shape, a_.scalar_type());
    const Tensor normalizers = allocate(a_, normalizers_shape(geometry_), widened_dtype(a_));
    if (values.numel() > 0) write_log(values, normalizers.mutable_data_ptr());
    return {values, normalizers};
  }

  // `values` is contiguous.
  void write(const Tensor& values, Indices indices = {}) const {
    if (values.numel() == 0) return;
    if (semiring_.number == kLog) return write_log(values, nullptr);
    Product product = as_product(values, indices);
    if (product.k > 0) return Backend::multiply(folded(product), a_);

    // No terms come to the same as one term, zero times zero.
    const Tensor zero = zero_of(product);
    product.k = 1;
    product.user = {};  // The stand-in's term of two equal entries is that entry.
    for (Operand* operand : {&product.a, &product.b}) {
      *operand = {zero.mutable_data_ptr(), operand->lines, 0, 0, {}};
      operand->batch.append(product.batches, 0);
    }
    Backend::multiply(product, a_);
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
    const typename Backend::Sums device(a_);
    if (geometry_.k == 0) return write_log_by_sums(device, values, normalizers);
    const Product product = folded(as_product(values, {}));
    try {
      if (!device.multiply_if_narrow(product, normalizers))
        write_log_by_sums(device, values, normalizers);
    } catch (const OutOfMemory&) {  // No result is written before the last allocation.
      if (!device.multiply_in_place(product, normalizers)) throw;
    }
  }

  void write_log_by_sums(const typename Backend::Sums& device, const Tensor& values,
                         void* normalizers) const {
    sums::Job job{.task = sums::Task::kLog,
                  .dtype = semiring_.dtype,
                  .dimensions = as_dimensions(geometry_, a_, b_, c_, a_, b_),
                  .a = a_.const_data_ptr(),
                  .b = b_.const_data_ptr(),
                  .c = c_ ? c_->const_data_ptr() : nullptr,
                  .normalizers = normalizers,
                  .result = values.mutable_data_ptr()};
    std::optional<Tensor> zero;
    if (geometry_.k == 0) {  // As in write().
      job.a = job.b = zero.emplace(scalar(-infinity<double>(), a_.scalar_type())).const_data_ptr();
      job.dimensions.pop_back();
      for (auto& [size, stride] : job.dimensions) {
        for (const auto role : {sums::kA, sums::kB, sums::kX, sums::kY}) stride.of[role] = 0;
      }
    }
    device.run(job);
  }

  Tensor scalar(double value, ScalarType dtype) const {
    return torch::stable::fill_(allocate(a_, {}, dtype), value);
  }

  Tensor zero_of(const Product& product) const {
    double value = 0;
    dispatch(product, [&](auto scoring) { value = static_cast<double>(widen(scoring.zero())); });
    // The stand-in for a sum takes a maximum, which leaves c as it is only beside its own zero.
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

}  // namespace tropical::ops
