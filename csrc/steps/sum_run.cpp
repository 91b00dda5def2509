#include "sum_run.h"

#include <cmath>

namespace tropical::steps {

SumRun::SumRun(const Network& network, const Path& path, const Rules& rules, sums::Job kind,
               Memory memory)
    : Binding(network, path, rules, std::move(memory)),
      kind_(std::move(kind)),
      places_(label_places()) {}

sums::Job SumRun::job_for(const Step& step, const View& a, const View& b, const View& x) const {
  const bool has_b = step.inputs[1] != kAbsent;
  const View output = view_of(step, nullptr);
  sums::Job job = kind_;
  job.a = a.data;
  job.b = has_b ? b.data : nullptr;
  for (const Labels* labels : {&step.layout, &step.summed}) {
    for (const int label : *labels) {
      sums::Offsets stride{};
      stride.of[sums::kA] = a.stride_of(label);
      stride.of[sums::kX] = x.stride_of(label);
      stride.of[sums::kB] = stride.of[sums::kY] = has_b ? b.stride_of(label) : 0;
      stride.of[sums::kOutput] = output.stride_of(label);
      job.dimensions.push_back({network().sizes[label], stride});
    }
  }
  return job;
}

sums::Job SumRun::forward(const Step& step) const {
  const auto [a, b] = inputs_of(step);
  sums::Job job = job_for(step, a, b, a);
  job.result = values_of(step);
  return job;
}

sums::Job SumRun::backward(const Step& step, int side, const Gradients& gradients) const {
  const int input = step.inputs[side];
  const Step* maker = schedule().step_making(input);
  const View gradient =
      maker == nullptr ? gradients.of_operands[input] : view_of(*maker, at(maker->offset, *maker));
  const std::array inputs = inputs_of(step);
  sums::Job job = job_for(step, inputs[side], inputs[1 - side], gradient);
  job.task = sums::Task::kOntoOperand;
  job.z = is_root(step) ? gradients.of_value : at(step.offset, step);
  job.result = const_cast<void*>(gradient.data);
  job.accumulates = maker == nullptr;
  return job;
}

sums::Draw SumRun::draw(const Step& step, Size columns, double most_block_sums) const {
  constexpr double kFewTerms = 256;
  const bool has_blocks = step.k > kFewTerms && step.entries <= real(columns);
  const double blocks = has_blocks ? lesser(std::sqrt(step.k), most_block_sums / step.entries) : 1;
  // No block is left empty.
  const auto terms = static_cast<Size>(step.k);
  const Size length = ceil_div(terms, greater<Size>(static_cast<Size>(blocks), 1));
  const auto [a, b] = inputs_of(step);
  sums::Draw draw{.a = a.data,
                  .b = step.inputs[1] == kAbsent ? nullptr : b.data,
                  .states = memory().states,
                  .columns = columns,
                  .terms = terms,
                  .entries = static_cast<Size>(step.entries),
                  .blocks = ceil_div(terms, length),
                  .known = static_cast<int>(step.layout.size())};
  for (const Labels* labels : {&step.layout, &step.summed}) {
    for (const int label : *labels) {
      draw.labels[draw.count++] = {network().sizes[label], a.stride_of(label), b.stride_of(label),
                                   places_[label].place, places_[label].is_open};
    }
  }
  return draw;
}

}  // namespace tropical::steps
