// The reductions of a user's semiring that adds by "sum" or "logsumexp". This follows the generated
// source, whose UserOperation then has term(x, y), factor(x, y) and kNormalizes.
//
// Every derivative of such a product is a sum of W factor(a[i,k], b[k,j]) x[i,k] y[k,j] z[i,j] over
// one of the indices. W is the term's softmax weight, or 1 in a plain sum. Each reduction has the
// data and the state of its namesake in contract/log_reductions.h, which stands for it on the host.
#pragma once

#include "contract/log_reductions.h"
#include "reducers/all.h"
#include "reducers/user_log_sum_exp.h"

namespace tropical {

template <class Operation>
constexpr bool kNormalizes = requires { requires Operation::kNormalizes; };

// The reducer of any user's semiring, for a kernel in which one thread may take many terms.
template <class Scoring, bool WithIndex = false>
using UserReducerOf =
    conditional_t<kNormalizes<typename Scoring::Operation>, UserLogSumExp<Scoring>,
                  conditional_t<kSums<typename Scoring::Operation>, CascadedUserSum<Scoring>,
                                ReducerOf<Scoring, WithIndex>>>;

namespace contract {

template <class Scoring, class S = typename Scoring::Score>
struct UserLogReduction
    : LogReduction<S, UserLogSumExp<tropical::Scoring<typename Scoring::Operation, S>>> {
  static TT_INLINE bool wants_term(const LogSum<S>& /*sum*/, int /*own*/, S /*x*/, S /*y*/) {
    return true;
  }
};

template <class Scoring, class S = typename Scoring::Score>
struct UserWeightsReduction : WeightsReduction<S> {
  using Operation = typename Scoring::Operation;

  struct Unnormalized {
    S weight;
  };
  using Output = conditional_t<kNormalizes<Operation>, WeightedOutput<S>, Unnormalized>;

  TT_INLINE Output output(const auto& at) const {
    if constexpr (kNormalizes<Operation>) {
      return WeightsReduction<S>::output(at);
    } else {
      return {entry_or<S>(this->z, at[kOutput], 1)};
    }
  }

  // A term without weight gives 0, even where its factor is infinite or NaN.
  static TT_INLINE S amount(const Output& output, S x, S y) {
    S weight = output.weight;
    if constexpr (kNormalizes<Operation>) {
      weight = output.times_weight_of(ExactSum<S>{Operation::term(x, y), 0});
    }
    return select<S>(weight == 0, 0, weight * Operation::factor(x, y));
  }
};

template <class Scoring, class S = typename Scoring::Score>
struct UserOntoOutputs : UserWeightsReduction<Scoring> {
  using Own = typename UserWeightsReduction<Scoring>::Output;
  using Left = WeightedEntry<S>;

  TT_INLINE Own own(const auto& at) const { return this->output(at); }
  TT_INLINE Left left(const auto& at) const {
    return {this->a[at[kA]], entry_or<S>(this->x, at[kX], 1)};
  }
  static TT_INLINE void add(Compensated<S>& sum, const Own& own, const Left& p, const Left& q) {
    sum.recent += UserOntoOutputs::amount(own, p.entry, q.entry) * p.weight * q.weight;
  }
  TT_INLINE void store(const auto& at, const Compensated<S>& sum) const {
    this->put(at[kOutput], sum.total());
  }
};

template <class Scoring, class S = typename Scoring::Score>
struct UserOntoOperand : UserWeightsReduction<Scoring> {
  using Own = S;
  using Left = typename UserWeightsReduction<Scoring>::Output;

  static TT_INLINE bool wants_terms_of(const Left& output) { return output.weight != 0; }
  TT_INLINE S own(const auto& at) const { return this->a[at[kA]]; }
  TT_INLINE Left left(const auto& at) const { return this->output(at); }
  static TT_INLINE void add(Compensated<S>& sum, S own, const Left& output,
                            const WeightedEntry<S>& other) {
    sum.recent += UserOntoOperand::amount(output, own, other.entry) * other.weight;
  }
  TT_INLINE void store(const auto& at, const Compensated<S>& sum) const {
    this->put(at[kX], sum.total());
  }
};

}  // namespace contract
}  // namespace tropical
