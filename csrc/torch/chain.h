// The operators on sequences, for any backend: Viterbi decoding, and the forward algorithm.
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

inline StateScores as_end_scores(const OptionalTensor& tensor, const char* name,
                                 const Tensor& emissions) {
  if (!tensor) return {};
  check_fits(*tensor, name, emissions, emissions.scalar_type(),
             {emissions.size(0), emissions.size(2)});
  return {tensor->const_data_ptr(), stride_from_end(*tensor, 1), 0, stride_from_end(*tensor, 0)};
}

inline Transitions as_transitions(const Tensor& tensor, const Tensor& emissions) {
  check_tensor(tensor, "transitions", 4);
  const int64_t batch = emissions.size(0);
  const int64_t families = tensor.size(0);
  const bool divides = families > 0 && batch % families == 0;
  check_fits(
      tensor, "transitions", emissions, emissions.scalar_type(),
      {divides ? families : batch, emissions.size(1) - 1, emissions.size(2), emissions.size(2)});
  const Size family_stride = stride_from_end(tensor, 3);
  return {.data = tensor.const_data_ptr(),
          .sharers = divides && family_stride != 0 ? batch / families : batch,
          .family_stride = family_stride,
          .step_stride = stride_from_end(tensor, 2),
          .from_stride = stride_from_end(tensor, 1),
          .to_stride = stride_from_end(tensor, 0)};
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
          .emissions = {emissions.const_data_ptr(), stride_from_end(emissions, 2),
                        stride_from_end(emissions, 1), stride_from_end(emissions, 0)},
          .transitions = as_transitions(transitions, emissions),
          .initial = as_end_scores(initial, "initial", emissions),
          .final = as_end_scores(final, "final", emissions),
          .lengths = lengths ? static_cast<const Size*>(lengths->const_data_ptr()) : nullptr,
          .length_stride = lengths ? stride_from_end(*lengths, 0) : 0};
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

// The forward algorithm takes a log product for each step in time.
// `emissions` is (*batch, time, states) and `initial` (*batch, states). `transitions` is
// (*batch, time - 1, states, states), where any but the last two sizes may be 1. All are float32
// or float64. The alphas and their normalizers have time first.

// The dimension of time, counted from the last.
constexpr size_t kInEmissions = 1;
constexpr size_t kInTransitions = 2;

inline void* at_step(const Tensor& tensor, Size step, size_t time_back) {
  const Size offset = step * stride_from_end(tensor, time_back);
  return static_cast<char*>(data_of(tensor)) + offset * static_cast<Size>(tensor.element_size());
}

// Of a tensor with time first. Null if it is empty.
inline void* at_step(const Tensor& tensor, Size step) {
  return tensor.numel() == 0 ? nullptr : at_step(tensor, step, tensor.dim() - 1);
}

// Checks both tensors, and returns (time, *batch, states).
inline std::vector<int64_t> alphas_shape(const Tensor& initial, const Tensor& emissions) {
  check_readable(emissions, "emissions");
  TT_CHECK(emissions.dim() >= 2, "emissions lacks a dimension for time or for the states");
  std::vector<int64_t> shape(emissions.sizes().begin(), emissions.sizes().end());
  std::rotate(shape.begin(), shape.end() - 2, shape.end() - 1);
  check_widened(initial, "initial", emissions, {shape.data() + 1, shape.size() - 1});
  return shape;
}

// Describes a step as a product of the alphas before it and its transitions.
class Chain {
 public:
  Chain(const Tensor& alphas, const Tensor& transitions)
      : alphas_(alphas), transitions_(transitions) {
    check_readable(transitions, "transitions");
    TT_CHECK(alphas.dim() >= 2 && alphas.scalar_type() == widened_dtype(alphas),
             "a chain needs time and states, in float32 or float64");
    std::vector<int64_t> shape(alphas.sizes().begin() + 1, alphas.sizes().end());
    shape.insert(shape.end() - 1, {steps() - 1, shape.back()});
    for (size_t back = kInTransitions; back < shape.size(); ++back) {
      if (size_from_end(transitions.sizes(), back) == 1) shape[shape.size() - 1 - back] = 1;
    }
    check_widened(transitions, "transitions", alphas, shape);
  }

