// How a thread turns the rows of a group into new ones, for fused_kernel.cuh. Each of these has:
//   Entry, Word                  a Word is a thread's part of a row, and holds one or two entries
//   Factor, kExtraFactors        what a line of the small tensor is staged as, and its length past
//                                the padded terms
//   stage(line, terms, to)
//   group(words, are_loaded)     what a thread keeps of the K rows that it has read
//   reduce<K>(group, staged, line, terms)    gives a TileResult
//   finish(word)                 the word as memory holds it
#pragma once

#include "network/fused_steps.h"
#include "network/log_terms.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

template <class Word>
struct TileResult {
  Word word;
  int indices[2];
};

// For any reducer.
template <class Reducer>
struct ReducingTile {
  using Entry = typename Reducer::Entry;
  using Word = Entry;
  using Factor = typename Reducer::Value;
  static constexpr int kExtraFactors = 0;
  static constexpr bool kWritesIndices = kHasIndex<Reducer>;

  Reducer reducer;

  explicit __device__ ReducingTile(const network::ChosenReducer& chosen)
      : reducer(chosen.as<Reducer>()) {}

  __device__ void stage(const Entry* line, int terms, Factor* to) const {
#pragma unroll 2
    for (int k = 0; k < network::FusedSteps::padded(terms); ++k) {
      to[k] = reducer.read(line[min(k, terms - 1)]);
    }
  }

  template <int K>
  __device__ Vector<Factor, K> group(const Word (&words)[K], bool /*are_loaded*/) const {
    Vector<Factor, K> x;
    unrolled<K>([&](int k) { x.entries[k] = reducer.read(words[k]); });
    return x;
  }

  template <int K>
  __device__ TileResult<Word> reduce(const Vector<Factor, K>& x, const Factor* staged,
                                     const Entry* /*line*/, int terms) const {
    const auto y = *reinterpret_cast<const Vector<Factor, K>*>(staged);
    auto state = reducer.empty();
    unrolled<K>([&](int k) {
      if (Reducer::kIdempotent || k < terms) reducer.add(state, x.entries[k], y.entries[k], k);
    });
    TileResult<Word> result{reducer.store(state)};
    if constexpr (kWritesIndices) result.indices[0] = state.k;
    return result;
  }

  static __device__ Word finish(Word word) { return word; }
};

// For BoundedScoring, and an even number of columns. From Hopper on, one instruction takes a term
// of two columns.
template <bool WithIndices>
struct BoundedTile {
  using Entry = short;
  using Word = unsigned;
  using Factor = unsigned;
  static constexpr int kExtraFactors = 0;
  static constexpr bool kWritesIndices = WithIndices;
  static constexpr Word kZeros = 0x10001U * static_cast<unsigned short>(network::kBoundedZero);

  explicit __device__ BoundedTile(const network::ChosenReducer& /*chosen*/) {}

  static __device__ void stage(const Entry* line, int terms, Factor* to) {
#pragma unroll 2
    for (int k = 0; k < network::FusedSteps::padded(terms); ++k) {
      to[k] = __vmaxs2(0x10001U * static_cast<unsigned short>(line[min(k, terms - 1)]), kZeros);
    }
  }

  template <int K>
  static __device__ Vector<Word, K> group(const Word (&words)[K], bool are_loaded) {
    Vector<Word, K> x;
    unrolled<K>([&](int k) { x.entries[k] = words[k]; });
    if (are_loaded) unrolled<K>([&](int k) { x.entries[k] = __vmaxs2(words[k], kZeros); });
    return x;
  }

  template <int K>
  static __device__ TileResult<Word> reduce(const Vector<Word, K>& x, const Factor* staged,
                                            const Entry* /*line*/, int /*terms*/) {
    const auto y = *reinterpret_cast<const Vector<Factor, K>*>(staged);
    TileResult<Word> best{__viaddmax_s16x2(x.entries[0], y.entries[0], kZeros)};
#pragma unroll
    for (int k = 1; k < K; ++k) {
      if constexpr (WithIndices) {
        bool stays[2];
        const Word term = __vadd2(x.entries[k], y.entries[k]);
        best.word = __vibmax_s16x2(best.word, term, &stays[1], &stays[0]);
        unrolled<2>([&](int half) { assign_if(!stays[half], best.indices[half], k); });
      } else {
        best.word = __viaddmax_s16x2(x.entries[k], y.entries[k], best.word);
      }
    }
    return best;
  }

  static __device__ Entry finish(Entry entry) { return network::BoundedScoring::from_score(entry); }
  static __device__ Word finish(Word word) {
    const Word is_kept =
        0xffff * __viaddmin_s16x2_relu(word, 0x10001 * (network::kBound + 1), 0x10001);
    return (word & is_kept) | (~is_kept & 0x80008000);
  }
};

// A line's factors, padded with zeros, and then its highest entry.
template <bool Floors, class S>
__device__ void stage_factors(const S* line, int terms, S* to) {
  const int padded = network::FusedSteps::padded(terms);
  to[padded] = network::factor_line<Floors>(line, terms, to);
  for (int k = terms; k < padded; ++k) to[k] = 0;
}

template <class S, int K, bool Floors = true>
struct FactoredEntries {
  S entries[K];
  S factors[K];
  S most;

  explicit __device__ FactoredEntries(const S (&x)[K]) : most(x[0]) {
    unrolled<K>([&](int k) { most = maximum(most, entries[k] = x[k]); });
    unrolled<K>(
        [&](int k) { factors[k] = network::Factoring<S>::template factor<Floors>(x[k], most); });
  }

  __device__ S times(const S* staged) const {
    const auto y = *reinterpret_cast<const Vector<S, K>*>(staged);
    S sums[2] = {};
    unrolled<K>([&](int k) { sums[k % 2] = fma(factors[k], y.entries[k], sums[k % 2]); });
    return sums[0] + sums[1];
  }

  // The copy keeps the entries themselves in registers.
  __device__ Vector<S, K> copy() const {
    Vector<S, K> x;
    unrolled<K>([&](int k) { x.entries[k] = entries[k]; });
    return x;
  }
};

template <class S>
__device__ __noinline__ network::FewTerms<S> term_by_term(const S* x, const S* y, int terms) {
  return network::FewTerms<S>([&](const auto& add) {
#pragma unroll 1
    for (int k = 0; k < terms; ++k) add(x[k], y[k]);
  });
}

// For log. An output takes one exponential and one logarithm, however many its terms.
template <class S>
struct LogTile {
  using Entry = S;
  using Word = S;
  using Factor = S;
  static constexpr int kExtraFactors = kVectorWidth<S>;
  static constexpr bool kWritesIndices = false;

  explicit __device__ LogTile(const network::ChosenReducer& /*chosen*/) {}

  static __device__ void stage(const S* line, int terms, S* to) {
    stage_factors<true>(line, terms, to);
  }

  template <int K>
  static __device__ FactoredEntries<S, K> group(const S (&words)[K], bool /*are_loaded*/) {
    return FactoredEntries<S, K>(words);
  }

  template <int K>
  static __device__ TileResult<S> reduce(const FactoredEntries<S, K>& x, const S* staged,
                                         const S* line, int terms) {
    const S sum = x.times(staged);
    if (network::Factoring<S>::needs_repair(sum)) {
      return {term_by_term(x.copy().entries, line, terms).value()};
    }
    return {network::Factoring<S>::value(sum, x.most, staged[K])};
  }

  static __device__ S finish(S word) { return word; }
};

}  // namespace tropical::cuda
