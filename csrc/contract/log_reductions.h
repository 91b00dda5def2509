// The reductions of the log semiring. An absent `b` holds zeros, and absent weights ones.
//
// With W[i,j,k] the softmax weight of term k in output (i,j), every derivative of the product is a
// sum of W[i,j,k] x[i,k] y[k,j] z[i,j] over one of the indices.
#pragma once

#include "contract/reduction.h"
#include "reducers/best.h"
#include "reducers/log_sum_exp.h"

namespace tropical::contract {

// Floats whose width is a run-time value, for what is touched once and not for every term.
template <class S>
struct Floats {
  void* data;
  Dtype dtype;

  TT_INLINE S operator[](Size offset) const {
    if (dtype == Dtype::kFloat16) return widen(static_cast<const Float16*>(data)[offset]);
    if (dtype == Dtype::kBFloat16) return widen(static_cast<const BFloat16*>(data)[offset]);
    return static_cast<const S*>(data)[offset];
  }

  TT_INLINE void store(Size offset, S value) const {
    if (dtype == Dtype::kFloat16) {
      static_cast<Float16*>(data)[offset] = narrow<Float16>(static_cast<float>(value));
    } else if (dtype == Dtype::kBFloat16) {
      static_cast<BFloat16*>(data)[offset] = narrow<BFloat16>(static_cast<float>(value));
    } else {
      static_cast<S*>(data)[offset] = value;
    }
  }
};

template <class T>
TT_INLINE T entry_or(const T* data, Size offset, T absent) {
  return data == nullptr ? absent : data[offset];
}

// Where the log product's results go.
template <class S>
struct Outputs {
  Floats<S> values;
  Normalizer<S>* normalizers;  // May be null.
  Floats<S> c;                 // One more term. May be null, or the very memory of the values.

  TT_INLINE void store(const auto& at, LogSum<S> sum) const {
    if (c.data != nullptr) sum.add({c[at[kC]], 0});
    if (normalizers != nullptr) normalizers[at[kOutput]] = sum.normalizer();
    values.store(at[kOutput], sum.normalizer().value());
  }
};

// The highest of the numbers that many threads see, and 0. NaN counts as infinity.
struct Ceiling {
  int bits;

  TT_INLINE float value() const { return bit_cast<float>(bits); }

