// The kernel for few outputs with long lines: dot products, and a matrix times a vector.
//
// One output at a time owns whole vectors, which run along k, so each line streams from memory
// once. For its index, only the segment of the line that last improved the output is read again.
#pragma once

#include "lookahead.h"
#include "results.h"
#include "terms.h"

namespace tropical::cpu {
namespace {

template <class Operation, class T>
class BestOfLines {
  using S = Widened<T>;
  using Terms = CarefulTerms<Operation, T>;
  static constexpr Size kWidth = kLanes<S>;

 public:
  using Entry = T;
  using Totals = Results<S>;

  TT_INLINE BestOfLines(const T* x, const T* y, Size count, bool minimizes)
      : entries_(minimizes), x_(x), y_(y), count_(greater(count, kWidth)), terms_{S(minimizes)} {}

  TT_INLINE void fold_into(const Totals& results, Size slot, Size first_k, bool indexed) const {
    const Size segment = indexed ? 32 * kWidth : count_;
    S best = results.scores[slot];
    Size best_start = -1;
    for (Size start = 0; start < count_; start += segment) {
      const S candidate = maximum(start, lesser(start + segment, count_));
      const bool improved = beats(candidate, best);
      best = improved ? candidate : best;
      best_start = improved ? start : best_start;
    }
    results.scores[slot] = best;
    if (indexed && best_start >= 0)
      results.winners[slot] = static_cast<int>(first_k + find(best, best_start));
  }

 private:
  TT_INLINE Vector<S> draft(Size k) const {
    return terms_.draft(entries_.read(x_ + k), entries_.read(y_ + k));
  }

  // The last vector may reach back before `start`, to terms that cannot improve anything twice.
  TT_INLINE S maximum(Size start, Size end) const {
    const Size last = end - kWidth;
    Vector<S> even = draft(last);
    Vector<S> odd = even;
    Size k = start;
    for (; k + kWidth < last; k += 2 * kWidth) {
      prefetch_line(x_ + k);
      prefetch_line(y_ + k);
      even = Terms::fold(draft(k), even);
      odd = Terms::fold(draft(k + kWidth), odd);
    }
    if (k < last) even = Terms::fold(draft(k), even);
    return reduce(Terms::settle(Terms::fold(even, odd)), Terms::fold);
  }

  TT_INLINE Size find(S best, Size start) const {
    const Size last = count_ - kWidth;
    for (Size k = lesser(start, last);; k = lesser(k + kWidth, last)) {
      const auto hits = bits(attains(Terms::settle(draft(k)), broadcast(best)));
      if (hits != 0) return k + __builtin_ctzll(hits);
      if (k == last) return k;  // Another thread has changed the operands.
    }
  }

  Entries<T> entries_;
  const T* x_;
  const T* y_;
  Size count_;
  Terms terms_;
};

template <class T>
TT_INLINE Runs<const T> view_lines(const Operand& operand, Size batch, Range lines, Range k,
                                   char* buffer) {
  return view(operand.matrix<const T>(batch) + operand.offset(lines.first, k.first),
              {{k.count, operand.k_stride}, {lines.count, operand.line_stride}}, kLanes<Widened<T>>,
              buffer);
}

// A Fold takes two lines of `count` entries, of which the last is repeated if they do not fill a
// vector. Its fold_into adds their terms, which start at `first_k`, to one slot of the results.
template <class Fold>
TT_OUTLINE void multiply_along_k(const Job& job) {
  using T = typename Fold::Entry;
  using Totals = typename Fold::Totals;
  const Product& product = job.product;
  const auto [batches, rows, columns] = job.block;
  const auto results = Totals::in_buffers(job);
  const Slots slots = job.slots(results.pitch);
  const bool indexed = job.wants_indices();
  start_results<T>(job, results);

  // The last bits of a sum depend on its slabs, so those must not follow the threads' blocks.
  const auto lines = [](const Operand& operand, Range own) {
    if (operand.k_stride == 1) return Size{1};
    return Totals::kIdempotent ? own.count : lesser(operand.lines, kMaxStagedLines);
  };
  const Size staged_lines = greater(lines(product.a, rows), lines(product.b, columns));
  const Size depth = kPatchEntries / staged_lines / kMaxLanes * kMaxLanes;

  for (Size batch = 0; batch < batches.count; ++batch) {
    for (Size first_k = 0; first_k < product.k; first_k += depth) {
      const Range k{first_k, lesser(depth, product.k - first_k)};
      const auto a =
          view_lines<T>(product.a, batches.first + batch, rows, k, job.buffers.staged[0]);
      const auto b =
          view_lines<T>(product.b, batches.first + batch, columns, k, job.buffers.staged[1]);
      for (Size row = 0; row < rows.count; ++row) {
        for (Size column = 0; column < columns.count; ++column) {
          Fold(a.at(row), b.at(column), k.count, job.minimizes)
              .fold_into(results, slots.of(batch, row, column), first_k, indexed);
        }
      }
    }
  }
  write_results<T>(job, results);
}

}  // namespace
}  // namespace tropical::cpu
