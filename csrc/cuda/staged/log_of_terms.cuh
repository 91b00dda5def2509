// The staged kernel's fold for the log semiring.
#pragma once

#include "../../sums/log_sum.h"
#include "block.h"

namespace tropical::cuda {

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
