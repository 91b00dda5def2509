// Sorts a job's dimensions into the groups that kernels walk through.
#pragma once

#include <array>
#include <stdexcept>

#include "contract/job.h"

namespace tropical::contract {

// Which arrays a reduction writes and reads. The strides of `left` and `right` tell which axes a
// term's sides have, and those of the two sources where they lie.
struct Roles {
  Array result;
  Array left;
  Array right;
  Array left_source;
  Array right_source;
};
constexpr Roles kOntoOutputRoles{kOutput, kX, kY, kA, kB};
constexpr Roles kOntoOperandRoles{kX, kOutput, kY, kOutput, kB};
constexpr Roles kShiftRoles{kShiftOfA, kA, kA, kA, kA};

Size count_of(const Dimensions& dimensions);

// Exchanges the strides of a's arrays with those of b's.
Dimensions mirrored(Dimensions dimensions);

// The dimensions of two or more points along which the array is not broadcast.
Dimensions having(Dimensions dimensions, Array array);

// Gives `array` contiguous strides over the dimensions that all the arrays in `having` have,
// ordered as in the first of them. Returns its number of entries.
Size make_contiguous(Dimensions& dimensions, Array array, std::initializer_list<Array> having);

// Keeps the strides of the first `Arrays` arrays, and merges each group's axes where those allow.
template <int Arrays>
Space<Arrays> space_of(const std::array<Dimensions, kGroups>& groups) {
  Space<Arrays> space{};
  for (int group = 0; group < kGroups; ++group) {
    IndexSpace<Arrays> merged;
    merged.rank = 0;
    for (const Dimension& dimension : groups[group]) {
      Offsets<Arrays> stride;
      for (int array = 0; array < Arrays; ++array) stride.of[array] = dimension.stride[array];
      merged.append(dimension.size, stride);
      if (space.rank + merged.rank > space.kMaxRank) {
        throw std::invalid_argument("a sum takes at most 36 dimensions that cannot be merged");
      }
    }
    for (int axis = 0; axis < merged.rank; ++axis) {
      space.axes[space.rank++] = {Divisor(merged.axes[axis].size), merged.axes[axis].stride};
    }
    space.counts[group] = merged.count();
    space.starts[group + 1] = space.rank;
  }
  return space;
}

class Layout {
 public:
  Layout(const Dimensions& dimensions, Roles roles);

  const Roles& roles() const { return roles_; }
  Size count(Group group) const { return count_of(groups_[group]); }

  Size results() const { return count(kBatches) * count(kRows) * count(kColumns); }

  const std::array<Dimensions, kGroups>& in_groups() const { return groups_; }
  // With all the results as columns.
  std::array<Dimensions, kGroups> flat() const;

  // The dimensions of a batch of matrices, with kScratch's strides set to lay them out by rows.
  Dimensions matrices(Group down, Group across, Size pitch) const;

  // Whether neighbouring terms lie closer together in these arrays than neighbours in `group`.
  // kGroups stands for all results.
  bool runs_along_terms(Group group, std::initializer_list<Array> sources) const;

 private:
  Roles roles_;
  std::array<Dimensions, kGroups> groups_;
};

// The entries that a copy goes through. Columns follow the array that it writes, and rows the one
// that it reads.
struct Entries {
  Space<kAllArrays> space;
  bool transposes;

  Entries(const Dimensions& dimensions, Array from, Array to);
};

}  // namespace tropical::contract
