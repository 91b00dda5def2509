// The Viterbi operator, for any backend.
#pragma once

#include <algorithm>
#include <optional>
#include <tuple>

#include "chain/sequences.h"
#include "torch/checks.h"

namespace tropical::ops {

// torch_tropical/_chain brings a user's arguments into this form. A size may be 1 wherever
// emissions fixes it, and the number of families divides the batch.
struct SequenceTensors {
  Tensor emissions;        // batch x time x states
  Tensor transitions;      // families x (time - 1) x states x states
  OptionalTensor initial;  // batch x states
  OptionalTensor final;    // batch x states
  OptionalTensor lengths;  // batch, int64
};

inline void check_tensor(const Tensor& tensor, const char* name, int64_t rank) {
  check_readable(tensor, name);
  TT_CHECK(tensor.dim() == rank, name, " has shape ", shape_of(tensor), ", but must have ", rank,
           " dimensions");
}

inline void check_fits(const Tensor& tensor, const char* name, const Tensor& emissions,
                       ScalarType dtype, const std::vector<int64_t>& shape) {
  check_tensor(tensor, name, static_cast<int64_t>(shape.size()));
  TT_CHECK(tensor.device() == emissions.device(), name, " is on ", device_of(tensor),
           ", but must be on the device of emissions, ", device_of(emissions));
  TT_CHECK(tensor.scalar_type() == dtype, name, " is ", name_of(tensor.scalar_type()),
           ", but must be ", name_of(dtype));
  TT_CHECK(std::ranges::equal(tensor.sizes(), shape, broadcasts_to), name, " has shape ",
           shape_of(tensor), ", but must broadcast to [", joined(shape), "]");
}

inline Size stride_of(const Tensor& tensor, int dim) {
  return tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
}

inline StateScores as_end_scores(const OptionalTensor& tensor, const char* name,
                                 const Tensor& emissions) {
  if (!tensor) return {};
  check_fits(*tensor, name, emissions, emissions.scalar_type(),
             {emissions.size(0), emissions.size(2)});
  return {tensor->const_data_ptr(), stride_of(*tensor, 0), 0, stride_of(*tensor, 1)};
}

inline Transitions as_transitions(const Tensor& tensor, const Tensor& emissions) {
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

inline Sequences as_sequences(const SequenceTensors& tensors) {
  const auto& [emissions, transitions, initial, final, lengths] = tensors;
  check_tensor(emissions, "emissions", 3);
  TT_CHECK(emissions.size(1) > 0 && emissions.size(2) > 0, "emissions has shape ",
           shape_of(emissions), ", but needs at least one step and one state");
  const std::optional<Dtype> dtype = dtype_of(emissions);
  TT_CHECK(dtype && is_float(*dtype), "emissions is ", name_of(emissions.scalar_type()),
           ", but the accepted dtypes are float16, bfloat16, float32, float64");
  if (lengths) check_fits(*lengths, "lengths", emissions, ScalarType::Long, {emissions.size(0)});
  return {.dtype = *dtype,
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

template <class Backend>
std::tuple<Tensor, Tensor> viterbi(const Tensor& emissions, const Tensor& transitions,
                                   const OptionalTensor& initial, const OptionalTensor& final,
                                   const OptionalTensor& lengths) {
  const SequenceTensors tensors{emissions, transitions, initial, final, lengths};
  const Sequences sequences = as_sequences(tensors);
  const Tensor scores = allocate(emissions, {sequences.count}, emissions.scalar_type());
  const Tensor paths = allocate(emissions, {sequences.count, sequences.steps}, ScalarType::Long);
  if (sequences.count > 0) {
    Backend(emissions, "emissions is")
        .decode(
            {sequences, scores.mutable_data_ptr(), static_cast<Size*>(paths.mutable_data_ptr())},
            tensors);
  }
  return {scores, paths};
}

}  // namespace tropical::ops
