// Describes a schedule's steps to the kernels.
#include "network/executor.h"

#include <cmath>
#include <ranges>

namespace tropical::network {
namespace {

bool merges(const Network& network, const View& view, std::span<const int> labels) {
  for (size_t inner = 1; inner < labels.size(); ++inner) {
    const Size extent = view.stride_of(labels[inner]) * network.sizes[labels[inner]];
    if (view.stride_of(labels[inner - 1]) != extent) return false;
  }
  return true;
}

Address in_arena(double offset, const Step& step, Size bytes_per_entry) {
  const Size alignment = alignment_for(step.entries * real(bytes_per_entry));
  return {kArena, round_up(static_cast<Size>(offset), alignment)};
}

// Calls visit(plane, part, rest, whether it is the plane's first) for each term of the product
// rule.
template <class Visit>
void for_each_plane_share(Size planes, bool has_second, const Visit& visit) {
  for (int plane = 0; plane < planes; ++plane) {
    for_each_share(plane, has_second,
                   [&](int part, int rest) { visit(plane, part, rest, rest == 0); });
  }
}

}  // namespace

bool View::has(int label) const {
  return std::ranges::find(strides, label, &std::pair<int, Size>::first) != strides.end();
}

Size View::stride_of(int label) const {
  Size sum = 0;
  for (const auto& [own, stride] : strides) sum += own == label ? stride : 0;
  return sum;
}

Scheduled::Scheduled(Network own_network, const Path& path, const Settings& settings, Size levels,
                     std::vector<View> own_operands, std::vector<View> own_gradients,
                     bool as_measured)
    : network(std::move(own_network)),
      settings(settings),
      operands(std::move(own_operands)),
      gradients(std::move(own_gradients)),
      places(network.sizes.size()) {
  const Merges by_strides = [&](int operand, std::span<const int> labels) {
    return merges(network, operands[operand], labels);
  };
  schedule = lay_out(network, path, settings, as_measured ? never_merges : by_strides);
  // Checkpoints that fit one schedule need not fit a smaller one.
  if (schedule.sweeps > 1 && !as_measured)
    schedule = lay_out(network, path, settings, never_merges);
  if (levels > 1) {
    most_levels.resize(schedule.steps.size());
    for (const int position : schedule.order) {
      double most = schedule.steps[position].k;
      for (const int input : schedule.producers(position))
        most *= input < 0 ? 1 : most_levels[input];
      most_levels[position] = min(most, real(levels));
    }
  }
  Size stride = 1;
  for (const int label : std::views::reverse(network.output)) {
    places[label] = {stride, true};
    stride *= network.sizes[label];
  }
  Size row = 0;
  for (LabelPlace& label : places) {
    if (!label.is_open) label.place = row++;
  }
}

Executor::Executor(const Scheduled& scheduled, const ChosenReducer& reducer,
                   std::span<char* const> buffers)
    : scheduled_(scheduled),
      network_(scheduled.network),
      schedule_(scheduled.schedule),
      reducer_(reducer),
      buffers_(buffers),
      offsets_(schedule_.steps.size()) {}

void* Executor::data_of(const View& view, Size plane) const {
  return buffers_[view.start.buffer] + view.start.offset + plane * view.plane_bytes;
}

Address Executor::values_of(const Step& step) const {
  if (is_root(step)) return {kValue};
  return in_arena(offsets_[&step - schedule_.steps.data()], step, scheduled_.settings.entry_bytes);
}

Address Executor::index_address(const Step& step) const {
  return step.index_bytes == 0 ? Address{} : in_arena(step.index_offset, step, step.index_bytes);
}

Indices Executor::indices_of(const Step& step) const {
  return {index_address(step).in(buffers_), step.index_bytes};
}

View Executor::view_of(const Step& step, Address start) const {
  const Size bytes = static_cast<Size>(step.entries) * scheduled_.settings.entry_bytes;
  View view{start, {}, bytes / reducer_.planes};
  view.strides.reserve(step.layout.size());
  Size stride = 1;
  for (const int label : std::views::reverse(step.layout)) {
    view.strides.emplace_back(label, stride);
    stride *= network_.sizes[label];
  }
  return view;
}

View Executor::gradient_of(const Step& step) const {
  return view_of(step, is_root(step)
                           ? Address{kGradientOfValue}
                           : in_arena(step.offset, step, scheduled_.settings.entry_bytes));
}

View Executor::gradient_of_input(const Step& step, int side) const {
  const Step* producer = schedule_.step_making(step.inputs[side]);
  return producer == nullptr ? scheduled_.gradients[step.inputs[side]] : gradient_of(*producer);
}

std::array<View, 2> Executor::inputs_of(const Step& step) const {
  const auto view_of_input = [&](int tensor) {
    const Step* producer = schedule_.step_making(tensor);
    return producer == nullptr ? scheduled_.operands[tensor]
                               : view_of(*producer, values_of(*producer));
  };
  const auto [x, y] = step.inputs;
  return {view_of_input(x), view_of_input(y == kAbsent ? x : y)};
}

// A step with one input takes it twice, in a semiring whose term for x and x is x. In log, one
// that sums nothing is the same in max_plus.
ChosenReducer Executor::fast_reducer_of(const Step& step) const {
  if (reducer_.number == kLog)
    return {step.inputs[1] == kAbsent ? kMaxMin : kMaxPlus, reducer_.dtype};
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
      .is_bounded = reducer.is_bounded,
      .dtype = reducer.dtype,
      .buffers = {data_of(a), data_of(b), values_of(step).in(buffers_), indices_of(step)},
      .k = {static_cast<Size>(step.k), {a.stride_of(step.summed), b.stride_of(step.summed)}}};
  for (const int label : std::views::reverse(step.layout)) {
    narrow.outputs.append(network_.sizes[label], {a.stride_of(label), b.stride_of(label)});
  }
  return narrow;
}

