// Orders the steps, and places their results and indices in one buffer.
//
// Results lie on two stacks that grow towards each other, a step's on the one and its inputs' on
// the other. When a step runs its inputs are on top, so they are freed at once and no gap is ever
// left.
#include <cmath>
#include <ranges>

#include "network/checkpoints.h"

namespace tropical::network {
namespace {

constexpr Size kLeastAlignment = 16;
constexpr Size kLineAlignment = 128;
constexpr double kLargeBuffer = 8192;

int index_width(const Step& step) {
  if (step.k == 1) return 0;
  if (step.k <= 0x1p8 && !step.is_product) return 1;
  if (step.k <= 0x1p15) return 2;
  return step.k <= 0x1p31 ? 4 : 8;
}

void place_values(Schedule& schedule, double entry_bytes) {
  const int count = static_cast<int>(schedule.steps.size());
  const auto room = [&](int position) {
    return position <= 0 ? 0 : room_for(schedule.steps[position].entries * entry_bytes);
  };
  std::vector<double> peaks(count);
  // The input whose peak exceeds its result by more goes first, as in Sethi and Ullman's order.
  const auto in_order = [&](int position) {
    std::vector<int> sources = schedule.sources(position);
    std::ranges::sort(sources, {},
                      [&](int source) { return std::pair(room(source) - peaks[source], source); });
    return sources;
  };
  for (int position = count; position-- > 0;) {
    double held = 0;
    for (const int source : in_order(position)) {
      peaks[position] = max(peaks[position], held + peaks[source]);
      held += room(source);
    }
    peaks[position] = max(peaks[position], held + room(position));
  }
  schedule.value_bytes = peaks[0];

  struct Visit {
    int position;
    int side;
    bool inputs_are_ready;
  };
  std::vector<Visit> visits{{0, 0, false}};
  std::array<double, 2> heights{};
  while (!visits.empty()) {
    const auto [position, side, inputs_are_ready] = visits.back();
    visits.pop_back();
    if (!inputs_are_ready) {
      visits.push_back({position, side, true});
      const std::vector<int> sources = in_order(position);
      for (const int source : std::views::reverse(sources))
        visits.push_back({source, 1 - side, false});
      continue;
    }
    heights[side] += room(position);
    for (const int source : schedule.sources(position)) heights[1 - side] -= room(source);
    schedule.steps[position].offset =
        side == 0 ? heights[0] - room(position) : schedule.value_bytes - heights[1];
    schedule.order.push_back(position);
  }
}

// A step's indices are of use only if every step above it has its own.
void place_indices(Schedule& schedule, double budget) {
  MinHeap smallest_first;
  const auto offer = [&](int position) {
    if (position < 0) return;
    const Step& step = schedule.steps[position];
    smallest_first.emplace(step.k == 1 ? 0 : room_for(step.entries * index_width(step)), position);
  };
  for (offer(0); !smallest_first.empty();) {
    const auto [bytes, position] = smallest_first.top();
    smallest_first.pop();
    if (schedule.kept_bytes + bytes > budget) return;
    Step& step = schedule.steps[position];
    step.index_bytes = index_width(step);
    step.index_offset = schedule.arena_bytes();
    schedule.kept_bytes += bytes;
    for (const int producer : schedule.producers(position)) offer(producer);
  }
}

// Most steps of a network are small and near its leaves. With places of their own, those need not
// wait for each other's. The smallest go first.
void hoist_small_steps(Schedule& schedule, const Settings& settings) {
  std::vector<int> consumers(schedule.steps.size(), kAbsent);
  MinHeap smallest_first;
  const auto offer = [&](int position) {
    const Step& step = schedule.steps[position];
    const auto is_ready = [&](int input) { return input < 0 || schedule.steps[input].wave >= 0; };
    if (position > 0 && is_small(step, settings) && !step.is_product && !step.is_fused() &&
        std::ranges::all_of(schedule.producers(position), is_ready)) {
      smallest_first.emplace(room_for(step.entries * real(settings.entry_bytes)), position);
    }
  };
  for (int position = 0; position < std::ssize(schedule.steps); ++position) {
    for (const int input : schedule.producers(position)) {
      if (input >= 0) consumers[input] = position;
    }
    offer(position);
  }
  while (!smallest_first.empty()) {
    const auto [bytes, position] = smallest_first.top();
    smallest_first.pop();
    if (schedule.hoisted_bytes + bytes > settings.hoisted_budget) return;
    Step& step = schedule.steps[position];
    step.wave = 0;
    for (const int input : schedule.producers(position)) {
      if (input >= 0) step.wave = max(step.wave, schedule.steps[input].wave + 1);
    }
    step.offset = schedule.arena_bytes();
    schedule.hoisted_bytes += bytes;
    offer(consumers[position]);
  }
}

}  // namespace

Size alignment_for(double bytes) { return bytes < kLargeBuffer ? kLeastAlignment : kLineAlignment; }

double room_for(double bytes) {
  const double padding = real(alignment_for(bytes) - kLeastAlignment);
  return std::ceil(bytes / kLeastAlignment) * kLeastAlignment + padding;
}

void place_in_arena(Schedule& schedule, const Settings& settings) {
  place_values(schedule, real(settings.entry_bytes));
  if (settings.keeps_values) {
    choose_sweeps(schedule, settings);
  } else if (settings.kept_budget > 0) {
    place_indices(schedule, settings.kept_budget);
  }
  if (settings.hoisted_budget > 0 && schedule.sweeps == 1) hoist_small_steps(schedule, settings);
}

}  // namespace tropical::network
