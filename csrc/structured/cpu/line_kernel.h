// Folds Lines, with an output in each lane.
#pragma once

#include "matmul/cpu/states.h"
#include "structured/cpu/lines.h"
#include "structured/reductions.h"

namespace tropical::cpu {
namespace {

template <class Reducer>
class LineFolder;

template <template <class> class Reducer, class Operation, class T>
class LineFolder<Reducer<Scoring<Operation, T>>> {
  using One = typename Reducers<Reducer, Operation, T>::One;
  using Lanes = typename Reducers<Reducer, Operation, T>::Lanes;
  using S = Widened<T>;
  using Index = Signed<sizeof(S)>;
  static constexpr Size kWidth = kLanes<S>;
  // Several vectors at a time hide the latency of an addition, and share the factor.
  static constexpr Size kVectors = One::kIdempotent ? 4 : 1;

 public:
  TT_INLINE LineFolder(const structured::ProductArrays& product, const Lines& terms)
      : product_(product), terms_(terms) {}

  TT_INLINE void run(const LineRuns& runs) {
    if (terms_.outputs >= kWidth || terms_.is_padded)
      return for_each_run(runs, [&] { fold_run(); });
    const auto fold_singly = [&](const auto* starts) {
      for_each_run(runs, [&] {
        for (Size output = 0; output < terms_.outputs; ++output) fold_one(output, starts);
      });
    };
    const void* const starts = terms_.starts.data;
    terms_.starts.bytes == sizeof(int) ? fold_singly(static_cast<const int*>(starts))
                                       : fold_singly(static_cast<const Size*>(starts));
  }

 private:
  template <class Fold>
  TT_INLINE void for_each_run(const LineRuns& runs, const Fold& fold_it) {
    const bool has_bounds = runs.bounds.data != nullptr;
    if (has_bounds) last_k_ = structured::number_at(runs.bounds, runs.count) - 1;
    for (Size run = 0; run < runs.count; ++run) {
      if (has_bounds)
        terms_.k = {structured::number_at(runs.bounds, run),
                    structured::number_at(runs.bounds, run + 1)};
      fold_it();
      terms_.first_output += runs.output_pitch;
      terms_.first_addend += runs.addend_pitch;
    }
  }

  TT_INLINE void fold_run() const {
    if constexpr (is_same_v<Operation, Plus> && kIsFloat<T> && is_same_v<T, S> &&
                  One::kIdempotent) {
      if (terms_.is_plain)
        return minimizes(product_.semiring) ? fold_plain_run<true>() : fold_plain_run<false>();
    }
    Size done = 0;
    if constexpr (kVectors > 1) {
      for (; terms_.outputs - done > 2 * kWidth; done += kVectors * kWidth) fold<kVectors>(done);
    }
    for (; done < terms_.outputs; done += kWidth) fold<1>(done);
  }

  template <bool Minimizes>
  TT_INLINE void fold_plain_run() const {
    constexpr Size kMost = kRegisters / 4;
    Size done = 0;
    for (; terms_.outputs - done > 3 * kMost / 4 * kWidth; done += kMost * kWidth)
      fold_plain<kMost, Minimizes>(done);
    for (; terms_.outputs - done > kMost / 4 * kWidth; done += kMost / 2 * kWidth)
      fold_plain<kMost / 2, Minimizes>(done);
    for (; done < terms_.outputs; done += kWidth) fold_plain<1, Minimizes>(done);
  }

  // At a ragged end the vectors overlap, and some outputs are written twice.
  TT_INLINE Size start_of(Size first, Size vector) const {
    return max<Size>(min(first + vector * kWidth, terms_.outputs - kWidth), 0);
  }

