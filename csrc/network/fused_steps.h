// A run of steps that each take a small tensor into a large one, as plain data. A kernel applies
// them all to one tile after another, so that only the last result goes to memory.
//
// A tile's columns are labels that no small tensor has, and lie along a warp or a vector. Its rows
// are the labels that the steps sum or bring in, and as many more as fit. The other labels are
// outer. A step works in place: each group of rows that differ only in its summed labels is read
// whole, and then overwritten by a row for each state of its new labels.
#pragma once

#include "contract/reduction.h"
#include "network/chosen_reducer.h"

namespace tropical::network {

struct FusedSteps {
  static constexpr int kMostSteps = 5;  // As many as a kernel's arguments hold.
  static constexpr int kMostTerms = 16;
  static constexpr int kMostNew = 64;
  static constexpr int kMostKeptLabels = 4;  // That a small tensor shares, and that are not summed.
  static constexpr int kMostColumnLabels = 8;
  static constexpr int kMostRowLabels = 9;
  static constexpr int kMostRows = 1 << kMostRowLabels;
  // Of all small tensors together, the part that one tile meets. A line has the terms of an output.
  static constexpr int kMostLines = 512;
  static constexpr int kMostFactors = 2048;
  static constexpr int kPatch = 32;  // Outputs that are stored together.

  struct Step {
    const void* small;       // Of shape (outer, lines, terms).
    unsigned char* indices;  // Of shape (outer, groups, new_rows, columns). May be null.
    int terms;
    int new_rows;
    int group_count;
    int lines;
    // Counted from a group's first row. Past the terms, the last is repeated.
    unsigned short row_of_term[kMostTerms];
    unsigned short row_of_new[kMostNew];
    IndexSpace<2, kMostRowLabels, int> groups;  // Their first row and line.
    IndexSpace<1, 2 * kMostKeptLabels + 1, int> outer;

    // The kernels' loops have these lengths.
    TT_INLINE int padded_terms() const { return padded(terms); }
  };

  ChosenReducer reducer;
  Size entry_bytes;
  const void* input;  // Of shape (outer, input_rows, columns).
  void* output;
  int rows;
  int input_row_count;
  int output_row_count;
  int column_count;
  // So many first output rows, times as many first columns as make kPatch, lie close together.
  int patch_rows;
  IndexSpace<1, kMostRowLabels, int> input_rows;   // Their rows in the tile.
  IndexSpace<2, kMostRowLabels, int> output_rows;  // The same, and their offsets in the output.
  IndexSpace<1, kMostColumnLabels, int> columns;   // These two in the output.
  IndexSpace<1, 30, int> outer;
  int count;
  Step steps[kMostSteps];

  static TT_INLINE constexpr int padded(int terms) {
    return terms <= 2 ? 2 : terms <= 4 ? 4 : terms <= 8 ? 8 : kMostTerms;
  }

  bool has_indices() const {
    bool any = false;
    for (int number = 0; number < count; ++number) any = any || steps[number].indices != nullptr;
    return any;
  }
};

// What all tiles look up, in one buffer.
class TileTables {
 public:
  struct alignas(4) Group {
    unsigned short row;
    unsigned short line;
  };

  TT_INLINE TileTables(const FusedSteps& fused, char* memory)
      : output_bytes(reinterpret_cast<Size*>(memory)),
        groups(reinterpret_cast<Group*>(output_bytes + fused.output_row_count)),
        input_rows(reinterpret_cast<unsigned short*>(groups + groups_of(fused))),
        output_rows(input_rows + fused.input_row_count) {}

  static TT_INLINE int bytes(const FusedSteps& fused) {
    return static_cast<int>(fused.output_row_count * (sizeof(Size) + sizeof(short)) +
                            groups_of(fused) * sizeof(Group) +
                            fused.input_row_count * sizeof(short));
  }

  // The `threads` threads call it together. Rows are multiplied by the pitch.
  TT_INLINE void fill(const FusedSteps& fused, int pitch, int thread, int threads) const {
    for (int i = thread; i < fused.output_row_count; i += threads) {
      const auto at = fused.output_rows.locate(i);
      output_rows[i] = at[0] * pitch;
      output_bytes[i] = at[1] * fused.entry_bytes;
    }
    for (int i = thread; i < fused.input_row_count; i += threads) {
      input_rows[i] = fused.input_rows.locate(i)[0] * pitch;
    }
    Group* own = groups;
    TT_KEEP_ROLLED
    for (int number = 0; number < fused.count; ++number) {
      const FusedSteps::Step& step = fused.steps[number];
      for (int i = thread; i < step.group_count; i += threads) {
        const auto at = step.groups.locate(i);
        own[i] = {static_cast<unsigned short>(at[0] * pitch), static_cast<unsigned short>(at[1])};
      }
      own += step.group_count;
    }
  }

  Size* output_bytes;  // Where each of the output's rows goes.
  Group* groups;       // Step by step.
  unsigned short* input_rows;
  unsigned short* output_rows;

 private:
  static TT_INLINE int groups_of(const FusedSteps& fused) {
    int total = 0;
    TT_KEEP_ROLLED
    for (int number = 0; number < fused.count; ++number) total += fused.steps[number].group_count;
    return total;
  }
};

// Where bounded entries are added in 16 bits, this stands in for the zero. Twice it does not wrap,
// and no sum of other entries lifts it above -kBound.
constexpr short kBoundedZero = -2 * kBound;

}  // namespace tropical::network
