#include "run.h"

#include <ranges>

#include "../dispatch.h"

namespace tropical::steps {

Run::Run(const Network& network, const Path& path, const Rules& rules, int semiring, UserTerms user,
         Dtype dtype, Memory memory)
    : Binding(network, path, rules, std::move(memory)),
      semiring_(semiring),
      user_(user),
      dtype_(dtype) {}

Indices Run::indices_of(const Step& step) const {
  if (step.index_bytes == 0) return {};
  return {at(step.index_offset, step.entries * step.index_bytes), step.index_bytes};
}

// A step with one input takes it twice, in the semiring whose term for x and x is x.
int Run::semiring_of(const Step& step) const {
  if (step.inputs[1] != kAbsent || dtype_ == Dtype::kBool) return semiring_;
  bool minimizes = false;
  visit_type(Semirings{}, semiring_, [&]<class S>(S) { minimizes = S::kMinimizes; });
  return minimizes ? kMinMax : kMaxMin;
}

UserTerms Run::user_of(const Step& step) const {
  if (step.inputs[1] != kAbsent) return user_;
  return user_.sums ? UserTerms{user_.semiring, Reading::kFirstAlone, true} : UserTerms{};
}

NarrowStep Run::narrow_step(const Step& step) const {
  const auto [a, b] = inputs_of(step);
  NarrowStep narrow{
      .semiring = semiring_of(step),
      .user = user_of(step),
      .has_one_input = step.inputs[1] == kAbsent,
      .dtype = dtype_,
      .buffers = {a.data, b.data, values_of(step), indices_of(step)},
      .k = {static_cast<Size>(step.k), a.stride_of(step.summed), b.stride_of(step.summed)},
      .outputs = 1};
  for (const int label : std::views::reverse(step.layout)) {
    narrow.append({network().sizes[label], a.stride_of(label), b.stride_of(label)});
  }
  return narrow;
}

Product Run::product(const Step& step) const {
  const std::span layout(step.layout);
  const auto sides = layout.last(step.row_labels + step.column_labels);
  const auto as_operand = [&](const View& view, std::span<const int> lines) {
    Operand operand{const_cast<void*>(view.data), 1, view.stride_of(lines),
                    view.stride_of(step.summed)};
    for (const int label : lines) operand.lines *= network().sizes[label];
    for (const int label : std::views::reverse(layout.first(layout.size() - sides.size()))) {
      operand.batch.append(network().sizes[label], view.stride_of(label));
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
                  .indices = indices_of(step),
                  .user = user_of(step)};
  product.batches = product.a.batch.count();
  return product;
}

void Run::walk(const std::function<void(const Walk&)>& follow) const {
  std::vector<Move> reads;
  for (const auto [place, is_open] : label_places()) {
    const auto kind = is_open ? Move::Kind::kReadOpen : Move::Kind::kReadSummed;
    reads.push_back({kind, 0, network().sizes[reads.size()], {place}});
  }
  Walk walk{.states = memory().states, .outputs = 1};
  for (const int label : network().output) walk.outputs *= network().sizes[label];

  for (const Step& step : schedule().steps) {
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
