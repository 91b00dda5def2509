// Turns a job into rules, for any device. A device has:
//   Workspace workspace
//   sum(rule, layout)                  and sum_strided, which never takes tiles
//   copy(body, dimensions, from, to)   calls body.write(at, body.read(at)), chiefly in these roles
//   multiply(panels), split_terms<Real>(shape), Real<S> and kCosts<S>, for factored.h
#pragma once

#include <utility>

#include "../out_of_memory.h"
#include "counting.h"
#include "factored.h"

namespace tropical::sums {

// Half precision is widened first, so that the rules need no version for it.
template <class Device>
Job with_a_widened(Job job, Device& device) {
  auto* const copy =
      device.workspace.template take<float>(make_contiguous(job.dimensions, kScratch, {kA}));
  device.copy(Widening<float>{{const_cast<void*>(job.a), job.dtype}, copy},
              having(job.dimensions, kA), kA, kScratch);
  for (auto& [size, stride] : job.dimensions) stride.of[kA] = std::exchange(stride.of[kScratch], 0);
  job.a = copy;
  return job;
}

template <class S, class Rule, class Device>
void sum_weighted(const Rule& rule, const Job& job, Face face, Device& device) {
  const Layout layout(job.dimensions, face);
  std::optional<Factored<S, Device>> factored;
  try {
    if (Factored<S, Device>::is_worthwhile(layout, device)) {
      factored.emplace(device, job.dimensions, face, rule.a, rule.b);
    }
  } catch (const OutOfMemory&) {
    device.workspace.most_bytes = 0;
  }
  factored ? factored->run(rule) : device.sum(rule, layout);
}

template <class S, class Device>
void run_floats(const Job& job, Device& device) {
  const auto floats = [](const void* data) { return static_cast<S*>(const_cast<void*>(data)); };
  S* const a = floats(job.a);
  auto* const normalizers = static_cast<Normalizer<S>*>(job.normalizers);
  const WeightsRule<S> weights{{},
                               a,
                               floats(job.b),
                               normalizers,
                               floats(job.x),
                               floats(job.y),
                               floats(job.z),
                               floats(job.result),
                               job.accumulates,
                               {}};
  if (job.task == Task::kLog) {
    const Outputs<S> outputs{
        {job.result, job.dtype}, normalizers, {floats(job.c), job.dtype}, job.c_multiplies};
    sum_weighted<S>(LogRule<S>{{}, a, weights.b, outputs, {}}, job, kOutputFace, device);
  } else if (job.task == Task::kOntoOutputs) {
    sum_weighted<S>(OntoOutputs<S>{weights}, job, kOutputFace, device);
  } else if (job.task == Task::kOntoOperand) {
    sum_weighted<S>(OntoOperand<S>{weights}, job, kOperandFace, device);
  } else {
    device.sum_strided(MaximumRule<S>{{}, a, weights.result, {}},
                       Layout(job.dimensions, kShiftFace));
    device.copy(Lowering<S>{a, weights.result}, having(job.dimensions, kA), kA, kA);
  }
}

template <class Integer, class Device>
void run_counting(const Job& job, Device& device) {
  using Entry = Counted<Integer>;
  device.sum(CountingRule<Integer>{{},
                                   static_cast<const Entry*>(job.a),
                                   static_cast<const Entry*>(job.b),
                                   static_cast<Entry*>(job.result),
                                   job.modulus},
             Layout(job.dimensions, kOutputFace));
}

template <class Device>
void run_on(Device& device, Job job) {
  if (job.dtype == Dtype::kInt16) return run_counting<short>(job, device);
  if (job.dtype == Dtype::kInt32) return run_counting<int>(job, device);
  if (job.dtype == Dtype::kInt64) return run_counting<Size>(job, device);
  if (job.dtype == Dtype::kFloat64) return run_floats<double>(job, device);
  if (job.dtype != Dtype::kFloat32) {
    for (int side = 0; side < 2; ++side) job = with_a_widened(job, device).mirrored();
  }
  run_floats<float>(job, device);
}

}  // namespace tropical::sums
