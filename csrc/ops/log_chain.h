// The private operators for the forward algorithm, a log product for each step in time.
//
// `emissions` is (*batch, time, states) and `initial` (*batch, states). `transitions` is
// (*batch, time - 1, states, states), where any but the last two sizes may be 1. All are float32
// or float64. The alphas and their normalizers have time first.
#pragma once

#include <tuple>

#include "log_weights.h"

namespace tropical::ops {

// Describes a step as a product of the alphas before it and its transitions.
class Chain {
 public:
  Chain(const Tensor& alphas, const Tensor& transitions);

  Size steps() const { return alphas_.size(0); }

  // The alphas of step 0, and of a later step.
  sums::Job start(const Tensor& initial, const Tensor& emissions) const;
  sums::Job advance(Size step, const Tensor& emissions, const Tensor& normalizers) const;
  sums::Job lower(Size step, const Tensor& shifts) const;

  // Adds to the adjoints of the step before.
  sums::Job retreat(Size step, const Tensor& normalizers, const Tensor& adjoints) const;
  sums::Job onto_transitions(const Tensor& normalizers, const Tensor& adjoints,
                             const Tensor& gradient) const;

 private:
  sums::Job product(Size step, const Tensor* emissions, const Tensor& y) const;

  const Tensor& alphas_;
  const Tensor& transitions_;
};

// (time, *batch, states), after checking the two.
std::vector<int64_t> alphas_shape(const Tensor& initial, const Tensor& emissions);

// Returns the alphas, the shifts and the normalizers. Alphas are lowered every few steps, or their
// rounding would grow with the length: the true ones are higher by the finite shifts so far.
template <class Sums>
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

  const Sums device(emissions);
  sums::Job start = chain.start(initial, emissions);
  start.normalizers = with_normalizers ? normalizers.mutable_data_ptr() : nullptr;
  device.run(start);
  for (Size step = 1; step < chain.steps(); ++step) {
    if (step % kStepsBetweenShifts == 1) device.run(chain.lower(step - 1, shifts));
    device.run(chain.advance(step, emissions, normalizers));
  }
  return {alphas, shifts, normalizers};
}

// From the gradient of the alphas, those of the emissions, with time first, and of the transitions.
template <class Sums>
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

  const Sums device(alphas);
  for (Size step = chain.steps(); --step > 0;) {
    device.run(chain.retreat(step, dense_normalizers, adjoints));
  }
  if (want_transitions) device.run(chain.onto_transitions(dense_normalizers, adjoints, gradient));
  return {adjoints, gradient};
}

}  // namespace tropical::ops