  template <Size Vectors, bool Minimizes>
  TT_OUTLINE void fold_plain(Size first) const {
    const auto* const starts = static_cast<const Size*>(terms_.starts.data);
    const T* lines[Vectors];
    Vector<S> best[Vectors];
    Mask<S> winners[Vectors] = {};  // NOLINT(misc-const-correctness): only indices write it.
#pragma GCC unroll 8
    for (Size v = 0; v < Vectors; ++v) {
      lines[v] = static_cast<const T*>(terms_.entries) + start_of(first, v);
      best[v] = broadcast(Minimizes ? highest<S>() : lowest<S>());
    }
    for (Size k = terms_.k.begin; k < terms_.k.end; ++k) {
      const Size start = starts[k];
      const Vector<S> y = broadcast(*factor(k));
      const Mask<S> index = broadcast(static_cast<Index>(k));
#pragma GCC unroll 8
      for (Size v = 0; v < Vectors; ++v) {
        const Vector<S> term = add_by_fma<1>(load<S>(lines[v] + start), y);
        if constexpr (kHasIndex<One>)
          winners[v] = (Minimizes ? term < best[v] : term > best[v]) ? index : winners[v];
        best[v] = Minimizes ? smaller(term, best[v]) : larger(term, best[v]);
      }
    }
    typename Lanes::State states[Vectors];
#pragma GCC unroll 8
    for (Size v = 0; v < Vectors; ++v) {
      states[v] = typename Lanes::State{Minimizes ? -best[v] : best[v]};
      if constexpr (kHasIndex<One>) states[v].k = winners[v];
    }
    store_vectors(first, states, Vectors);
  }

  TT_INLINE Size k_at(Size step) const {
    return terms_.order == nullptr ? terms_.k.begin + step : terms_.order[step];
  }
  TT_INLINE const T* line(Size k) const {
    return static_cast<const T*>(terms_.entries) +
           structured::number_at(terms_.starts, k) * terms_.pitch;
  }
  TT_INLINE const T* factor(Size k) const { return static_cast<const T*>(terms_.factors) + k; }

  // In all lanes at once, since the arithmetic of one would branch on its entries.
  template <class Start>
  TT_INLINE void fold_one(Size output, const Start* starts) const {
    const auto lanes = structured::reducer_for<Lanes>(product_);
    const Entries<T> entries(One::kIdempotent && lanes.scoring.minimizes);
    const Settling<Lanes> settling(terms_.k.count());
    const T* const lines = static_cast<const T*>(terms_.entries) + output;
    const auto x = [&](Size k) TT_INLINE_LAMBDA {
      return entries.read_one(lines + starts[k] * terms_.pitch);
    };
    const auto y = [&](Size k) TT_INLINE_LAMBDA { return entries.read_one(factor(k)); };
    const auto index = [](Size k) TT_INLINE_LAMBDA { return broadcast(static_cast<Index>(k)); };
    auto state = Lanes::empty();
    if (One::kIdempotent && terms_.order == nullptr) {
      // The better of two terms joins the state, which halves the chain that each step waits for.
      for (Size k = terms_.k.begin; k < terms_.k.end; k += 2) {
        const Size next = min(k + 1, terms_.k.end - 1);
        auto pair = state_of_term(lanes, x(k), y(k));
        if constexpr (kHasIndex<One>) pair.k = index(k);
        lanes.add(pair, x(next), y(next), index(next));
        if constexpr (kHasIndex<One>) {
          Lanes::offer(state, pair.score, pair.k);
        } else if constexpr (One::kIdempotent) {
          Lanes::merge(state, pair);
        }
      }
    } else {
      for (Size step = 0; step < terms_.k.count(); ++step) {
        lanes.add(state, x(k_at(step)), y(k_at(step)), index(k_at(step)));
        if (settling.follows(step)) settle(lanes, state);
      }
    }
    store_output(output, lane_of(rounded(state), 0));
  }

  template <Size Vectors>
  TT_OUTLINE void fold(Size first) const {
    const auto lanes = structured::reducer_for<Lanes>(product_);
    const Entries<T> entries(One::kIdempotent && lanes.scoring.minimizes);
    const Settling<Lanes> settling(terms_.k.count());
    Size at[Vectors];
    typename Lanes::State states[Vectors];
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) {
      at[v] = start_of(first, v);
      states[v] = Lanes::empty();
    }
    const structured::Interval all{at[0], min(at[Vectors - 1] + kWidth, terms_.outputs)};

    for (Size step = 0; step < terms_.k.count(); ++step) {
      const Size k = k_at(step);
      const auto [begin, end] = terms_.present == nullptr ? all : terms_.present[k];
      const bool is_everywhere = begin <= all.begin && end >= all.end;
      const T* const x = line(k);
      // The rows of a dense operand lie anywhere, so the processor cannot foresee them.
      if (constexpr Size kAhead = 16; k + kAhead <= last_k_) {
        for (const Size lane : at) __builtin_prefetch(line(k + kAhead) + lane);
      }
      const Vector<S> y = entries.read_one(factor(k));
      const Mask<S> index = broadcast(static_cast<Index>(k));
      if (is_everywhere) {
#pragma GCC unroll 4
        for (Size v = 0; v < Vectors; ++v) lanes.add(states[v], entries.read(x + at[v]), y, index);
      } else if (begin < end) {
#pragma GCC unroll 4
        for (Size v = 0; v < Vectors; ++v) {
          auto added = states[v];
          lanes.add(added, entries.read(x + at[v]), y, index);
          const Mask<S> has_term = lanes_before<S>(end - at[v]) & ~lanes_before<S>(begin - at[v]);
          states[v] = select_states<S>(has_term, added, states[v]);
        }
      }
      if (settling.follows(step)) {
        for (auto& state : states) settle(lanes, state);
      }
    }
    store_vectors(first, states, Vectors);
  }

