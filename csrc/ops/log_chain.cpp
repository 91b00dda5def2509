#include "log_chain.h"

namespace tropical::ops {
namespace {

// The place of time, counted from the end.
constexpr size_t kInEmissions = 1;
constexpr size_t kInTransitions = 2;

void* at_step(const Tensor& tensor, Size step, size_t time_back) {
  const Size offset = step * stride_from_end(tensor, time_back);
  return const_cast<char*>(static_cast<const char*>(tensor.const_data_ptr())) +
         offset * static_cast<Size>(tensor.element_size());
}

// Of a tensor with time first. Null if it is empty.
void* at_step(const Tensor& tensor, Size step) {
  return tensor.numel() == 0 ? nullptr : at_step(tensor, step, tensor.dim() - 1);
}

}  // namespace

std::vector<int64_t> alphas_shape(const Tensor& initial, const Tensor& emissions) {
  check_readable(emissions, "emissions");
  TT_CHECK(emissions.dim() >= 2, "emissions lacks a dimension for time or for the states");
  std::vector<int64_t> shape(emissions.sizes().begin(), emissions.sizes().end());
  std::rotate(shape.begin(), shape.end() - 2, shape.end() - 1);
  check_widened(initial, "initial", emissions, {shape.data() + 1, shape.size() - 1});
  return shape;
}

Chain::Chain(const Tensor& alphas, const Tensor& transitions)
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

// The dimensions are the state reached, the batch from the innermost, and last the state left.
sums::Job Chain::product(Size step, const Tensor* emissions, const Tensor& y) const {
  sums::Job job{.task = sums::Task::kLog,
                .dtype = check_dtype(alphas_, kLog),
                .a = at_step(alphas_, greater<Size>(step - 1, 0)),
                .b = at_step(transitions_, greater<Size>(step - 1, 0), kInTransitions),
                .c = emissions == nullptr ? nullptr : at_step(*emissions, step, kInEmissions),
                .c_multiplies = true,
                .result = at_step(alphas_, step)};
  const auto add = [&](size_t in_alphas, size_t in_transitions) -> sums::Offsets& {
    sums::Offsets stride{};
    stride.of[sums::kB] = stride_from_end(transitions_, in_transitions);
    stride.of[sums::kY] = stride_from_end(y, in_transitions);
    const sums::Dimension dimension{size_from_end(alphas_.sizes(), in_alphas), stride};
    return job.dimensions.emplace_back(dimension).stride;
  };
  for (size_t back = 0; back + 1 < alphas_.sizes().size(); ++back) {
    const bool is_batch = back > 0;
    sums::Offsets& stride = add(back, is_batch ? back + kInTransitions : 0);
    stride.of[sums::kOutput] = stride_from_end(alphas_, back);
    if (is_batch) stride.of[sums::kA] = stride.of[sums::kX] = stride[sums::kOutput];
    if (emissions != nullptr) {
      stride.of[sums::kC] = stride_from_end(*emissions, is_batch ? back + kInEmissions : 0);
    }
  }
  sums::Offsets& left = add(0, 1);
  left.of[sums::kA] = left.of[sums::kX] = 1;
  return job;
}

sums::Job Chain::start(const Tensor& initial, const Tensor& emissions) const {
  sums::Job job = product(0, &emissions, transitions_);
  job.dimensions.pop_back();
  for (size_t back = 0; back < job.dimensions.size(); ++back) {
    sums::Offsets& stride = job.dimensions[back].stride;
    stride.of[sums::kA] = stride.of[sums::kX] = stride_from_end(initial, back);
  }
  job.a = initial.const_data_ptr();
  job.b = nullptr;
  return job;
}

sums::Job Chain::advance(Size step, const Tensor& emissions, const Tensor& normalizers) const {
  sums::Job job = product(step, &emissions, transitions_);
  job.normalizers = at_step(normalizers, step);
  return job;
}

sums::Job Chain::lower(Size step, const Tensor& shifts) const {
  const Size states = size_from_end(alphas_.sizes(), 0);
  sums::Dimensions dimensions{{states, {}}, {shifts.numel() / steps(), {}}};
  dimensions[0].stride.of[sums::kA] = dimensions[1].stride.of[sums::kShiftOfA] = 1;
  dimensions[1].stride.of[sums::kA] = states;
  return {.task = sums::Task::kLower,
          .dtype = check_dtype(alphas_, kLog),
          .dimensions = dimensions,
          .a = at_step(alphas_, step),
          .result = at_step(shifts, step)};
}

sums::Job Chain::retreat(Size step, const Tensor& normalizers, const Tensor& adjoints) const {
  sums::Job job = product(step, nullptr, transitions_);
  job.task = sums::Task::kOntoOperand;
  job.normalizers = at_step(normalizers, step);
  job.z = at_step(adjoints, step);
  job.result = at_step(adjoints, step - 1);
  job.accumulates = true;
  return job;
}

sums::Job Chain::onto_transitions(const Tensor& normalizers, const Tensor& adjoints,
                                  const Tensor& gradient) const {
  sums::Job job = retreat(1, normalizers, adjoints);
  job.dimensions = product(1, nullptr, gradient).dimensions;
  sums::Offsets time{};
  time.of[sums::kA] = time.of[sums::kX] = time.of[sums::kOutput] = alphas_.stride(0);
  time.of[sums::kB] = stride_from_end(transitions_, kInTransitions);
  time.of[sums::kY] = stride_from_end(gradient, kInTransitions);
  job.dimensions.push_back({steps() - 1, time});
  job.result = gradient.mutable_data_ptr();
  job.accumulates = false;
  return job.mirrored();
}

}  // namespace tropical::ops
