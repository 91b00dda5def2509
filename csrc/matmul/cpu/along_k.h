// The kernel for few outputs with long lines: dot products, and a matrix times a vector.
//
// One output at a time owns whole vectors, which run along k, so each line streams from memory
// once. For its index, only the segment of the line that last improved the output is read again.
#pragma once

#include "matmul/cpu/states.h"

namespace tropical::cpu {
namespace {

// One exponential of a vector is quicker than merging the lanes in pairs.
template <class S>
TT_INLINE Normalizer<S> sum_of_lanes(const LogSum<Vector<S>>& lanes) {
  const S high = reduce(lanes.shift.high, larger<Vector<S>>);
  const S low = reduce(lanes.shift.high == high ? lanes.shift.low : broadcast(lowest<S>()),
                       larger<Vector<S>>);
  const Vector<S> gaps = lanes.shift.minus({broadcast(high), broadcast(low)});
  return {{high, low},
          reduce(lanes.scaled.total() * quick_exponential(gaps),
                 [](Vector<S> x, Vector<S> y) TT_INLINE_LAMBDA { return x + y; })};
}

// The terms of two lines of `count` entries. If they do not fill a vector, the last is repeated.
template <template <class> class Reducer, class Operation, class T>
class LineTerms {
  using S = Widened<T>;
  using One = typename Reducers<Reducer, Operation, T>::One;
  using Raw = VectorScoring<Operation, T, false>;
  // The index is found afterwards.
  using Lanes = conditional_t<kHasIndex<One>, Best<Raw>, Reducer<Raw>>;
  using State = typename Lanes::State;
  static constexpr Size kWidth = kLanes<S>;

 public:
  TT_INLINE LineTerms(const T* x, const T* y, Size count, bool minimizes)
      : entries_(One::kIdempotent && minimizes), x_(x), y_(y), count_(count), lanes_{} {
    lanes_.scoring.minimizes = minimizes;
  }

  // The terms' numbers start at `first_k`.
  TT_INLINE void add_to(typename One::State& total, Size first_k) const {
    if constexpr (kHasIndex<One>) {
      constexpr Size kSegment = 32 * kWidth;
      Size best_start = -1;
      for (Size start = 0; start < count_; start += kSegment) {
        const S candidate = score_of(fold(start, min(start + kSegment, count_)));
        const bool improved = beats(candidate, total.score);
        total.score = improved ? candidate : total.score;
        best_start = improved ? start : best_start;
      }
      if (best_start >= 0) total.k = static_cast<int>(first_k + find(total.score, best_start));
    } else if constexpr (is_same_v<State, LogSum<Vector<S>>>) {
      total.merge(sum_of_lanes<S>(fold(0, count_)));
    } else {
      One::include(total, score_of(fold(0, count_)));
    }
  }

 private:
  TT_INLINE void add(State& state, Size k) const {
    lanes_.add(state, entries_.read(x_ + k), entries_.read(y_ + k), Mask<S>{});
  }

  // `start` is a multiple of the width. The last vector is taken first. It overlaps the whole ones
  // before it, or reaches past a short line, and only an idempotent reducer may ignore that.
  TT_INLINE State fold(Size start, Size end) const {
    const Size whole = (end - 1) / kWidth * kWidth;
    const Size last = max<Size>(end - kWidth, 0);
    State even = state_of_term(lanes_, entries_.read(x_ + last), entries_.read(y_ + last));
    if constexpr (!Lanes::kIdempotent) {
      const Mask<S> own = lanes_before<S>(end - last) & ~lanes_before<S>(whole - last);
      even = select_states<S>(own, even, Lanes::empty());
    }
    // A second state hides the latency of an addition, unless it costs too much to merge.
    State second = Lanes::kIdempotent ? even : Lanes::empty();
    State& odd = kHasLargeState<Lanes> ? even : second;
    Size k = start;
    for (; k + kWidth < whole; k += 2 * kWidth) {
      for (Size line = 0; line < 2 * kWidth; line += kCacheLine / Size{sizeof(T)}) {
        prefetch_line(x_ + k + line);
        prefetch_line(y_ + k + line);
      }
      add(even, k);
      add(odd, k + kWidth);
      if (kSettles<Lanes> && k / kWidth % kTermsBetweenSettling == kTermsBetweenSettling - 2) {
        settle(lanes_, even);
        if constexpr (!kHasLargeState<Lanes>) settle(lanes_, odd);
      }
    }
    if (k < whole) add(even, k);
    if constexpr (!kHasLargeState<Lanes>) Lanes::merge(even, odd);
    return even;
  }