  static TT_INLINE typename Lanes::State rounded(const typename Lanes::State& state) {
    if constexpr (One::kIdempotent && !kHasIndex<One>)
      return ExactTerms<Operation, T>::rounded(state);
    return state;
  }

  static TT_INLINE typename One::State lane_of(const typename Lanes::State& state, Size lane) {
    const auto vectors = bit_cast<NumbersOf<typename Lanes::State, Vector<S>>>(state);
    NumbersOf<typename One::State, S> numbers;
    for (Size i = 0; i < Size{sizeof numbers / sizeof(S)}; ++i) numbers.of[i] = vectors.of[i][lane];
    return bit_cast<typename One::State>(numbers);
  }

  TT_OUTLINE void store_vectors(Size first, const typename Lanes::State* states, Size count) const {
    for (Size v = 0; v < count; ++v) store_vector(start_of(first, v), rounded(states[v]));
  }

  TT_INLINE void store_vector(Size first, typename Lanes::State state) const {
    const Vector<S> start = broadcast(Scoring<Operation, T>::start());
    const auto& [values, indices, normalizers, first_k] = product_.to;
    if (terms_.outputs < kWidth || terms_.output_stride != 1 || terms_.addend_stride > 1)
      return store_lanes(first, state);
    if constexpr (One::kIdempotent && !structured::kEmptyIsZero<Operation>) {
      if (equal_bits(Lanes::score(state), start) != 0) return store_lanes(first, state);
    }

    const Entries<T> entries(One::kIdempotent && minimizes(product_.semiring));
    if (product_.addend != nullptr) {
      const T* const addend = static_cast<const T*>(product_.addend) + addend_offset(first);
      Lanes::include(state,
                     terms_.addend_stride == 0 ? entries.read_one(addend) : entries.read(addend));
    }
    const Size offset = terms_.first_output + first;
    entries.write(static_cast<T*>(values) + offset, Lanes::score(state));
    if constexpr (!One::kIdempotent) {
      auto* const unrounded = static_cast<typename One::Unrounded*>(normalizers);
      for (Size lane = 0; unrounded != nullptr && lane < kWidth; ++lane)
        unrounded[offset + lane] = One::unrounded(lane_of(state, lane));
    }
    if constexpr (kHasIndex<One>) {
      Mask<S> k = state.k;
      if (Operation::kZeroIsNoPath) k = state.score == start ? broadcast<Index>(kNoWinner) : k;
      indices.visit([&](auto* typed) { store_resized(typed + offset, resize<int>(k)); });
    }
  }

  TT_OUTLINE void store_lanes(Size first, typename Lanes::State state) const {
    for (Size lane = 0; lane < min(kWidth, terms_.outputs); ++lane)
      store_output(first + lane, lane_of(state, lane));
  }

  TT_INLINE void store_output(Size output, typename One::State state) const {
    const auto first_k = [&] {
      for (Size step = 0; step < terms_.k.count(); ++step) {
        const Size k = k_at(step);
        if (terms_.present == nullptr || terms_.present[k].has(output)) return k;
      }
      return kNoWinner;
    };
    structured::store_output(structured::reducer_for<One>(product_), product_,
                             terms_.first_output + output * terms_.output_stride,
                             addend_offset(output), state, first_k);
  }

  TT_INLINE Size addend_offset(Size output) const {
    return terms_.first_addend + output * terms_.addend_stride;
  }

  const structured::ProductArrays& product_;
  Lines terms_;
  Size last_k_ = 0;  // Of all runs, if there are several.
};

// A LineKernel.
template <class Reducer>
void fold_lines(const structured::ProductArrays& product, const Lines& terms,
                const LineRuns& runs) {
  LineFolder<Reducer>(product, terms).run(runs);
}

}  // namespace
}  // namespace tropical::cpu
