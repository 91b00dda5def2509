#include "sum_steps.h"

#include "../sums/counting.h"

namespace tropical::ops {

sums::Job kind_of_sum(const Tensor& value, int64_t modulus) {
  const ScalarType dtype = value.scalar_type();
  if (dtype == widened_dtype(value)) {
    return {.task = sums::Task::kLog, .dtype = check_dtype(value, kLog)};
  }
  TT_CHECK(
      dtype == ScalarType::Int || dtype == ScalarType::Long || dtype == ScalarType::ComplexDouble,
      "steps cannot be summed in ", name_of(dtype));
  TT_CHECK(modulus >= 0 && modulus < sums::kCountLimit, "the modulus is out of range");
  const Dtype wide = dtype == ScalarType::Long ? Dtype::kInt32 : Dtype::kInt64;
  return {.task = sums::Task::kCount,
          .dtype = dtype == ScalarType::Int ? Dtype::kInt16 : wide,
          .modulus = static_cast<unsigned>(modulus)};
}

steps::Gradients bind_gradients(const Network& network, const Tensor& value, const Tensor& grad,
                                const std::vector<Tensor>& gradients) {
  const auto is_alike = [&](const Tensor& x) {
    return x.scalar_type() == value.scalar_type() && x.device() == value.device();
  };
  check_readable(grad, "grad");
  TT_CHECK(is_alike(grad) && grad.is_contiguous() && grad.numel() == value.numel(),
           "grad must be contiguous, and like the value");
  TT_CHECK(gradients.size() == network.inputs.size(), "the network has other operands");
  steps::Gradients bound{grad.const_data_ptr(), {}};
  for (size_t position = 0; position < gradients.size(); ++position) {
    bound.of_operands.push_back(view_of(gradients[position], network.inputs[position], network));
    TT_CHECK(is_alike(gradients[position]), "the gradients must be like the value");
  }
  return bound;
}

}  // namespace tropical::ops