  Size steps() const { return alphas_.size(0); }

  // Computes the alphas of step 0.
  contract::Job start(const Tensor& initial, const Tensor& emissions,
                      const Tensor& normalizers) const {
    contract::Job job = forward_step(0, emissions, normalizers);
    job.dimensions.pop_back();
    for (size_t back = 0; back < job.dimensions.size(); ++back) {
      contract::AllOffsets& stride = job.dimensions[back].stride;
      stride.of[kA] = stride.of[kX] = stride_from_end(initial, back);
    }
    job.a = initial.const_data_ptr();
    job.b = nullptr;
    return job;
  }

  contract::Job forward_step(Size step, const Tensor& emissions, const Tensor& normalizers) const {
    contract::Job job = product(step, &emissions, transitions_);
    job.normalizers = at_step(normalizers, step);
    return job;
  }

  // Subtracts from a step's alphas their maximum, which goes to `shifts`.
  contract::Job lower(Size step, const Tensor& shifts) const {
    const Size states = size_from_end(alphas_.sizes(), 0);
    contract::Dimensions dimensions{{states, {}}, {shifts.numel() / steps(), {}}};
    dimensions[0].stride.of[kA] = dimensions[1].stride.of[kShiftOfA] = 1;
    dimensions[1].stride.of[kA] = states;
    return {.kind = contract::JobKind::kLower,
            .dtype = check_dtype(alphas_, kLog),
            .dimensions = dimensions,
            .a = at_step(alphas_, step),
            .result = at_step(shifts, step)};
  }

  // Adds to the adjoints of the step before.
  contract::Job backward_step(Size step, const Tensor& normalizers, const Tensor& adjoints) const {
    contract::Job job = product(step, nullptr, transitions_);
    job.kind = contract::JobKind::kOntoOperand;
    job.normalizers = at_step(normalizers, step);
    job.z = at_step(adjoints, step);
    job.result = at_step(adjoints, step - 1);
    job.accumulates = true;
    return job;
  }

  contract::Job onto_transitions(const Tensor& normalizers, const Tensor& adjoints,
                                 const Tensor& gradient) const {
    contract::Job job = backward_step(1, normalizers, adjoints);
    job.dimensions = product(1, nullptr, gradient).dimensions;
    contract::AllOffsets time{};
    time.of[kA] = time.of[kX] = time.of[kOutput] = alphas_.stride(0);
    time.of[kB] = stride_from_end(transitions_, kInTransitions);
    time.of[kY] = stride_from_end(gradient, kInTransitions);
    job.dimensions.push_back({steps() - 1, time});
    job.result = gradient.mutable_data_ptr();
    job.accumulates = false;
    return job.mirrored();
  }

 private:
  // The dimensions are the state reached, the batch from the innermost, and last the state left.
  contract::Job product(Size step, const Tensor* emissions, const Tensor& y) const {
    contract::Job job{.dtype = check_dtype(alphas_, kLog),
                      .a = at_step(alphas_, max<Size>(step - 1, 0)),
                      .b = at_step(transitions_, max<Size>(step - 1, 0), kInTransitions),
                      .c = emissions == nullptr ? nullptr : at_step(*emissions, step, kInEmissions),
                      .c_multiplies = true,
                      .result = at_step(alphas_, step)};
    const auto add = [&](size_t in_alphas, size_t in_transitions) -> contract::AllOffsets& {
      contract::AllOffsets stride{};
      stride.of[kB] = stride_from_end(transitions_, in_transitions);
      stride.of[kY] = stride_from_end(y, in_transitions);
      const contract::Dimension dimension{size_from_end(alphas_.sizes(), in_alphas), stride};
      return job.dimensions.emplace_back(dimension).stride;
    };
    for (size_t back = 0; back + 1 < alphas_.sizes().size(); ++back) {
      const bool is_batch = back > 0;
      contract::AllOffsets& stride = add(back, is_batch ? back + kInTransitions : 0);
      stride.of[kOutput] = stride_from_end(alphas_, back);
      if (is_batch) stride.of[kA] = stride.of[kX] = stride[kOutput];
      if (emissions != nullptr) {
        stride.of[kC] = stride_from_end(*emissions, is_batch ? back + kInEmissions : 0);
      }
    }
    contract::AllOffsets& left = add(0, 1);
    left.of[kA] = left.of[kX] = 1;
    return job;
  }

