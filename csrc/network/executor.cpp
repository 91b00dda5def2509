// Describes a schedule's steps to the kernels.
#include "network/executor.h"

#include <cmath>
#include <ranges>

namespace tropical::network {

Size View::stride_of(int label) const {
  Size sum = 0;
  for (const auto& [own, stride] : strides) sum += own == label ? stride : 0;
  return sum;
}

Executor::Executor(const Network& network, const Path& path, const Settings& settings,
                   ChosenReducer reducer, Memory memory)
    : network_(network),
      settings_(settings),
      reducer_(reducer),
      memory_(std::move(memory)),
      schedule_(lay_out(network, path, settings, std::bind_front(&Executor::merges, this))),
      places_(network.sizes.size()) {
  Size stride = 1;
  for (const int label : std::views::reverse(network.output)) {
    places_[label] = {stride, true};
    stride *= network.sizes[label];
  }
  Size row = 0;
  for (LabelPlace& label : places_) {
    if (!label.is_open) label.place = row++;
  }
}

bool Executor::merges(int operand, std::span<const int> labels) const {
  const View& view = memory_.operands[operand];
  for (size_t inner = 1; inner < labels.size(); ++inner) {
    const Size extent = view.stride_of(labels[inner]) * network_.sizes[labels[inner]];
    if (view.stride_of(labels[inner - 1]) != extent) return false;
  }
  return true;
}

char* Executor::at(double offset, const Step& step, int bytes_per_entry) const {
  return memory_.arena +
         round_up(static_cast<Size>(offset), alignment_for(step.entries * bytes_per_entry));
}

void* Executor::values_of(const Step& step) const {
  if (is_root(step)) return memory_.value;
  return at(settings_.keeps_values ? step.index_offset : step.offset, step, settings_.entry_bytes);
}

Indices Executor::indices_of(const Step& step) const {
  if (step.index_bytes == 0) return {};
  return {at(step.index_offset, step, step.index_bytes), step.index_bytes};
}

View Executor::view_of(const Step& step, const void* data) const {
  View view{data, {}};
  view.strides.reserve(step.layout.size());
  Size stride = 1;
  for (const int label : std::views::reverse(step.layout)) {
    view.strides.emplace_back(label, stride);
    stride *= network_.sizes[label];
  }
  return view;
}

std::array<View, 2> Executor::inputs_of(const Step& step) const {
  const auto view_of_input = [&](int tensor) {
    const Step* producer = schedule_.step_making(tensor);
    return producer == nullptr ? memory_.operands[tensor]
                               : view_of(*producer, values_of(*producer));
  };
  const auto [x, y] = step.inputs;
  return {view_of_input(x), view_of_input(y == kAbsent ? x : y)};
}

// A step with one input takes it twice, in a semiring whose term for x and x is x.
ChosenReducer Executor::fast_reducer_of(const Step& step) const {
  if (step.inputs[1] != kAbsent || reducer_.dtype == Dtype::kBool) return reducer_;
  const UserTerms& user = reducer_.user;
  return {minimizes(reducer_.number) ? kMinMax : kMaxMin, reducer_.dtype,
          user.sums ? UserTerms{user.semiring, OperandOrder::kFirstAlone, true} : UserTerms{}};
}

NarrowStep Executor::narrow_step(const Step& step) const {
  const auto [a, b] = inputs_of(step);
  const ChosenReducer reducer = fast_reducer_of(step);
  NarrowStep narrow{
      .semiring = reducer.number,
      .user = reducer.user,
      .has_one_input = step.inputs[1] == kAbsent,
      .dtype = reducer.dtype,
      .buffers = {a.data, b.data, values_of(step), indices_of(step)},
      .k = {static_cast<Size>(step.k), {a.stride_of(step.summed), b.stride_of(step.summed)}}};
  for (const int label : std::views::reverse(step.layout)) {
    narrow.outputs.append(network_.sizes[label], {a.stride_of(label), b.stride_of(label)});
  }
  return narrow;
}

Product Executor::product(const Step& step) const {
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
  const ChosenReducer reducer = fast_reducer_of(step);
  Product product{.semiring = reducer.number,
                  .dtype = reducer.dtype,
                  .k = static_cast<Size>(step.k),
                  .a = as_operand(a, sides.first(step.row_labels)),
                  .b = as_operand(b, sides.last(step.column_labels)),
                  .values = values_of(step),
                  .indices = indices_of(step),
                  .user = reducer.user};
  product.batches = product.a.batch.count();
  return product;
}

void Executor::backtrack(const std::function<void(const Backtrack&)>& run) const {
  std::vector<Move> reads;
  for (const auto [place, is_open] : places_) {
    const auto kind = is_open ? Move::Kind::kReadOpen : Move::Kind::kReadSummed;
    reads.push_back({kind, 0, network_.sizes[reads.size()], {place}});
  }
  Backtrack launch{.states = memory_.states, .outputs = 1};
  for (const int label : network_.output) launch.outputs *= network_.sizes[label];

  for (const Step& step : schedule_.steps) {
    if (step.index_bytes == 0) continue;
    if (launch.count + step.layout.size() + 1 + step.summed.size() > Backtrack::kMostMoves) {
      run(launch);
      launch.count = 0;
    }
    for (const int label : step.layout) launch.moves[launch.count++] = reads[label];
    launch.moves[launch.count++] = {.kind = Move::Kind::kLookUp,
                                    .index_bytes = static_cast<unsigned char>(step.index_bytes),
                                    .indices = indices_of(step).data};
    for (const int label : std::views::reverse(step.summed)) {
      (launch.moves[launch.count++] = reads[label]).kind = Move::Kind::kWrite;
    }
  }
  if (launch.count > 0) run(launch);
}

contract::Job Executor::job(const Step& step, const View& a, const View& b, const View& x) const {
  const bool has_b = step.inputs[1] != kAbsent;
  const View output = view_of(step, nullptr);
  contract::Job job{
      .reducer = reducer_.number, .parameter = reducer_.parameter, .dtype = reducer_.dtype};
  job.a = a.data;
  job.b = has_b ? b.data : nullptr;
  for (const Labels* labels : {&step.layout, &step.summed}) {
    for (const int label : *labels) {
      contract::AllOffsets stride{};
      stride.of[kA] = a.stride_of(label);
      stride.of[kX] = x.stride_of(label);
      stride.of[kB] = stride.of[kY] = has_b ? b.stride_of(label) : 0;
      stride.of[kOutput] = output.stride_of(label);
      job.dimensions.push_back({network_.sizes[label], stride});
    }
  }
  return job;
}

contract::Job Executor::job(const Step& step) const {
  const auto [a, b] = inputs_of(step);
  contract::Job job = this->job(step, a, b, a);
  job.result = values_of(step);
  return job;
}

contract::Job Executor::backward(const Step& step, int side) const {
  const int input = step.inputs[side];
  const Step* producer = schedule_.step_making(input);
  const View gradient =
      producer == nullptr
          ? memory_.gradients[input]
          : view_of(*producer, at(producer->offset, *producer, settings_.entry_bytes));
  const std::array inputs = inputs_of(step);
  contract::Job job = this->job(step, inputs[side], inputs[1 - side], gradient);
  job.kind = contract::JobKind::kOntoOperand;
  job.z = is_root(step) ? memory_.gradient_of_value : at(step.offset, step, settings_.entry_bytes);
  job.result = const_cast<void*>(gradient.data);
  job.accumulates = producer == nullptr;
  return job;
}

Draw Executor::draw(const Step& step, Size columns, double most_block_sums) const {
  constexpr double kFewTerms = 256;
  const bool has_blocks = step.k > kFewTerms && step.entries <= real(columns);
  const double blocks = has_blocks ? min(std::sqrt(step.k), most_block_sums / step.entries) : 1;
  // No block is left empty.
  const auto terms = static_cast<Size>(step.k);
  const Size length = ceil_div(terms, max<Size>(static_cast<Size>(blocks), 1));
  const auto [a, b] = inputs_of(step);
  Draw draw{.dtype = reducer_.dtype,
            .a = a.data,
            .b = step.inputs[1] == kAbsent ? nullptr : b.data,
            .states = memory_.states,
            .columns = columns,
            .terms = terms,
            .entries = static_cast<Size>(step.entries),
            .blocks = ceil_div(terms, length),
            .known = static_cast<int>(step.layout.size())};
  for (const Labels* labels : {&step.layout, &step.summed}) {
    for (const int label : *labels) {
      draw.labels[draw.count++] = {network_.sizes[label], a.stride_of(label), b.stride_of(label),
                                   places_[label].place, places_[label].is_open};
    }
  }
  return draw;
}

}  // namespace tropical::network
