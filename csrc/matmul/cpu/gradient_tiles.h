// The tiles of a gradient, and the kernel that sums one. The tiles depend on shapes alone, so the
// order of every sum is the same on any number of threads. The outputs that pass their gradient to
// a line of an operand are its senders.
#pragma once

#include <bit>

#include "matmul/cpu/block.h"
#include "matmul/gradient.h"

namespace tropical::cpu {

struct GradientTile {
  Range matrices;
  Range lines;
  Range k;
  Range senders;

  Size entries() const { return matrices.count * lines.count * k.count; }
};

class GradientTiles {
 public:
  // The most entries of a tile, whose sums should stay in L2.
  static constexpr Size kMaxEntries = Size{1} << 17;

  explicit GradientTiles(const Scatter& scatter)
      : lines_(cut_lines(scatter)),
        k_(scatter.k, 1, kMaxEntries / lines_.longest()),
        matrices_(scatter.batches.distinct.count(), 1,
                  max<Size>(1, kWork / scatter.gradient.lines / (scatter.k + scatter.senders()))),
        senders_(scatter.senders(), 1, senders_per_part(scatter)) {}

  Size count() const { return per_part() * parts(); }
  // With several parts of the senders, each has sums of its own, which are added up in pairs.
  Size parts() const { return senders_.parts(); }
  Size most_entries() const { return matrices_.longest() * lines_.longest() * k_.longest(); }
  Size per_part() const { return matrices_.parts() * k_.parts() * lines_.parts(); }

  // Whether each tile is one stretch of the gradient's memory.
  bool are_contiguous(const Scatter& scatter) const {
    return scatter.own_is_left || lines_.parts() == 1;
  }

  // The parts of one tile have consecutive numbers.
  GradientTile tile(Size number) const {
    const Size own = number / parts();
    const Size rest = own / lines_.parts();
    return {matrices_.part(rest / k_.parts()), lines_.part(own % lines_.parts()),
            k_.part(rest % k_.parts()), senders_.part(number % parts())};
  }

 private:
  // So many entries and outputs make a tile worth its overhead.
  static constexpr Size kWork = 1 << 14;
  static constexpr Size kEnoughTiles = 64;

  static Partition cut_lines(const Scatter& scatter) {
    const Size lines = scatter.gradient.lines;
    const Size for_work = max<Size>(1, kWork / (scatter.k + scatter.senders()));
    if (scatter.own_is_left) return {lines, 1, for_work};
    // Columns are adjacent, so a tile takes many. But tiles that divide k among them each read all
    // senders of their columns, so k is only cut where senders are few.
    constexpr Size kUnit = 16;
    const Size least_depth = 32 * scatter.senders();
    const Size columns = scatter.k > least_depth ? kMaxEntries / least_depth
                                                 : min(kMaxEntries / scatter.k, 16 * kUnit);
    return {lines, kUnit, max(max(for_work, columns) / kUnit * kUnit, kUnit)};
  }

  Size senders_per_part(const Scatter& scatter) const {
    const Size for_threads = min(kEnoughTiles / per_part(),
                                 scatter.senders() / max<Size>(4 * kWork / lines_.longest(), 1));
    const Size for_accuracy = scatter.senders() / kLongestRunningSum;
    // The partial sums then cost little time, and less memory than the outputs.
    const Size most = scatter.senders() / max<Size>(8 * scatter.k, 1);
    const Size parts = min(max(for_threads, for_accuracy), most);
    return ceil_div(scatter.senders(), max<Size>(parts, 1));
  }

  Partition lines_;
  Partition k_;
  Partition matrices_;
  Partition senders_;
};

// What one batch sends to a tile.
template <class Scoring, class Index>
class Senders {
  using T = typename Scoring::Entry;
  using Sum = Widened<T>;

 public:
  TT_INLINE Senders(const Scatter& scatter, Scoring scoring, Size batch, Range k)
      : outputs_(scatter, scoring, batch),
        indices_(static_cast<const Index*>(scatter.indices.data) + scatter.position(batch, 0, 0)),
        gradients_(static_cast<const T*>(scatter.output_gradients) + scatter.position(batch, 0, 0)),
        k_(k) {}