  static TT_INLINE S score_of(const State& state) {
    return reduce(Raw::Terms::rounded(Lanes::score(state)), Raw::add);
  }

  // The first k from `start` on whose term attains `best`.
  TT_INLINE Size find(S best, Size start) const {
    const Size last = max<Size>(count_ - kWidth, 0);
    for (Size k = min(start, last);; k = min(k + kWidth, last)) {
      const Vector<S> terms = lanes_.scoring.term(entries_.read(x_ + k), entries_.read(y_ + k));
      const auto hits = bits(attains(Raw::Terms::rounded(terms), broadcast(best)));
      if (hits != 0) return k + __builtin_ctzll(hits);
      if (k == last) return k;  // Another thread has changed the operands.
    }
  }

  Entries<T> entries_;
  const T* x_;
  const T* y_;
  Size count_;
  Lanes lanes_;
};

template <class T>
TT_INLINE Runs<const T> view_lines(const Operand& operand, Size batch, Range lines, Range k,
                                   char* buffer) {
  return view(operand.matrix<const T>(batch) + operand.offset(lines.first, k.first),
              {{k.count, operand.k_stride}, {lines.count, operand.line_stride}}, kLanes<Widened<T>>,
              buffer);
}

template <template <class> class Reducer, class Operation, class T>
TT_OUTLINE void multiply_along_k(const Job& job) {
  using R = typename Reducers<Reducer, Operation, T>::Stored;
  using One = typename Reducers<Reducer, Operation, T>::One;
  const Product& product = job.product;
  const auto [batches, rows, columns] = job.block;
  const States<Widened<T>> states(job);
  const Slots slots = job.slots(states.pitch);
  start_states<R>(job);

  // A sum's rounding depends on its slabs, so their depth must not depend on the threads' blocks.
  const auto lines = [](const Operand& operand, Range own) {
    if (operand.k_stride == 1) return Size{1};
    return One::kIdempotent ? own.count : min(operand.lines, kMaxStagedLines);
  };
  const Size staged_lines = max(lines(product.a, rows), lines(product.b, columns));
  const Size depth = kPatchEntries / staged_lines / kMaxLanes * kMaxLanes;
  const Settling<One> settling(product.k / depth);

  for (Size batch = 0; batch < batches.count; ++batch) {
    for (Size first_k = 0, slab = 0; first_k < product.k; first_k += depth, ++slab) {
      const Range k{first_k, min(depth, product.k - first_k)};
      const auto a =
          view_lines<T>(product.a, batches.first + batch, rows, k, job.buffers.staged[0]);
      const auto b =
          view_lines<T>(product.b, batches.first + batch, columns, k, job.buffers.staged[1]);
      for (Size row = 0; row < rows.count; ++row) {
        for (Size column = 0; column < columns.count; ++column) {
          const Size slot = slots.of(batch, row, column);
          auto state = states.template get<One>(slot);
          LineTerms<Reducer, Operation, T>(a.at(row), b.at(column), k.count, job.minimizes)
              .add_to(state, first_k);
          if (settling.follows(slab)) settle(One{}, state);
          states.template set<One>(slot, state);
        }
      }
    }
  }
  write_states<R>(job);
}

}  // namespace
}  // namespace tropical::cpu
