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
class LinePair {
  using S = Widened<T>;
  using Terms = CarefulTerms<Operation, T>;
  static constexpr Size kWidth = kLanes<S>;
  static constexpr Size kAhead = 2048;  // The processor's own prefetching stops at each page.

 public:
  // Both lines have `count` entries, which fill at least one vector.
  TT_INLINE LinePair(const T* x, const T* y, Size count, bool minimizes)
      : entries_(minimizes), x_(x), y_(y), count_(count), terms_{S(minimizes)} {}

  // Folds the lines, which start at `first_k`, into an output. `winner` may be null.
  TT_INLINE void fold_into(S& score, int* winner, Size first_k) const {
    const Size segment = winner == nullptr ? count_ : 32 * kWidth;
    S best = score;
    Size best_start = -1;
    for (Size start = 0; start < count_; start += segment) {
      const S candidate = maximum(start, lesser(start + segment, count_));
      const bool improved = beats(candidate, best);
      best = improved ? candidate : best;
      best_start = improved ? start : best_start;
    }
    score = best;
    if (winner != nullptr && best_start >= 0)
      *winner = static_cast<int>(first_k + find(best, best_start));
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
      __builtin_prefetch(ahead_of(x_ + k, kAhead));
      __builtin_prefetch(ahead_of(y_ + k, kAhead));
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

template <class Operation, class T>
TT_OUTLINE void multiply_along_k(const Job& job) {
  using S = Widened<T>;
  const Product& product = job.product;
  const auto [batches, rows, columns] = job.block;
  const Patch outputs = job.outputs();
  const auto results = Results<S>::in_buffers(job);
  const Size pitch = results.pitch;
  const bool indexed = job.wants_indices();
  results.clear(outputs.runs() * pitch, lowest<T>(), indexed);

  // Where an output lies in the results.
  const Size batch_step = job.lanes == Axis::kBatches ? 1 : outputs.inner.count * pitch;
  const Size row_step = job.lanes == Axis::kRows      ? 1
                        : job.lanes == Axis::kColumns ? pitch
                                                      : columns.count * pitch;
  const Size column_step = job.lanes == Axis::kColumns ? 1 : pitch;
  const Size staged_lines = greater(product.a.k_stride == 1 ? 1 : rows.count,
                                    product.b.k_stride == 1 ? 1 : columns.count);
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
          const Size slot = batch * batch_step + row * row_step + column * column_step;
          LinePair<Operation, T>(a.at(row), b.at(column), greater(k.count, kLanes<S>),
                                 job.minimizes)
              .fold_into(results.scores[slot], indexed ? results.winners + slot : nullptr, first_k);
        }
      }
    }
  }
  write_results<T>(job, results);
}

}  // namespace
}  // namespace tropical::cpu
