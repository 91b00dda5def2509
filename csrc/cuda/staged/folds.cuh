// What the staged kernel makes of an output's terms. A fold is made from the position of its
// block's first output, and has:
//   start(x, y)              the state after the first kTermsAtStart terms of these lines
//   add(state, x, y, k)
//   include(state, addend)
//   store_each(offset, for_each)   as in results.cuh
#pragma once

#include "../../sums/log_sum.h"
#include "../results.cuh"
#include "block.h"

namespace tropical::cuda {

template <class Scoring, bool WithIndices>
class BestTerm {
 public:
  using Entry = typename Scoring::Entry;
  using State = Winner<typename Scoring::Score>;
  static constexpr int kTermsAtStart = 0;
  static constexpr int kUnrolledTerms = 2;

  __device__ BestTerm(const StagedLaunch& launch, Size position)
      : scoring_{launch.pass.minimizes}, results_(launch.pass, position) {}

  __device__ State start(const Entry* /*x*/, const Entry* /*y*/) const {
    return {lowest<Entry>(), 0};
  }
  __device__ void add(State& best, Entry x, Entry y, int k) const {
    offer<WithIndices>(best, scoring_.term(scoring_.to_score(x), scoring_.to_score(y)), k);
  }
  __device__ void include(State& best, Entry addend) const {
    best = results_.with_addend(best, addend);
  }
  template <class ForEach>
  __device__ void store_each(int offset, const ForEach& for_each) const {
    results_.moved_by(offset).template store_each<WithIndices>(for_each);
  }

 private:
  Scoring scoring_;
  Results<Scoring> results_;
};

// For a K so short that its sum needs no settling.
template <class T>
class LogOfTerms {
  using Score = Widened<T>;

 public:
  using Entry = T;
  using State = sums::LogSum<Score>;
  static constexpr int kTermsAtStart = 1;
  static constexpr int kUnrolledTerms = 1;

  __device__ LogOfTerms(const StagedLaunch& launch, Size position)
      : launch_(launch), position_(position) {}

  __device__ State start(const T* x, const T* y) const {
    return State::of_term(widen(*x), widen(*y));
  }
  __device__ void add(State& sum, T x, T y, int /*k*/) const { sum.add_term(widen(x), widen(y)); }
  __device__ void include(State& sum, T addend) const { sum.add({widen(addend), 0}); }
  template <class ForEach>
  __device__ void store_each(int first, const ForEach& for_each) const {
    T* const values = static_cast<T*>(launch_.pass.product.values) + position_ + first;
    for_each([&](int offset, const State& sum, bool exists) {
      if (exists) values[offset] = narrow<T>(sum.normalizer().value());
    });
    if (launch_.normalizers == nullptr) return;
    auto* const normalizers = static_cast<sums::Normalizer<Score>*>(launch_.normalizers);
    for_each([&](int offset, const State& sum, bool exists) {
      if (exists) normalizers[position_ + first + offset] = sum.normalizer();
    });
  }

 private:
  const StagedLaunch& launch_;
  Size position_;
};

}  // namespace tropical::cuda
