// The tiles of a block that are left to the dense kernel. It takes neighbours together, because it
// packs its operands anew for each call.
#pragma once

#include "work.h"

namespace tropical::cpu::pruned {
namespace {

class Leftovers {
 public:
  Leftovers(const Work& work, const Block& block, char* scratch)
      : work_(work),
        block_(block),
        scratch_(scratch),
        side_(work.layout.side),
        down_(ceil_div(block.rows.count, side_)),
        across_(ceil_div(block.columns.count, side_)) {}

  // Every tile must be noted, by its corner within the block.
  void note(Size row, Size column, bool is_left) const {
    *mark(row / side_, column / side_) = is_left;
  }

  __attribute__((noinline)) void multiply() const {
    for (Size down = 0; down < down_; ++down) {
      for (Size across = 0; across < across_; ++across) {
        if (*mark(down, across)) multiply_from(down, across);
      }
    }
  }

 private:
  bool* mark(Size down, Size across) const {
    return reinterpret_cast<bool*>(scratch_ + work_.layout.marks) + down * across_ + across;
  }

  // How many tiles in a row are marked, up to `most`.
  Size run_from(Size down, Size across, Size most) const {
    Size count = 0;
    while (count < most && *mark(down, across + count)) ++count;
    return count;
  }

  Range lines_of(Range whole, Size first_tile, Size tiles) const {
    const Size first = first_tile * side_;
    return {whole.first + first, lesser(tiles * side_, whole.count - first)};
  }

  void multiply_from(Size down, Size across) const {
    const Size width = run_from(down, across, lesser(across_ - across, kMaxBlockColumns / side_));
    const Size most_height = lesser(down_ - down, kMaxBlockRows / side_);
    Size height = 0;
    for (; height < most_height && run_from(down + height, across, width) == width; ++height) {
      __builtin_memset(mark(down + height, across), 0, width);
    }
    work_.dense(work_.product, nullptr, {Kernel::kPacked, Axis::kColumns},
                {block_.batches, lines_of(block_.rows, down, height),
                 lines_of(block_.columns, across, width)},
                scratch_);
  }

  const Work& work_;
  const Block& block_;
  char* scratch_;
  Size side_;
  Size down_;
  Size across_;
};

}  // namespace
}  // namespace tropical::cpu::pruned
