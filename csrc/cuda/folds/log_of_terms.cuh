// The fold of the log semiring. best_term.cuh explains its members.
#pragma once

#include "../../sums/log_sum.h"
#include "../pass.h"
#include "../teams.h"

namespace tropical::cuda {

template <class T>
class LogOfTerms {
 public:
  using Entry = T;
  using Score = Widened<T>;
  using State = sums::LogSum<Score>;
  using Normalizer = sums::Normalizer<Score>;
  static constexpr int kTermsAtStart = 1;
  static constexpr int kUnrolledTerms = 1;
  static constexpr bool kIsHeavy = true;
  static constexpr int kSharedBytes = sizeof(Normalizer);

  __device__ LogOfTerms(const Pass& pass, Size position)
      : pass_(pass), origin_(blockIdx.y * pass.product.outputs() + position) {}

  static __device__ Score read(T entry) { return widen(entry); }
  static __device__ State empty(int /*first_k*/) { return State::empty(); }
  static __device__ State start(const T* x, const T* y) {
    return State::of_term(widen(*x), widen(*y));
  }
  static __device__ void add(State& sum, Score x, Score y, int /*k*/) { sum.add_term(x, y); }
  static __device__ void settle(State& sum) { sum.scaled.settle(); }
  static __device__ void include(State& sum, T addend) { sum.add({widen(addend), 0}); }
  static __device__ void merge(State& sum, Normalizer other) {
    sum.add(other.shift, other.sum);
    settle(sum);
  }

  template <int Rows>
  static __device__ void leave(void* shared, int row, const State& sum) {
    static_cast<Normalizer*>(shared)[row * kTeamBlockThreads + threadIdx.x] = sum.normalizer();
  }
  template <int Rows>
  static __device__ State of_team(const Teams& teams, void* shared, int row) {
    State sum = State::empty();
    for (int step = 0; step < teams.size(); ++step) {
      merge(sum, static_cast<Normalizer*>(shared)[row * kTeamBlockThreads + teams.mate(step)]);
    }
    return sum;
  }

  template <class ForEach>
  __device__ void store_each(int first, const ForEach& for_each) const {
    T* const values = static_cast<T*>(pass_.product.values) + origin_ + first;
    for_each([&](Size offset, const State& sum, bool exists) {
      if (exists) values[offset] = narrow<T>(sum.normalizer().value());
    });
    if (pass_.normalizers == nullptr) return;
    Normalizer* const normalizers = static_cast<Normalizer*>(pass_.normalizers) + origin_ + first;
    for_each([&](Size offset, const State& sum, bool exists) {
      if (exists) normalizers[offset] = sum.normalizer();
    });
  }

 private:
  const Pass& pass_;
  Size origin_;
};

}  // namespace tropical::cuda