  TT_INLINE void raise_to(float x) {
    // Whole powers of two change seldom, so few threads need the atomic.
    constexpr int kFraction = 0x7fffff;
    const float finite_or_infinite = x < 0x1p126F ? max(x, 0.0F) : infinity<float>();
    const int wanted = (bit_cast<int>(finite_or_infinite) + kFraction) & ~kFraction;
#ifdef __CUDA_ARCH__
    if (wanted > bits) atomicMax(&bits, wanted);
#else
    int seen = __atomic_load_n(&bits, __ATOMIC_RELAXED);
    while (wanted > seen && !__atomic_compare_exchange_n(&bits, &seen, wanted, true,
                                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
#endif
  }
};

// What the kernels of factored.h tell the later ones. It starts as zeros.
struct Findings {
  Ceiling repairs;  // Is 1 if there are any.
  Ceiling weights;
  Ceiling scores[2];  // See sifting.h.
};

// The outputs for which the real product of factored.h is too inexact, and which go term by term.
struct Repairs {
  unsigned char* needed;  // By kOutput. If null, all of them.
  Findings* findings;

  TT_INLINE bool has(const auto& at) const { return needed == nullptr || needed[at[kOutput]] != 0; }
  TT_INLINE bool is_empty() const { return needed != nullptr && findings->repairs.bits == 0; }

  TT_INLINE void mark(const auto& at, bool is_needed) const {
    needed[at[kOutput]] = is_needed ? 1 : 0;
    if (is_needed) findings->repairs.raise_to(1);
  }
};

template <class S, class R = LogSumExp<Scoring<Plus, S>>>
struct LogReduction : ProductReduction<R> {
  static constexpr int kArrays = kC + 1;

  Outputs<S> outputs;
  Repairs repairs;

  TT_INLINE bool has_work() const { return !repairs.is_empty(); }
  TT_INLINE bool wants_result(const auto& at) const { return repairs.has(at); }

  static TT_INLINE bool wants_term(const LogSum<S>& sum, int /*own*/, S x, S y) {
    return !sum.shift.makes_negligible(x, y);
  }

  TT_INLINE void store(const auto& at, const LogSum<S>& sum) const { outputs.store(at, sum); }
};

template <class S>
struct WeightedEntry {
  S entry;
  S weight;
};

template <class S>
struct WeightedOutput {
  ExactSum<S> shift;
  S share;  // The softmax weight of a term equal to the shift. Times `weight` it could overflow.
  S weight;

  TT_INLINE bool depends_on(S x, S y) const {
    return (weight != 0) & (!shift.makes_negligible(x, y) | !is_finite(share));
  }
  TT_INLINE S times_weight_of(S x, S y) const { return times_weight_of(ExactSum<S>::of(x, y)); }

  // A weight of 0 gives 0, even where the output is NaN.
  TT_INLINE S times_weight_of(ExactSum<S> term) const {
    const S amount = quick_exponential(term.minus(shift)) * share * weight;
    return select<S>(weight == 0, 0, amount);
  }
};

// What the two sums of softmax weights below have in common.
template <class S>
struct WeightsReduction : ReductionDefaults {
  using Reducer = CompensatedSum<S>;
  using State = Compensated<S>;
  using Right = WeightedEntry<S>;
  static constexpr int kArrays = kY + 1;

  const S* a;
  const S* b;
  const Normalizer<S>* normalizers;
  const S* x;
  const S* y;
  const S* z;
  S* result;
  bool accumulates;
  Repairs repairs;
  Reducer reducer;

  TT_INLINE WeightedOutput<S> output(const auto& at) const {
    const Normalizer<S> normalizer = normalizers[at[kOutput]];
    const S weight = entry_or<S>(z, at[kOutput], 1);
    return {normalizer.shift, reciprocal(normalizer.sum), normalizer.is_zero() ? 0 : weight};
  }
  TT_INLINE void put(Size offset, S sum) const {
    result[offset] = accumulates ? result[offset] + sum : sum;
  }

  TT_INLINE bool has_work() const { return !repairs.is_empty(); }
  TT_INLINE Right right(const auto& at) const {
    return {entry_or<S>(b, at[kB], 0), entry_or<S>(y, at[kY], 1)};
  }
};

// Sums over k: the derivative in forward mode.
template <class S>
struct OntoOutputs : WeightsReduction<S> {
  using Own = WeightedOutput<S>;
  using Left = WeightedEntry<S>;

  TT_INLINE bool wants_result(const auto& at) const { return this->repairs.has(at); }
  TT_INLINE Own own(const auto& at) const { return this->output(at); }
  TT_INLINE Left left(const auto& at) const {
    return {this->a[at[kA]], entry_or<S>(this->x, at[kX], 1)};
  }
  static TT_INLINE bool wants_term(const Compensated<S>& /*sum*/, const Own& own, const Left& p,
                                   const Left& q) {
    return own.depends_on(p.entry, q.entry);
  }
  static TT_INLINE void add(Compensated<S>& sum, const Own& own, const Left& p, const Left& q) {
    sum.recent += own.times_weight_of(p.entry, q.entry) * p.weight * q.weight;
  }
  TT_INLINE void store(const auto& at, const Compensated<S>& sum) const {
    this->put(at[kOutput], sum.total());
  }
};

// Sums over j, and over the batches that share `a`: its gradient.
template <class S>
struct OntoOperand : WeightsReduction<S> {
  using Own = S;
  using Left = WeightedOutput<S>;

  static TT_INLINE bool wants_terms_of(const Left& output) { return output.weight != 0; }
  TT_INLINE S own(const auto& at) const { return this->a[at[kA]]; }
  TT_INLINE Left left(const auto& at) const {
    return this->repairs.has(at) ? this->output(at) : Left{};
  }
  static TT_INLINE bool wants_term(const Compensated<S>& /*sum*/, S own, const Left& output,
                                   const WeightedEntry<S>& other) {
    return output.depends_on(own, other.entry);
  }
  static TT_INLINE void add(Compensated<S>& sum, S own, const Left& output,
                            const WeightedEntry<S>& other) {
    sum.recent += output.times_weight_of(own, other.entry) * other.weight;
  }
  TT_INLINE void store(const auto& at, const Compensated<S>& sum) const {
    this->put(at[kX], sum.total());
  }
};

// The maximum of each line of `a`, by which it is shifted. NaN wins.
template <class S>
struct LineMaxima : ReductionDefaults {
  using Reducer = Best<Scoring<Plus, S>>;
  using State = S;
  using Left = S;
  using Right = int;
  static constexpr int kArrays = kShiftOfA + 1;

  const S* a;  // If null, zeros.
  S* shifts;
  Findings* cleared;  // May be null. Clearing them here, in the first kernel, saves a launch.
  Reducer reducer;

  TT_INLINE S left(const auto& at) const { return entry_or<S>(a, at[kA], 0); }
  static TT_INLINE int right(const auto& /*at*/) { return 0; }
  static TT_INLINE void add(S& most, Own /*own*/, S x, int /*right*/) { Reducer::merge(most, x); }

  TT_INLINE void store(const auto& at, S most) const {
    shifts[at[kShiftOfA]] = most;
    if (cleared != nullptr && at[kShiftOfA] == 0) *cleared = {};
  }
};

template <class S>
struct Widening {
  Floats<S> a;
  S* copy;

  TT_INLINE S read(const auto& at) const { return a[at[kA]]; }
  TT_INLINE void write(const auto& at, S entry) const { copy[at[kScratch]] = entry; }
};

}  // namespace tropical::contract