  // For a line whose senders lie side by side, from `start` on.
  TT_INLINE void add_along(Sum* sums, Size line, Size start, Range others) const {
    // An addition to the same sum must wait for the one before, so a group that shares its winner
    // is added up in registers first.
    constexpr Size kGroup = 8;
    const Size end = others.first + others.count;
    Size other = others.first;
    for (; other + kGroup <= end; other += kGroup) {
      const Index* const group = indices_ + start + other;
      if (!all_equal<kGroup>(group)) {
#pragma GCC unroll 8
        for (Size i = 0; i < kGroup; ++i) add(sums, 1, start + other + i, line, other + i);
      } else if (const Size index = group[0]; is_in_tile(index)) {
        Sum total = amount(index, start + other, line, other);
#pragma GCC unroll 8
        for (Size i = 1; i < kGroup; ++i)
          total += amount(index, start + other + i, line, other + i);
        sums[index - k_.first] += total;
      }
    }
    for (; other < end; ++other) add(sums, 1, start + other, line, other);
  }

  // For lines that lie side by side, from `start` on, and one sender of each.
  TT_INLINE void add_across(Sum* sums, Size k_stride, Range lines, Size start, Size other) const {
    for (Size i = 0; i < lines.count; ++i)
      add(sums + i, k_stride, start + i, lines.first + i, other);
  }

  TT_INLINE void prefetch(Size start, Size count) const {
    for (Size i = 0; i < count; i += 64 / sizeof(Index)) __builtin_prefetch(indices_ + start + i);
    for (Size i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(gradients_ + start + i);
  }

 private:
  // Without a branch, which could not be predicted where k is short.
  template <Size Count>
  static TT_INLINE bool all_equal(const Index* indices) {
    using Word = unsigned long long;
    Word words[Count * sizeof(Index) / sizeof(Word)];
    __builtin_memcpy(words, indices, sizeof words);
    Word differences = words[0] ^ std::rotl(words[0], 8 * sizeof(Index));
    for (const Word word : words) differences |= word ^ words[0];
    return differences == 0;
  }

  TT_INLINE bool is_in_tile(Size index) const {
    using Bits = Unsigned<sizeof(Size)>;
    return Bits(index) - Bits(k_.first) < Bits(k_.count);
  }

  TT_INLINE Sum amount(Size index, Size position, Size line, Size other) const {
    return outputs_.from_output(index, gradients_[position], line, other).amount;
  }

  TT_INLINE void add(Sum* sums, Size k_stride, Size position, Size line, Size other) const {
    const Size index = indices_[position];
    if (is_in_tile(index))
      sums[(index - k_.first) * k_stride] += amount(index, position, line, other);
  }

  BatchScatter<Scoring> outputs_;
  const Index* indices_;
  const T* gradients_;
  Range k_;
};

// Reads the outputs row by row, whichever operand the gradient is for. `k_stride` is that of the
// sums of a right operand.
template <class Operation, class T, class Index>
void sum_tile(const Scatter& scatter, bool minimizes, const GradientTile& tile, Widened<T>* sums,
              Size k_stride) {
  constexpr Size kAhead = 4;  // The processor does not prefetch across rows by itself.
  const Size all_lines = scatter.gradient.lines;
  const Size all_others = scatter.other.lines;
  const Range lines = tile.lines;
  // Senders count through the other operand's lines, then through the batches of a broadcast.
  const Size first_repeat = tile.senders.first / all_others;
  const Size end = tile.senders.first + tile.senders.count;

  for (Size matrix = 0; matrix < tile.matrices.count;
       ++matrix, sums += lines.count * tile.k.count) {
    const Size first_batch = scatter.batches.distinct.offset(tile.matrices.first + matrix);
    for (Size repeat = first_repeat; repeat * all_others < end; ++repeat) {
      const Size first = max<Size>(tile.senders.first - repeat * all_others, 0);
      const Range others{first, min(end - repeat * all_others, all_others) - first};
      const Senders<Scoring<Operation, T>, Index> senders(
          scatter, {minimizes}, first_batch + scatter.batches.repeats.offset(repeat), tile.k);
      if (scatter.own_is_left || all_lines == 1) {
        for (Size i = 0; i < lines.count; ++i) {
          senders.add_along(sums + i * tile.k.count, lines.first + i,
                            (lines.first + i) * all_others, others);
        }
        continue;
      }
      for (Size other = others.first; other < others.first + others.count; ++other) {
        const Size start = other * all_lines + lines.first;
        if (lines.count < all_lines && other + kAhead < all_others)
          senders.prefetch(start + kAhead * all_lines, lines.count);
        senders.add_across(sums, k_stride, lines, start, other);
      }
    }
  }
}

}  // namespace tropical::cpu
