#include "binding.h"

#include <ranges>

namespace tropical::steps {

Size View::stride_of(int label) const {
  Size sum = 0;
  for (const auto& [own, stride] : strides) sum += own == label ? stride : 0;
  return sum;
}

Binding::Binding(const Network& network, const Path& path, const Rules& rules, Memory memory)
    : network_(network),
      rules_(rules),
      memory_(std::move(memory)),
      schedule_(lay_out(network, path, rules, std::bind_front(&Binding::merges, this))) {
  place_in_arena(schedule_, rules);
}

bool Binding::merges(int operand, std::span<const int> labels) const {
  const View& view = memory_.operands[operand];
  for (size_t inner = 1; inner < labels.size(); ++inner) {
    const Size extent = view.stride_of(labels[inner]) * network_.sizes[labels[inner]];
    if (view.stride_of(labels[inner - 1]) != extent) return false;
  }
  return true;
}

char* Binding::at(double offset, double bytes) const {
  return memory_.arena + round_up(static_cast<Size>(offset), alignment_for(bytes));
}

char* Binding::at(double offset, const Step& step) const {
  return at(offset, step.entries * rules_.entry_bytes);
}

void* Binding::values_of(const Step& step) const {
  if (is_root(step)) return memory_.value;
  return at(rules_.keeps_values ? step.index_offset : step.offset, step);
}

View Binding::view_of(const Step& step, const void* data) const {
  View view{data, {}};
  view.strides.reserve(step.layout.size());
  Size stride = 1;
  for (const int label : std::views::reverse(step.layout)) {
    view.strides.emplace_back(label, stride);
    stride *= network_.sizes[label];
  }
  return view;
}

std::array<View, 2> Binding::inputs_of(const Step& step) const {
  const auto view_of_input = [&](int tensor) {
    const Step* maker = schedule_.step_making(tensor);
    return maker == nullptr ? memory_.operands[tensor] : view_of(*maker, values_of(*maker));
  };
  const auto [x, y] = step.inputs;
  return {view_of_input(x), view_of_input(y == kAbsent ? x : y)};
}

std::vector<LabelPlace> Binding::label_places() const {
  std::vector<LabelPlace> places(network_.sizes.size());
  Size stride = 1;
  for (const int label : std::views::reverse(network_.output)) {
    places[label] = {stride, true};
    stride *= network_.sizes[label];
  }
  Size row = 0;
  for (LabelPlace& label : places) {
    if (!label.is_open) label.place = row++;
  }
  return places;
}

}  // namespace tropical::steps
