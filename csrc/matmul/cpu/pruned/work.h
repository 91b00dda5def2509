// What the steps of a pruned product share, and the scratch memory they work in.
#pragma once

#include "matmul/cpu/block.h"
#include "matmul/pruning.h"

namespace tropical::cpu::pruned {

// A panel holds a slab of k of as many lines as fill this many vectors, and stays in L2.
constexpr Size kPanelVectors = 4;
constexpr Size kPanelBytes = 1 << 18;
// Lines are selected this many at a time, so that copying them reads whole cache lines.
constexpr Size kSelectedLines = 64;

// Of a line of scores, and of the offsets.
TT_INLINE constexpr Size padded_line_bytes(const Product& product) {
  return round_up(product.k, pruning::kGroups) * widened_size(product.dtype);
}

template <class S>
struct Candidate {
  using Position = Signed<sizeof(S)>;
  static constexpr Position kEndOfList = kMaxDepth;

  S score;
  Position k;
};

// An operand's lists of candidates, in order of k. A broadcast matrix has them once.
struct Lists {
  // The operand with adjacent entries along k: itself, or a copy that the selection writes.
  Operand lines;
  BatchLayout first_lines;  // Gives the number of a batch's first list.
  const void* offsets;      // May be null.
  void* cuts;
  void* candidates;
  Size pitch;

  TT_INLINE Size number(Size batch, Size line) const { return first_lines.offset(batch) + line; }

  template <class S>
  TT_INLINE Candidate<S>* list(Size number) const {
    return static_cast<Candidate<S>*>(candidates) + number * pitch;
  }
};

// Byte offsets of what a thread keeps behind its Buffers. Each is a multiple of 64.
struct Layout {
  Size side;   // The lines of a panel, and the side of a tile of outputs.
  Size depth;  // Of a slab.
  Size panel = sizeof(Buffers);
  Size cursors;
  Size strip_scores;
  Size strip_winners;
  Size block_scores;
  Size block_winners;
  Size marks;  // Lies past the packed kernel's scratch memory, which overlays the rest.
  Size bytes;

  TT_INLINE Layout(const Product& product, int vector_bytes, Size block_rows, Size block_columns) {
    const Size score = widened_size(product.dtype);
    const Size winner = product.wants_indices() ? sizeof(int) : 0;
    side = kPanelVectors * vector_bytes / score;
    depth = ceil_div(product.k, ceil_div(product.k * side * score, kPanelBytes));
    const Size rows = round_up(block_rows, side);
    const Size columns = round_up(block_columns, side);
    const Size strip = side * (depth < product.k ? max(rows, columns) : side);
    const PackedLayout packed(product, min(rows, kMaxBlockRows), min(columns, kMaxBlockColumns));
    cursors = panel + depth * side * score;
    strip_scores = cursors + max(rows, columns) * Size{sizeof(void*)};
    strip_winners = strip_scores + strip * score;
    block_scores = strip_winners + strip * winner;
    block_winners = block_scores + rows * columns * score;
    marks = max(max(block_winners + rows * columns * winner, packed.bytes),
                panel + padded_line_bytes(product));
    bytes = marks + round_up(rows / side * (columns / side), 64);
  }
};

struct Work {
  const Product& product;
  Lists lists[2];  // Of `a`, and of `b`.
  pruning::Verdict verdict;
  Layout layout;
  BlockKernel* dense;
};

// In each way, the lowest level that settles a probed output, or kLevels.
struct Levels {
  int in_way[pruning::kWays];
};

// What a thread needs to probe: a buffer, and two lines of scores.
TT_INLINE constexpr Size probe_bytes(const Product& product) {
  return Size{sizeof(Buffers::Buffer)} + 2 * padded_line_bytes(product);
}

// The steps for one dtype and semiring.
struct Steps {
  // `offsets` has a padded line for `a`, and then one for `b`.
  Levels (*probe)(const Product& product, const pruning::Ladder& ladder, const void* offsets,
                  int number, char* scratch);
  void (*select)(const Work& work, int side, Size batch, Range lines, char* scratch);
  void (*multiply)(const Work& work, const Block& block, char* scratch);
};

// In pruned_kernels.cpp.
template <Isa>
Steps steps_of(const Product& product);

}  // namespace tropical::cpu::pruned
