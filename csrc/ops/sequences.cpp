#include "sequences.h"

#include <algorithm>
#include <array>

#include "messages.h"

namespace tropical::ops {
namespace {

// In the order of Dtype.
constexpr std::array kFloats = {ScalarType::Float, ScalarType::Double, ScalarType::Half,
                                ScalarType::BFloat16};

void check_tensor(const Tensor& tensor, const char* name, int64_t rank) {
  TT_CHECK(tensor.defined(), name, " is None, but must be a tensor");
  int32_t layout = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_layout(tensor.get(), &layout));
  TT_CHECK(layout == aoti_torch_layout_strided(), name, " is not strided, but must be dense");
  TT_CHECK(tensor.dim() == rank, name, " has shape ", shape_of(tensor), ", but must have ", rank,
           " dimensions");
  int64_t bytes = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &bytes));
  TT_CHECK(bytes > 0 || tensor.numel() == 0, name, " has no storage");
}

void check_fits(const Tensor& tensor, const char* name, const Tensor& emissions, ScalarType dtype,
                const std::vector<int64_t>& shape) {
  check_tensor(tensor, name, static_cast<int64_t>(shape.size()));
  TT_CHECK(tensor.device() == emissions.device(), name, " is on ", device_of(tensor),
           ", but must be on the device of emissions, ", device_of(emissions));
  TT_CHECK(tensor.scalar_type() == dtype, name, " is ", name_of(tensor.scalar_type()),
           ", but must be ", name_of(dtype));
  const auto fits = [](int64_t size, int64_t wanted) { return size == wanted || size == 1; };
  TT_CHECK(std::ranges::equal(tensor.sizes(), shape, fits), name, " has shape ", shape_of(tensor),
           ", but must broadcast to [", joined(shape), "]");
}

Size stride_of(const Tensor& tensor, int dim) {
  return tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
}

StateScores as_end_scores(const OptionalTensor& tensor, const char* name, const Tensor& emissions) {
  if (!tensor) return {};
  check_fits(*tensor, name, emissions, emissions.scalar_type(),
             {emissions.size(0), emissions.size(2)});
  return {tensor->const_data_ptr(), stride_of(*tensor, 0), 0, stride_of(*tensor, 1)};
}

Transitions as_transitions(const Tensor& tensor, const Tensor& emissions) {
  check_tensor(tensor, "transitions", 4);
  const int64_t batch = emissions.size(0);
  const int64_t families = tensor.size(0);
  const bool divides = families > 0 && batch % families == 0;
  check_fits(
      tensor, "transitions", emissions, emissions.scalar_type(),
      {divides ? families : batch, emissions.size(1) - 1, emissions.size(2), emissions.size(2)});
  const Size family_stride = stride_of(tensor, 0);
  return {.data = tensor.const_data_ptr(),
          .sharers = divides && family_stride != 0 ? batch / families : batch,
          .family_stride = family_stride,
          .step_stride = stride_of(tensor, 1),
          .from_stride = stride_of(tensor, 2),
          .to_stride = stride_of(tensor, 3)};
}

}  // namespace

Sequences as_sequences(const SequenceTensors& tensors) {
  const auto& [emissions, transitions, initial, final, lengths] = tensors;
  check_tensor(emissions, "emissions", 3);
  TT_CHECK(emissions.size(1) > 0 && emissions.size(2) > 0, "emissions has shape ",
           shape_of(emissions), ", but needs at least one step and one state");
  const auto* const dtype = std::ranges::find(kFloats, emissions.scalar_type());
  TT_CHECK(dtype != kFloats.end(), "emissions is ", name_of(emissions.scalar_type()),
           ", but the accepted dtypes are float16, bfloat16, float32, float64");
  if (lengths) check_fits(*lengths, "lengths", emissions, ScalarType::Long, {emissions.size(0)});
  return {.dtype = static_cast<Dtype>(dtype - kFloats.begin()),
          .count = emissions.size(0),
          .steps = emissions.size(1),
          .states = emissions.size(2),
          .emissions = {emissions.const_data_ptr(), stride_of(emissions, 0),
                        stride_of(emissions, 1), stride_of(emissions, 2)},
          .transitions = as_transitions(transitions, emissions),
          .initial = as_end_scores(initial, "initial", emissions),
          .final = as_end_scores(final, "final", emissions),
          .lengths = lengths ? static_cast<const Size*>(lengths->const_data_ptr()) : nullptr,
          .length_stride = lengths ? stride_of(*lengths, 0) : 0};
}

}  // namespace tropical::ops
