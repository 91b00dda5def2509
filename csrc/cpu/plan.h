// How a product is computed: by which kernel, in which blocks, and on how many threads.
#pragma once

#include <optional>

#include "block.h"

namespace tropical::cpu {

struct Machine {
  int threads;
  int vector_bytes;
};

struct Forced {
  std::optional<Kernel> kernel;
  std::optional<When> split;
  std::optional<When> pruning;  // Unless it is set, forcing one of the others means no pruning.
};

// One side of a product, cut into parts that differ by at most one unit.
class Cut {
 public:
  // `longest_part` is a multiple of `unit`.
  Cut(Size length, Size unit, Size longest_part)
      : length_(length),
        unit_(unit),
        units_(ceil_div(length, unit)),
        parts_(ceil_div(length, longest_part)) {}

  Size parts() const { return parts_; }
  Size longest() const { return lesser(ceil_div(units_, parts_) * unit_, length_); }
  bool can_refine() const { return parts_ < units_; }
  void refine() { ++parts_; }

  Range part(Size number) const {
    if (parts_ == 1) return {0, length_};
    const Size units = units_ / parts_;
    const Size longer_parts = units_ % parts_;
    const Size first = (number * units + lesser(number, longer_parts)) * unit_;
    return {first, lesser((units + (number < longer_parts ? 1 : 0)) * unit_, length_ - first)};
  }

 private:
  Size length_;
  Size unit_;
  Size units_;
  Size parts_;
};

struct Plan {
  Method method;
  Cut batches;
  Cut rows;
  Cut columns;
  Cut k;  // With several parts, each yields a product of its own, and those are merged.
  int workers;
  double cycles;  // An estimate, for one core.

  Size blocks() const { return batches.parts() * rows.parts() * columns.parts(); }

  // In the order of the outputs' memory.
  Block block(Size number) const {
    const Size rest = number / columns.parts();
    return {batches.part(rest / rows.parts()), rows.part(rest % rows.parts()),
            columns.part(number % columns.parts())};
  }
};

// Shares a plan's blocks evenly among its workers, and drops those that get none.
void balance(Plan& plan);

// Reads sizes, strides, the dtype, the semiring and whether indices are wanted, but no entries.
// The log semiring has no packed kernel, so that must not be forced on it.
Plan choose_plan(const Product& product, Machine machine, Forced forced);

}  // namespace tropical::cpu
