// Describes a run of fused steps, or the backward pass of one, to the kernels.
#include <bit>
#include <ranges>
#include <utility>

#include "network/executor.h"
#include "network/tiling.h"

namespace tropical::network {
namespace {

// The first label of the layout's last kPatch entries.
auto start_of_patch(const Network& network, const Labels& layout) {
  auto label = layout.end();
  for (Size entries = 1; label != layout.begin() && entries < FusedSteps::kPatch;) {
    entries *= network.sizes[*--label];
  }
  return label;
}

// The row stride of each slot. A patch's rows come right after as many others as it has columns.
// With an odd pitch, its entries then lie in different banks of shared memory.
std::vector<Size> strides_of(const Slots& slots, const Labels& patch_rows, Size patch_columns) {
  std::vector<Size> strides(slots.sizes.size());
  Size stride = 1;
  const auto place = [&](int slot) {
    if (strides[slot] == 0) strides[slot] = std::exchange(stride, stride * slots.sizes[slot]);
  };
  const auto is_in_patch = [&](int slot) {
    return std::ranges::any_of(patch_rows, [&](int label) { return slots.of(label) == slot; });
  };
  const auto all = std::views::iota(0, static_cast<int>(strides.size()));
  for (const int slot : all) {
    if (stride < patch_columns && !is_in_patch(slot)) place(slot);
  }
  for (const int label : std::views::reverse(patch_rows)) place(slots.of(label));
  std::ranges::for_each(all, place);
  return strides;
}

// stride_of(label) gives its Offsets.
template <class Space, class StrideOf>
int describe(Space& space, const Network& network, const Labels& labels,
             const StrideOf& stride_of) {
  for (const int label : std::views::reverse(labels)) {
    space.append(network.sizes[label], stride_of(label));
  }
  return static_cast<int>(space.count());
}

}  // namespace

FusedSteps Executor::fused_steps(const Step& last) const {
  std::vector<const Step*> run{&last};
  while (std::ssize(run) < last.fused_steps) {
    run.insert(run.begin(), schedule_.step_making(run.front()->inputs[0]));
  }
  const Step& input = *schedule_.step_making(run.front()->inputs[0]);
  const auto first_column = input.layout.end() - last.tile_column_labels;
  const Labels outer(input.layout.begin(), first_column - last.tile_row_labels);
  const Labels input_rows(first_column - last.tile_row_labels, first_column);
  const Labels columns(first_column, input.layout.end());
  const auto is_row = [&](int label) { return !has(outer, label) && !has(columns, label); };

  std::vector<SmallLabels> labels;
  for (const Step* step : run) {
    const Labels& before = schedule_.step_making(step->inputs[0])->layout;
    labels.push_back({step->summed,
                      filtered(step->tile_layout, [&](int label) { return !has(before, label); })});
  }
  const Slots slots(network_, input_rows, labels);
  const Labels patch_rows =
      filtered({start_of_patch(network_, last.layout), last.layout.end()}, is_row);
  const auto in_patch =
      static_cast<unsigned>(min<double>(entries_of(patch_rows, network_), FusedSteps::kPatch));
  const std::vector<Size> strides = strides_of(slots, patch_rows, FusedSteps::kPatch / in_patch);
  const auto row_of = [&](int label) { return Offsets<1>{strides[slots.of(label)]}; };

  const View output = view_of(last, values_of(last));
  const auto in_output = [&](int label) { return Offsets<1>{output.stride_of(label)}; };
  FusedSteps fused{.reducer = reducer_,
                   .entry_bytes = scheduled_.settings.entry_bytes,
                   .input = values_of(input).in(buffers_),
                   .output = data_of(output),
                   .rows = last.tile_rows,
                   .patch_rows = static_cast<int>(std::bit_floor(in_patch)),
                   .count = last.fused_steps};
  fused.input_row_count = describe(fused.input_rows, network_, input_rows, row_of);
  fused.output_row_count =
      describe(fused.output_rows, network_, filtered(last.layout, is_row),
               [&](int label) { return Offsets<2>{row_of(label)[0], in_output(label)[0]}; });
  fused.column_count = describe(fused.columns, network_, columns, in_output);
  describe(fused.outer, network_, outer, in_output);

  for (int number = 0; number < fused.count; ++number) {
    const Step& step = *run[number];
    const Labels& added = labels[number].added;
    const View small = inputs_of(step)[1];
    FusedSteps::Step& own = fused.steps[number];
    own.small = data_of(small);
    own.indices = static_cast<unsigned char*>(indices_of(step).data);
    const auto list_rows = [&](const Labels& some, std::span<unsigned short> rows) {
      IndexSpace<1, FusedSteps::kMostRowLabels, int> space{};
      const int count = describe(space, network_, some, row_of);
      for (int i = 0; i < std::ssize(rows); ++i) rows[i] = space.locate(min(i, count - 1))[0];
      return count;
    };
    own.terms = list_rows(step.summed, own.row_of_term);
    own.new_rows = list_rows(added, own.row_of_new);
    const Labels groups =
        filtered(step.tile_layout, [&](int label) { return is_row(label) && !has(added, label); });
    own.group_count = describe(own.groups, network_, groups, [&](int label) {
      return Offsets<2>{row_of(label)[0], small.stride_of(label) / own.terms};
    });
    const Labels kept = filtered(groups, std::bind_front(&View::has, &small));
    own.lines = own.new_rows * static_cast<int>(entries_of(kept, network_));
    describe(own.outer, network_, outer,
             [&](int label) { return Offsets<1>{small.stride_of(label)}; });
  }
  return fused;
}

TileGradients Executor::tile_gradients(const Step& step) const {
  const std::array inputs = inputs_of(step);
  const View& large = inputs[0];
  const View given = gradient_of(step);
  TileGradients job{.dtype = reducer_.dtype,
                    .large = data_of(large),
                    .small = data_of(inputs[1]),
                    .given = data_of(given),
                    .of_large = data_of(gradient_of_input(step, 0)),
                    .of_small = data_of(gradient_of_input(step, 1)),
                    .terms = static_cast<int>(step.k),
                    .term_stride = large.stride_of(step.summed)};
  const auto in_given = [&](int label) { return Offsets<1>{given.stride_of(label)}; };
  const auto in_both = [&](int label) {
    return Offsets<2>{large.stride_of(label), given.stride_of(label)};
  };
  const auto is_in_large = std::bind_front(&View::has, &large);
  const auto is_in_small = std::bind_front(&View::has, &inputs[1]);
  const auto first_column = step.tile_layout.end() - step.tile_column_labels;
  const Labels lines(step.tile_layout.begin(), first_column);
  const Labels of_small = filtered(lines, is_in_small);

  IndexSpace<1, FusedSteps::kMostRowLabels, int> added{};
  job.new_rows = describe(added, network_, filtered(of_small, std::not_fn(is_in_large)), in_given);
  for (int n = 0; n < job.new_rows; ++n) job.offset_of_new[n] = added.locate(n)[0];
  job.column_count =
      describe(job.columns, network_, {first_column, step.tile_layout.end()}, in_given);
  describe(job.kept, network_, filtered(of_small, is_in_large), in_both);
  describe(job.others, network_, filtered(lines, std::not_fn(is_in_small)), in_both);
  return job;
}

}  // namespace tropical::network