SpectrumStep Executor::spectrum_step(const Step& step) const {
  SpectrumStep spectra{.step = narrow_step(step),
                       .levels = reducer_.levels,
                       .shorter = reducer_.levels,
                       .modulus = reducer_.parameter};
  for (int side = 0; side < 2; ++side) {
    const int input = step.inputs[side] - schedule_.operands;
    spectra.rooms[side] = input < 0 ? 1 : reducer_.levels;
    spectra.shorter =
        min(spectra.shorter, input < 0 ? 1 : static_cast<Size>(scheduled_.most_levels[input]));
  }
  return spectra;
}

Product Executor::product(const Step& step) const {
  const std::span layout(step.layout);
  const auto sides = layout.last(step.row_labels + step.column_labels);
  const auto as_operand = [&](const View& view, std::span<const int> lines) {
    Operand operand{data_of(view), 1, view.stride_of(lines), view.stride_of(step.summed)};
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
                  .values = values_of(step).in(buffers_),
                  .indices = indices_of(step),
                  .user = reducer.user};
  product.batches = product.a.batch.count();
  return product;
}

std::vector<Backtrack> Executor::backtrack() const {
  // A step's wave follows those that decide the labels of its result.
  std::vector<int> decided_in(network_.sizes.size(), kAbsent);
  std::vector<std::pair<int, const Step*>> waves;
  for (const Step& step : schedule_.steps) {
    if (step.index_bytes == 0) continue;
    int wave = 0;
    for (const int label : step.layout) wave = max(wave, decided_in[label] + 1);
    for (const int label : step.summed) decided_in[label] = wave;
    waves.emplace_back(wave, &step);
  }
  std::ranges::sort(waves);

  std::vector<Backtrack> launches;
  for (size_t i = 0; i < waves.size(); ++i) {
    const Step& step = *waves[i].second;
    const Size moves = std::ssize(step.layout) + 1 + std::ssize(step.summed);
    if (launches.empty() || !launches.back().has_room_for(moves)) {
      launches.push_back({.outputs = static_cast<Size>(schedule_.steps[0].entries)});
    }
    Backtrack& launch = launches.back();
    for (const int label : step.index_layout()) {
      const auto [place, is_open] = scheduled_.places[label];
      launch.add({is_open ? Move::Kind::kReadOpen : Move::Kind::kReadSummed, network_.sizes[label],
                  place});
    }
    launch.add({Move::Kind::kLookUp, step.index_bytes, index_address(step).offset});
    write_states(step, launch);
    launch.end_chain(i + 1 == waves.size() || waves[i + 1].first != waves[i].first);
  }
  return launches;
}

