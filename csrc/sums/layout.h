// Sorts a job's dimensions into the groups that kernels walk through.
#pragma once

#include <array>

#include "job.h"

namespace tropical::sums {

// What a sum is taken onto. The strides of `left` and `right` tell which axes a term's sides have,
// and those of the two sources where they lie.
struct Face {
  Role result;
  Role left;
  Role right;
  Role left_source;
  Role right_source;
};
constexpr Face kOutputFace{kOutput, kX, kY, kA, kB};
constexpr Face kOperandFace{kX, kOutput, kY, kOutput, kB};
constexpr Face kShiftFace{kShiftOfA, kA, kA, kA, kA};

Size count_of(const Dimensions& dimensions);

// Exchanges the strides of a's arrays with those of b's.
Dimensions mirrored(Dimensions dimensions);

// Those that an array has.
Dimensions having(Dimensions dimensions, Role role);

// Makes `role` a contiguous array over the dimensions that have all of `having`, in the order of
// the first of these. Returns its entries.
Size make_contiguous(Dimensions& dimensions, Role role, std::initializer_list<Role> having);

class Layout {
 public:
  Layout(const Dimensions& dimensions, Face face);

  const Face& face() const { return face_; }
  Size count(Group group) const { return count_of(groups_[group]); }

  Space in_groups() const;
  // With all the results as columns.
  Space flat() const;
  // The entries of a batch of matrices, with their places in kScratch.
  Dimensions matrices(Group down, Group across, Size pitch) const;

  // Whether neighbouring terms lie closer together in these arrays than neighbours in `group`.
  // kGroups stands for all results.
  bool runs_along_terms(Group group, std::initializer_list<Role> sources) const;

 private:
  Face face_;
  std::array<Dimensions, kGroups> groups_;
};

// The entries that a copy goes through. Columns follow the array that it writes, and rows the one
// that it reads.
struct Entries {
  Space space;
  bool transposes;

  Entries(const Dimensions& dimensions, Role from, Role to);
};

}  // namespace tropical::sums
