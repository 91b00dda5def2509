// Describes a small step as the jobs of small_jobs.h.
#include <ranges>

#include "network/executor.h"

namespace tropical::network {

SmallJob PlacedJob::in(std::span<char* const> buffers) const {
  SmallJob bound = job;
  for (int i = 0; i < SmallJob::kArrays; ++i) bound.arrays[i] = arrays[i].in(buffers);
  bound.indices = static_cast<unsigned char*>(indices.in(buffers));
  return bound;
}

bool Executor::has_small_offsets(const Step& step) const {
  const auto is_near = [&](const View& view) {
    double reach = real(view.plane_bytes) * real(reducer_.planes);
    for (const auto& [label, stride] : view.strides) {
      reach += real(stride) * real(network_.sizes[label] - 1);
    }
    return reach < highest<int>();
  };
  return step.entries * step.k * real(scheduled_.settings.entry_bytes) < highest<int>() &&
         std::ranges::all_of(
             step.inputs,
             [&](int input) {
               return input == kAbsent || input >= schedule_.operands ||
                      (is_near(scheduled_.operands[input]) &&
                       (scheduled_.gradients.empty() || is_near(scheduled_.gradients[input])));
             });
}

PlacedJob Executor::small_job(const Labels& results, const Labels& terms,
                              const std::array<const View*, SmallJob::kArrays>& arrays,
                              std::vector<SmallAxis>& axes) const {
  PlacedJob placed{.job = {.results = static_cast<int>(entries_of(results, network_)),
                           .terms = static_cast<int>(entries_of(terms, network_)),
                           .first_axis = static_cast<int>(axes.size())}};
  const Size plane_entry_bytes = scheduled_.settings.entry_bytes / reducer_.planes;
  for (int i = 0; i < SmallJob::kArrays; ++i) {
    if (arrays[i] == nullptr) continue;
    placed.arrays[i] = arrays[i]->start;
    placed.job.plane_strides[i] = static_cast<int>(arrays[i]->plane_bytes / plane_entry_bytes);
  }
  const auto append = [&](const Labels& labels) {
    IndexSpace<4, SmallJob::kMostAxes, int> space{};
    for (const int label : std::views::reverse(labels)) {
      Offsets<4> stride{};
      for (int i = 0; i < 4; ++i) stride.of[i] = arrays[i] ? arrays[i]->stride_of(label) : 0;
      space.append(network_.sizes[label], stride);
    }
    for (const auto& [size, stride] : std::span(space.axes, space.rank)) {
      SmallAxis& axis = axes.emplace_back(size);
      std::ranges::copy(stride.of, axis.stride.of);
    }
    return static_cast<unsigned char>(space.rank);
  };
  placed.job.result_rank = append(results);
  placed.job.term_rank = append(terms);
  return placed;
}

PlacedJob Executor::small_job(const Step& step, SmallJob::Kind kind,
                              std::vector<SmallAxis>& axes) const {
  const auto [a, b] = inputs_of(step);
  const View values = view_of(step, values_of(step));
  const View gradient = gradient_of(step);
  const bool normalizes = kind == SmallJob::Kind::kNormalize;
  PlacedJob placed = small_job(step.layout, step.summed,
                               {&a, step.inputs[1] == kAbsent ? nullptr : &b, &values, nullptr,
                                normalizes ? &gradient : nullptr},
                               axes);
  placed.job.kind = kind;
  placed.indices = index_address(step);
  return placed;
}

PlacedJob Executor::small_gradient(const Step& step, int side, std::vector<SmallAxis>& axes) const {
  const std::array inputs = inputs_of(step);
  const View* const other = step.inputs[1] == kAbsent ? nullptr : &inputs[1 - side];
  const View values = view_of(step, values_of(step));
  const View given = gradient_of(step);
  const View gradient = gradient_of_input(step, side);
  const Labels all = chained({step.summed, step.layout});
  const auto is_own = std::bind_front(&View::has, &gradient);
  const bool is_log = reducer_.number == kLog;
  using Arrays = std::array<const View*, SmallJob::kArrays>;
  PlacedJob placed = small_job(filtered(all, is_own), filtered(all, std::not_fn(is_own)),
                               is_log ? Arrays{&inputs[side], other, &values, &gradient, &given}
                                      : Arrays{&given, other, &gradient},
                               axes);
  placed.job.kind = is_log ? SmallJob::Kind::kOntoFirst : SmallJob::Kind::kReduce;
  placed.job.accumulates = step.inputs[side] < schedule_.operands;
  placed.job.is_backward = true;
  return placed;
}

}  // namespace tropical::network
