// The log product and its derivatives, term by term. An absent `b` holds zeros, and absent weights
// ones.
//
// With W[i,j,k] the weight of term k in output (i,j), every derivative is a sum of
// W[i,j,k] x[i,k] y[k,j] z[i,j] over one of the indices.
#pragma once

#include "arrays.h"
#include "rule.h"

namespace tropical::sums {

template <class S>
struct LogRule : RuleDefaults {
  using Left = S;
  using Right = S;
  using Sum = LogSum<S>;

  const S* a;
  const S* b;
  Outputs<S> outputs;
  Repairs repairs;

  TT_INLINE bool has_work() const { return !repairs.is_empty(); }
  TT_INLINE bool wants_result(const Offsets& at) const { return repairs.has(at); }
  TT_INLINE S left(const Offsets& at) const { return a[at[kA]]; }
  TT_INLINE S right(const Offsets& at) const { return entry_or<S>(b, at[kB], 0); }
  static TT_INLINE Sum empty() { return Sum::empty(); }
  static TT_INLINE Sum sum_of(Own /*own*/, S x, S y) { return Sum::of_term(x, y); }
  static TT_INLINE bool wants_term(const Sum& sum, Own /*own*/, S x, S y) {
    return !sum.shift.surely_dwarfs(x, y);
  }
  static TT_INLINE void add(Sum& sum, Own /*own*/, S x, S y) { sum.add_term(x, y); }
  static TT_INLINE void settle(Sum& sum) { sum.scaled.settle(); }
  static TT_INLINE void merge(Sum& sum, const Sum& other) { sum.merge(other.normalizer()); }
  TT_INLINE void store(const Offsets& at, const Sum& sum) const { outputs.store(at, sum); }
};

template <class S>
struct WeightedEntry {
  S entry;
  S weight;
};

template <class S>
struct WeightedOutput {
  ExactSum<S> shift;
  S share;  // Of a term at the shift. Its product with the weight could overflow.
  S weight;

  TT_INLINE bool feels(S x, S y) const {
    return (weight != 0) & (!shift.surely_dwarfs(x, y) | !is_finite(share));
  }
  // Nothing comes of a weight of 0, even where the output is NaN.
  TT_INLINE S times_weight_of(S x, S y) const {
    const S amount = quick_exponential(ExactSum<S>::of(x, y).minus(shift)) * share * weight;
    return either<S>(weight == 0, 0, amount);
  }
};

template <class S>
struct WeightsRule : RuleDefaults {
  using Right = WeightedEntry<S>;
  using Sum = Compensated<S>;

  const S* a;
  const S* b;
  const Normalizer<S>* normalizers;
  const S* x;
  const S* y;
  const S* z;
  S* result;
  bool accumulates;
  Repairs repairs;

  TT_INLINE WeightedOutput<S> output(const Offsets& at) const {
    const Normalizer<S> normalizer = normalizers[at[kOutput]];
    const S weight = normalizer.is_zero() ? 0 : entry_or<S>(z, at[kOutput], 1);
    return {normalizer.shift, reciprocal(normalizer.sum), weight};
  }
  TT_INLINE void put(Size offset, S sum) const {
    result[offset] = accumulates ? result[offset] + sum : sum;
  }

  TT_INLINE bool has_work() const { return !repairs.is_empty(); }
  TT_INLINE Right right(const Offsets& at) const {
    return {entry_or<S>(b, at[kB], 0), entry_or<S>(y, at[kY], 1)};
  }
  static TT_INLINE Sum empty() { return {}; }
  static TT_INLINE void settle(Sum& sum) { sum.settle(); }
  static TT_INLINE void merge(Sum& sum, const Sum& other) { sum.add(other.total()); }
};

// Sums over k: the derivative in forward mode.
template <class S>
struct OntoOutputs : WeightsRule<S> {
  using Own = WeightedOutput<S>;
  using Left = WeightedEntry<S>;

  TT_INLINE bool wants_result(const Offsets& at) const { return this->repairs.has(at); }
  TT_INLINE Own own(const Offsets& at) const { return this->output(at); }
  TT_INLINE Left left(const Offsets& at) const {
    return {this->a[at[kA]], entry_or<S>(this->x, at[kX], 1)};
  }
  static TT_INLINE bool wants_term(const Compensated<S>& /*sum*/, const Own& own, const Left& p,
                                   const Left& q) {
    return own.feels(p.entry, q.entry);
  }
  static TT_INLINE void add(Compensated<S>& sum, const Own& own, const Left& p, const Left& q) {
    sum.recent += own.times_weight_of(p.entry, q.entry) * p.weight * q.weight;
  }
  TT_INLINE void store(const Offsets& at, const Compensated<S>& sum) const {
    this->put(at[kOutput], sum.total());
  }
};

// Sums over j, and over the batches that share `a`: its gradient.
template <class S>
struct OntoOperand : WeightsRule<S> {
  using Own = S;
  using Left = WeightedOutput<S>;

  static TT_INLINE bool wants_terms_of(const Left& output) { return output.weight != 0; }
  TT_INLINE S own(const Offsets& at) const { return this->a[at[kA]]; }
  TT_INLINE Left left(const Offsets& at) const {
    return this->repairs.has(at) ? this->output(at) : Left{};
  }
  static TT_INLINE bool wants_term(const Compensated<S>& /*sum*/, S own, const Left& output,
                                   const WeightedEntry<S>& other) {
    return output.feels(own, other.entry);
  }
  static TT_INLINE void add(Compensated<S>& sum, S own, const Left& output,
                            const WeightedEntry<S>& other) {
    sum.recent += output.times_weight_of(own, other.entry) * other.weight;
  }
  TT_INLINE void store(const Offsets& at, const Compensated<S>& sum) const {
    this->put(at[kX], sum.total());
  }
};

}  // namespace tropical::sums
