#include "run.h"

#include <ranges>

#include "../dispatch.h"

namespace tropical::steps {

Size View::stride_of(int label) const {
  Size sum = 0;
  for (const auto& [own, stride] : strides) sum += own == label ? stride : 0;
  return sum;
}

Run::Run(const Network& network, const Path& path, const Rules& rules, int semiring, Dtype dtype,
         Memory memory)
    : network_(network),
      semiring_(semiring),
      dtype_(dtype),
      memory_(std::move(memory)),
      schedule_(lay_out(network, path, rules, std::bind_front(&Run::merges, this))) {
  place_in_arena(schedule_, rules);
}

bool Run::merges(int operand, std::span<const int> labels) const {
  const View& view = memory_.operands[operand];
  for (size_t inner = 1; inner < labels.size(); ++inner) {
    const Size extent = view.stride_of(labels[inner]) * network_.sizes[labels[inner]];
    if (view.stride_of(labels[inner - 1]) != extent) return false;
  }
  return true;
}

char* Run::at(double offset, double bytes) const {
  return memory_.arena + round_up(static_cast<Size>(offset), alignment_for(bytes));
}

void* Run::values_of(const Step& step) const {
  const bool is_root = &step == schedule_.steps.data();
  return is_root ? memory_.value : at(step.offset, step.entries * size_of(dtype_));
}

Indices Run::indices_of(const Step& step) const {
  if (step.index_bytes == 0) return {};
  return {at(step.index_offset, step.entries * step.index_bytes), step.index_bytes};
}

// A step with one input takes it twice, in the semiring whose term for x and x is x.
int Run::semiring_of(const Step& step) const {
  if (step.inputs[1] != kAbsent || dtype_ == Dtype::kBool) return semiring_;
  bool minimizes = false;
  visit_type(Semirings{}, semiring_, [&]<class S>(S) { minimizes = S::kMinimizes; });
  return minimizes ? position_of<MinMax>(Semirings{}) : position_of<MaxMin>(Semirings{});
}

std::array<View, 2> Run::inputs_of(const Step& step) const {
  const auto view_of = [&](int tensor) {
    const Step* maker = schedule_.step_making(tensor);
    if (maker == nullptr) return memory_.operands[tensor];
    View view{values_of(*maker), {}};
    view.strides.reserve(maker->layout.size());
    Size stride = 1;
    for (const int label : std::views::reverse(maker->layout)) {
      view.strides.emplace_back(label, stride);
      stride *= network_.sizes[label];
    }
    return view;
  };
  const auto [x, y] = step.inputs;
  return {view_of(x), view_of(y == kAbsent ? x : y)};
}

NarrowStep Run::narrow_step(const Step& step) const {
  const auto [a, b] = inputs_of(step);
  NarrowStep narrow{
      .semiring = semiring_of(step),
      .dtype = dtype_,
      .buffers = {a.data, b.data, values_of(step), indices_of(step)},
      .k = {static_cast<Size>(step.k), a.stride_of(step.summed), b.stride_of(step.summed)},
      .outputs = 1};
  for (const int label : std::views::reverse(step.layout)) {
    narrow.append({network_.sizes[label], a.stride_of(label), b.stride_of(label)});
  }
  return narrow;
}

Product Run::product(const Step& step) const {
  const std::span layout(step.layout);
  const auto sides = layout.last(step.row_labels + step.column_labels);
  const auto as_operand = [&](const View& view, std::span<const int> lines) {
    Operand operand{const_cast<void*>(view.data), 1, view.stride_of(lines),
                    view.stride_of(step.summed)};
    for (const int label : lines) operand.lines *= network_.sizes[label];
    for (const int label : std::views::reverse(layout.first(layout.size() - sides.size()))) {
      operand.batch.append(network_.sizes[label], view.stride_of(label));
    }
    return operand;
  };
  const auto [a, b] = inputs_of(step);
  Product product{.semiring = semiring_of(step),
                  .dtype = dtype_,
                  .k = static_cast<Size>(step.k),
                  .a = as_operand(a, sides.first(step.row_labels)),
                  .b = as_operand(b, sides.last(step.column_labels)),
                  .values = values_of(step),
                  .indices = indices_of(step)};
  product.batches = product.a.batch.count();
  return product;
}

void Run::walk(const std::function<void(const Walk&)>& follow) const {
  std::vector<Move> reads(network_.sizes.size());
  Walk walk{.states = memory_.states, .outputs = 1};
  for (const int label : std::views::reverse(network_.output)) {
    reads[label] = {Move::Kind::kReadOpen, 0, network_.sizes[label], {walk.outputs}};
    walk.outputs *= network_.sizes[label];
  }
  Size row = 0;
  for (size_t label = 0; label < reads.size(); ++label) {
    if (reads[label].kind == Move::Kind::kReadOpen) continue;
    reads[label] = {Move::Kind::kReadSummed, 0, network_.sizes[label], {row++}};
  }

  for (const Step& step : schedule_.steps) {
    if (step.index_bytes == 0) continue;
    if (walk.count + step.layout.size() + 1 + step.summed.size() > Walk::kMostMoves) {
      follow(walk);
      walk.count = 0;
    }
    for (const int label : step.layout) walk.moves[walk.count++] = reads[label];
    walk.moves[walk.count++] = {.kind = Move::Kind::kLookUp,
                                .index_bytes = static_cast<unsigned char>(step.index_bytes),
                                .indices = indices_of(step).data};
    for (const int label : std::views::reverse(step.summed)) {
      (walk.moves[walk.count++] = reads[label]).kind = Move::Kind::kWrite;
    }
  }
  if (walk.count > 0) follow(walk);
}

}  // namespace tropical::steps