void Executor::write_states(const Step& step, Backtrack& launch) const {
  for (const int label : std::views::reverse(step.summed)) {
    launch.add({Move::Kind::kWrite, network_.sizes[label], scheduled_.places[label].place});
  }
}

contract::Job Executor::job(const Step& step, const View& a, const View& b, const View& x,
                            const View& output) const {
  const bool has_b = step.inputs[1] != kAbsent;
  contract::Job job{
      .reducer = reducer_.number, .parameter = reducer_.parameter, .dtype = reducer_.dtype};
  job.a = data_of(a);
  job.b = has_b ? data_of(b) : nullptr;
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

void Executor::forward(const Step& step, Size planes, const RunJob& run) const {
  const std::array inputs = inputs_of(step);
  const View& a = inputs[0];
  const View& b = inputs[1];
  const View output = view_of(step, values_of(step));
  contract::Job job = this->job(step, a, b, a, output);
  for_each_plane_share(planes, job.b != nullptr,
                       [&](Size plane, Size of_a, Size of_b, bool is_first) {
                         job.result = data_of(output, plane);
                         job.accumulates = !is_first;
                         if (reducer_.number != kLog) {
                           job.a = data_of(a, of_a);
                           if (job.b != nullptr) job.b = data_of(b, of_b);
                         } else if (plane > 0) {
                           job.kind = contract::JobKind::kOntoOutputs;
                           job.x = of_a == 0 ? nullptr : data_of(a, of_a);
                           job.y = of_b == 0 ? nullptr : data_of(b, of_b);
                         }
                         run(job);
                       });
}

void Executor::backward(const Step& step, const RunJob& run) const {
  const std::array inputs = inputs_of(step);
  const View given = gradient_of(step);
  const bool is_log = reducer_.number == kLog;
  for (int side = 0; side < 2 && step.inputs[side] != kAbsent; ++side) {
    const View gradient = gradient_of_input(step, side);
    const View& other = inputs[1 - side];
    contract::Job job = is_log ? this->job(step, inputs[side], other, gradient, given)
                               : this->job(step, given, other, given, gradient);
    for_each_plane_share(reducer_.planes, job.b != nullptr,
                         [&](Size plane, Size of_given, Size of_other, bool is_first) {
                           job.result = data_of(gradient, plane);
                           job.accumulates = !is_first || step.inputs[side] < schedule_.operands;
                           if (is_log) {
                             job.kind = contract::JobKind::kOntoOperand;
                             job.z = data_of(given, of_given);
                             job.y = of_other == 0 ? nullptr : data_of(other, of_other);
                           } else {
                             job.a = data_of(given, of_given);
                             if (job.b != nullptr) job.b = data_of(other, of_other);
                           }
                           run(job);
                         });
  }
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
            .a = data_of(a),
            .b = step.inputs[1] == kAbsent ? nullptr : data_of(b),
            .optima = reducer_.number == kLog
                          ? nullptr
                          : static_cast<LogCount::Entry*>(values_of(step).in(buffers_)),
            .states = states(),
            .columns = columns,
            .terms = terms,
            .entries = static_cast<Size>(step.entries),
            .blocks = ceil_div(terms, length),
            .known = static_cast<int>(step.layout.size())};
  for (const Labels* labels : {&step.layout, &step.summed}) {
    for (const int label : *labels) {
      draw.labels[draw.count++] = {network_.sizes[label], a.stride_of(label), b.stride_of(label),
                                   scheduled_.places[label].place,
                                   scheduled_.places[label].is_open};
    }
  }
  return draw;
}

}  // namespace tropical::network
