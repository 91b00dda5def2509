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

  TT_INLINE void run() const {
    if (terms_.outputs < kWidth && terms_.present == nullptr) {
      for (Size output = 0; output < terms_.outputs; ++output) fold_one(output);
      return;
    }
    Size done = 0;
    if constexpr (kVectors > 1) {
      for (; terms_.outputs - done > 2 * kWidth; done += kVectors * kWidth) fold<kVectors>(done);
    }
    for (; done < terms_.outputs; done += kWidth) fold<1>(done);
  }

 private:
  TT_INLINE Size k_at(Size step) const {
    return terms_.order == nullptr ? terms_.k.begin + step : terms_.order[step];
  }
  TT_INLINE const T* line(Size k) const {
    return static_cast<const T*>(terms_.entries) +
           structured::number_at(terms_.starts, k) * terms_.pitch;
  }
  TT_INLINE const T* factor(Size k) const { return static_cast<const T*>(terms_.factors) + k; }

  TT_INLINE void fold_one(Size output) const {
    const auto one = structured::reducer_for<One>(product_);
    const Settling<One> settling(terms_.k.count());
    auto state = One::empty();
    for (Size step = 0; step < terms_.k.count(); ++step) {
      const Size k = k_at(step);
      one.add(state, one.read(line(k)[output]), one.read(*factor(k)), static_cast<Index>(k));
      if (settling.follows(step)) settle(one, state);
    }
    store_output(output, state);
  }

  // At a ragged end the vectors overlap, and some outputs are written twice.
  template <Size Vectors>
  TT_OUTLINE void fold(Size first) const {
    const auto lanes = structured::reducer_for<Lanes>(product_);
    const Entries<T> entries(One::kIdempotent && lanes.scoring.minimizes);
    const Settling<Lanes> settling(terms_.k.count());
    Size at[Vectors];
    typename Lanes::State states[Vectors];
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) {
      at[v] = max<Size>(min(first + v * kWidth, terms_.outputs - kWidth), 0);
      states[v] = Lanes::empty();
    }
    const structured::Interval all{at[0], min(at[Vectors - 1] + kWidth, terms_.outputs)};

    for (Size step = 0; step < terms_.k.count(); ++step) {
      const Size k = k_at(step);
      const auto [begin, end] = terms_.present == nullptr ? all : terms_.present[k];
      const bool is_everywhere = begin <= all.begin && end >= all.end;
      const T* const x = line(k);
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
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) store_vector(at[v], states[v]);
  }

  TT_OUTLINE void store_vector(Size first, typename Lanes::State state) const {
    const Vector<S> start = broadcast(Scoring<Operation, T>::start());
    const auto& [values, indices, normalizers, first_k] = product_.to;
    bool is_whole = terms_.outputs >= kWidth && terms_.output_stride == 1 &&
                    terms_.addend_stride <= 1 && normalizers == nullptr;
    if constexpr (One::kIdempotent) {
      if constexpr (!kHasIndex<One>) state = ExactTerms<Operation, T>::rounded(state);
      if constexpr (!structured::kEmptyIsZero<Operation>) {
        is_whole = is_whole && equal_bits(Lanes::score(state), start) == 0;
      }
    }
    if (!is_whole) return store_lanes(first, state);

    const Entries<T> entries(One::kIdempotent && minimizes(product_.semiring));
    if (product_.addend != nullptr) {
      const T* const addend = static_cast<const T*>(product_.addend) + addend_offset(first);
      Lanes::include(state,
                     terms_.addend_stride == 0 ? entries.read_one(addend) : entries.read(addend));
    }
    const Size offset = terms_.first_output + first;
    entries.write(static_cast<T*>(values) + offset, Lanes::score(state));
    if constexpr (kHasIndex<One>) {
      Mask<S> k = state.k;
      if (Operation::kZeroIsNoPath) k = state.score == start ? broadcast<Index>(kNoWinner) : k;
      indices.visit([&](auto* typed) { store_resized(typed + offset, resize<int>(k)); });
    }
  }

  TT_INLINE void store_lanes(Size first, const typename Lanes::State& state) const {
    const auto vectors = bit_cast<NumbersOf<typename Lanes::State, Vector<S>>>(state);
    for (Size lane = 0; lane < min(kWidth, terms_.outputs); ++lane) {
      NumbersOf<typename One::State, S> numbers;
      for (Size i = 0; i < Size{sizeof numbers / sizeof(S)}; ++i)
        numbers.of[i] = vectors.of[i][lane];
      store_output(first + lane, bit_cast<typename One::State>(numbers));
    }
  }

  TT_OUTLINE void store_output(Size output, typename One::State state) const {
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
  const Lines& terms_;
};

// A LineKernel.
template <class Reducer>
void fold_lines(const structured::ProductArrays& product, const Lines& terms) {
  LineFolder<Reducer>(product, terms).run();
}

}  // namespace
}  // namespace tropical::cpu
