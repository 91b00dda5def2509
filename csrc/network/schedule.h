// Turns an order of contraction into steps, with the layout and the place of every intermediate.
//
// Layouts are chosen from the root down. A step asks its inputs for its summed labels outermost,
// and for the rest in the order of its own result. So it reads and writes in runs, and nothing has
// to be permuted, except after a step that takes the product's kernels. Fused steps ask for their
// tiles instead, and permute as they store them.
#pragma once

#include <functional>

#include "network/network.h"

namespace tropical::network {

// Sizes are doubles, because a plan that is too large to run must still be measured.
double entries_of(const Labels& labels, const Network& network);

// Which steps a device's kernels take. torch_tropical/network/_executor.py gives these numbers.
struct Machine {
  // A step takes the product's kernels if its K is longer than this, and it has enough terms.
  Size longest_narrow_k;
  Size least_product_terms;
  // For small_jobs.h: the terms of a step, and those of one entry of a gradient.
  Size most_small_terms;
  Size longest_small_sum;
  Size least_fused_entries;
  Size tile_columns;
  Size tile_column_bytes;  // With 0, nothing is fused.

  static Machine of(std::span<const int64_t> numbers);
};

struct Settings {
  Size entry_bytes;
  Machine machine;
  // The bytes for what outlasts its step. The steps nearest the root keep their winning indices, as
  // far as these go.
  double kept_budget;
  // Instead of that, the steps are gone through again in reverse, each with its inputs at hand.
  // Values that do not fit are recomputed. Their gradients go to the steps' `offset`.
  bool keeps_values = false;
  // The bytes for small steps that run ahead of all others, in waves, each with a place of its own.
  double hoisted_budget = 0;

  Size tile_rows() const;
};

constexpr int kAbsent = -1;

// Operands are numbered from 0, and steps follow them, each before its inputs.
struct Step {
  // The second is absent in a copy, and in a sum over labels that only one operand has.
  std::array<int, 2> inputs{kAbsent, kAbsent};
  Labels layout;  // The outermost first. Labels of size 1 are left out.
  Labels summed;
  bool is_product = false;
  // In a product, this many labels at the end of the layout belong to one input alone: the rows to
  // the first, and after them the columns to the second.
  int row_labels = 0;
  int column_labels = 0;

  // Fused steps have the large input first. Only the last of them stores a result, and has these.
  int fused_steps = 0;
  int tile_rows = 0;
  int tile_row_labels = 0;  // So many rows, and then columns, end the layout of the first's input.
  int tile_column_labels = 0;
  bool stays_in_tile = false;
  Labels tile_layout;  // Of the indices of a fused step.
  int wave = kAbsent;  // If it is hoisted.

  double entries = 1;
  double k = 1;
  double offset = 0;  // Of its result, or with keeps_values of that result's gradient.
  double index_offset = 0;
  int index_bytes = 0;  // 0 where no indices are kept.

  bool is_fused() const { return fused_steps > 0 || stays_in_tile; }
  const Labels& index_layout() const { return is_fused() ? tile_layout : layout; }
  bool is_copy() const { return inputs[1] == kAbsent && summed.empty(); }
  double terms() const { return is_copy() ? 0 : entries * k; }
};

struct Schedule {
  int operands;
  std::vector<Step> steps;  // The first writes the value, and the others the arena.
  std::vector<int> order;   // The positions in `steps` of those that store a result.
  double value_bytes = 0;
  double kept_bytes = 0;  // Above the budget, if the values cannot be made to fit it.
  double hoisted_bytes = 0;
  int sweeps = 1;  // How often a step may be run, where values are recomputed.

  const Step* step_making(int tensor) const {
    return tensor < operands ? nullptr : &steps[tensor - operands];
  }
  // The positions of the steps that make this one's inputs. Those of operands are negative.
  std::array<int, 2> producers(int position) const {
    return {steps[position].inputs[0] - operands, steps[position].inputs[1] - operands};
  }
  // The positions of the steps whose stored results it reads, with those that are fused into it.
  std::vector<int> sources(int position) const;
  double arena_bytes() const { return value_bytes + kept_bytes + hoisted_bytes; }
};

// Whether one stride runs through all these labels of an operand. If not, it is copied.
using Merges = std::function<bool(int operand, std::span<const int> labels)>;

// What a schedule is measured with, so that its figures hold for any strides.
inline bool never_merges(int /*operand*/, std::span<const int> labels) { return labels.size() < 2; }

Schedule lay_out(const Network& network, const Path& path, const Settings& settings,
                 const Merges& merges);

// Whether small_jobs.h takes the step, as far as its sizes go.
bool is_small(const Step& step, const Settings& settings);

// The last part of lay_out: sets the order, the offsets and the widths of the indices.
void place_in_arena(Schedule& schedule, const Settings& settings);

// Large buffers start at the next multiple of this, and their offsets leave room for that.
Size alignment_for(double bytes);

// The bytes that a buffer takes, with what aligning it may cost.
double room_for(double bytes);

}  // namespace tropical::network
