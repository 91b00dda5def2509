// The private operator that runs a tensor network's steps as sums.
//
// Floats are in the log semiring. An entry of int32, int64 or complex128 stands for two integers of
// half its width, a value and its count. With `grad` the steps then run backwards, and add to the
// operands' `gradients`. With `states`, of shape (summed labels, samples, *output), they draw
// samples instead.
#pragma once

#include "../steps/sum_run.h"
#include "allocation.h"
#include "steps.h"

namespace tropical::ops {

sums::Job kind_of_sum(const Tensor& value, int64_t modulus);

steps::Gradients bind_gradients(const Network& network, const Tensor& value, const Tensor& grad,
                                const std::vector<Tensor>& gradients);

// Keeping the normalizers would take three times the memory of the values, so they are found anew.
template <class Sums>
void pass_back(const Sums& device, const steps::SumRun& run, const steps::Step& step,
               const steps::Gradients& gradients, const Tensor& like, Size scratch_bytes) {
  const Tensor normalizers =
      allocate(like, {static_cast<Size>(step.entries), kNormalizerSize}, like.scalar_type());
  const auto with_normalizers = [&](sums::Job job) {
    job.normalizers = normalizers.mutable_data_ptr();
    device.run(job, scratch_bytes);
  };
  with_normalizers(run.forward(step));
  for (int side = 0; side < 2 && step.inputs[side] != steps::kAbsent; ++side) {
    with_normalizers(run.backward(step, side, gradients));
  }
}

template <class Sums>
void draw_states(const Sums& device, const steps::SumRun& run, const steps::Step& step,
                 Size samples, const Tensor& value, Size scratch_bytes) {
  const Size sum_bytes = kNormalizerSize * static_cast<Size>(value.element_size());
  sums::Draw draw = run.draw(step, samples * value.numel(), real(scratch_bytes) / real(sum_bytes));
  Scratch scratch(value);
  if (draw.blocks > 1) draw.block_sums = scratch(draw.entries * draw.blocks * sum_bytes);
  device.draw(draw, check_dtype(value, kLog));
}

template <class Sums>
std::tuple<int64_t, double> sum_steps(const Tensor& arena, const Tensor& value,
                                      const std::optional<Tensor>& states,
                                      const std::optional<Tensor>& grad,
                                      const std::vector<Tensor>& gradients,
                                      const std::vector<Tensor>& operands, const Tensor& structure,
                                      const Tensor& pairs, int64_t modulus,
                                      int64_t longest_narrow_k, double least_product_terms,
                                      int64_t scratch_bytes, int64_t first, double enough_terms) {
  const Network network = decode_network(numbers_in(structure));
  const sums::Job kind = kind_of_sum(value, modulus);
  const bool returns = states || grad;
  TT_CHECK(!returns || is_float(kind.dtype), "counting has no gradients and no samples");
  const Size samples = states && states->dim() > 1 ? states->size(1) : 1;
  const steps::Rules rules{static_cast<int>(value.element_size()), longest_narrow_k,
                           least_product_terms, 0, returns};
  const steps::SumRun run(network, decode_path(numbers_in(pairs), network), rules, kind,
                          bind_memory(network, operands, arena, value, states, samples));
  const auto bound = grad ? bind_gradients(network, value, *grad, gradients) : steps::Gradients{};
  const Sums device(value);
  const auto sum = [&](const steps::Step& step, bool is_back) {
    if (!is_back) {
      device.run(run.forward(step), scratch_bytes);
    } else if (grad) {
      pass_back(device, run, step, bound, value, scratch_bytes);
    } else if (step.k > 1 && samples > 0) {
      draw_states(device, run, step, samples, value, scratch_bytes);
    }
    return !is_back || grad ? step.terms() : 0;
  };
  return run_stretch(run.schedule(), arena, returns, first, enough_terms, sum);
}

}  // namespace tropical::ops