  const Tensor& alphas_;
  const Tensor& transitions_;
};

// Returns the alphas, the shifts and the normalizers. Alphas are lowered every few steps, or their
// rounding would grow with the length: the true ones are higher by the finite shifts so far.
template <class Backend>
std::tuple<Tensor, Tensor, Tensor> log_chain(const Tensor& initial, const Tensor& emissions,
                                             const Tensor& transitions, bool with_normalizers) {
  constexpr Size kStepsBetweenShifts = 8;
  std::vector<int64_t> shape = alphas_shape(initial, emissions);
  const ScalarType dtype = emissions.scalar_type();
  const Tensor alphas = allocate(emissions, shape, dtype);
  Tensor shifts = allocate(emissions, {shape.data(), shape.size() - 1}, dtype);
  shape.push_back(with_normalizers ? kNormalizerSize : 0);
  const Tensor normalizers = allocate(emissions, shape, dtype);
  const Chain chain(alphas, transitions);
  torch::stable::zero_(shifts);
  if (alphas.numel() == 0) return {alphas, shifts, normalizers};

  Backend backend(emissions);
  backend.run(chain.start(initial, emissions, normalizers));
  for (Size step = 1; step < chain.steps(); ++step) {
    if (step % kStepsBetweenShifts == 1) backend.run(chain.lower(step - 1, shifts));
    backend.run(chain.forward_step(step, emissions, normalizers));
  }
  return {alphas, shifts, normalizers};
}

// Takes the gradient of the alphas. Returns those of the emissions, with time first, and of the
// transitions.
template <class Backend>
std::tuple<Tensor, Tensor> log_chain_backward(const Tensor& grad, const Tensor& alphas,
                                              const Tensor& normalizers, const Tensor& transitions,
                                              bool want_transitions) {
  check_readable(alphas, "alphas");
  std::vector<int64_t> shape(alphas.sizes().begin(), alphas.sizes().end());
  check_widened(grad, "grad", alphas, shape);
  Tensor adjoints = allocate(alphas, shape, alphas.scalar_type());
  shape.push_back(kNormalizerSize);
  check_widened(normalizers, "normalizers", alphas, shape);
  const Tensor dense_alphas = torch::stable::contiguous(alphas);
  const Tensor dense_normalizers = torch::stable::contiguous(normalizers);
  const Chain chain(dense_alphas, transitions);
  torch::stable::copy_(adjoints, grad);
  Tensor gradient = want_transitions ? allocate(alphas, transitions.sizes(), alphas.scalar_type())
                                     : allocate(alphas, {0}, alphas.scalar_type());
  if (alphas.numel() == 0 || chain.steps() == 1) return {adjoints, torch::stable::zero_(gradient)};

  Backend backend(alphas);
  for (Size step = chain.steps(); --step > 0;) {
    backend.run(chain.backward_step(step, dense_normalizers, adjoints));
  }
  if (want_transitions) backend.run(chain.onto_transitions(dense_normalizers, adjoints, gradient));
  return {adjoints, gradient};
}

}  // namespace tropical::ops
