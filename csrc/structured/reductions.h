// The reductions of structured products. They are those of contract/reduction.h, but a kernel makes
// them from plain Arrays, and tells `store` whether the result had any terms.
#pragma once

#include "contract/log_reductions.h"
#include "reducers/all.h"
#include "structured/arrays.h"

namespace tropical::structured {

template <class Reducer>
TT_INLINE Reducer reducer_for(const ProductArrays& product) {
  Reducer reducer{};
  reducer.scoring.minimizes = minimizes(product.semiring);
  return reducer;
}

// Whether the empty state stands for the zero and for no winner, so that it needs no completing.
template <class Operation>
constexpr bool kEmptyIsZero = is_same_v<Operation, Plus> || is_same_v<Operation, Min>;

// Completes an output's state, before it is stored. Where no term beat the empty state, that holds
// neither the winner nor perhaps the zero: first_k() gives the lowest k, or kNoWinner without
// terms.
template <class Reducer, class FirstK>
TT_INLINE void complete(const Reducer& reducer, const ProductArrays& product, Size addend_offset,
                        typename Reducer::State& state, const FirstK& first_k) {
  using Entry = typename Reducer::Entry;
  if constexpr (Reducer::kIdempotent) {
    if (auto score = Reducer::score(state); score == Reducer::score(Reducer::empty())) {
      const Size k = first_k();
      if (k == kNoWinner && product.zero > lowest<Entry>() && product.zero < highest<Entry>()) {
        score = reducer.read(narrow<Entry>(static_cast<Widened<Entry>>(product.zero)));
      }
      if constexpr (kHasIndex<Reducer>) {
        state = {score, static_cast<typename Reducer::Index>(k)};
      } else {
        state = score;
      }
    }
  }
  if (const auto* const addend = static_cast<const Entry*>(product.addend)) {
    reducer.include(state, reducer.read(addend[addend_offset]));
  }
}

template <class Reducer>
TT_INLINE void store_one(const Reducer& reducer, const Destination& to, Size offset,
                         const typename Reducer::State& state) {
  store_each(reducer, to, offset, [&](const auto& store) { store(0, state, true); });
}

// BestWithIndex for terms that come in any order, and whose first k need not be 0.
template <class Scoring>
struct BestInAnyOrder : BestWithIndex<WithIndexType<Scoring, Size>> {
  using Value = typename Scoring::Score;
  using State = Winner<Value, Size>;

  static TT_INLINE State empty() { return {Scoring::start(), highest<Size>()}; }

  TT_INLINE void add(State& best, Value x, Value y, Size k) const {
    best = better_of(best, {this->scoring.term(x, y), k});
  }
};

// Reduces the terms of each output.
template <class R>
struct Product : contract::ReductionDefaults {
  using Arrays = ProductArrays;
  using Reducer = conditional_t<kHasIndex<R>, BestInAnyOrder<decltype(R::scoring)>, R>;
  using Entry = typename R::Entry;
  using State = typename Reducer::State;
  using Left = typename R::Value;

  struct Right {
    Left value;
    Size k;
  };

  const Arrays& arrays;
  Reducer reducer;

  explicit TT_INLINE Product(const Arrays& product)
      : arrays(product), reducer(reducer_for<Reducer>(product)) {}

  TT_INLINE Left left(const Place& at) const { return read(arrays.a, at[kA]); }
  TT_INLINE Right right(const Place& at) const { return {read(arrays.b, at[kB]), at[kIndex]}; }

  TT_INLINE void add(State& state, Own /*own*/, Left x, const Right& y) const {
    reducer.add(state, x, y.value, y.k);
  }

  TT_INLINE void store(const Place& at, State state, bool has_terms) const {
    complete(reducer, arrays, at[kC], state, [&] {
      if constexpr (kHasIndex<R>) return has_terms ? state.k : kNoWinner;
      return has_terms ? 0 : kNoWinner;
    });
    store_one(reducer, arrays.to, at[kOutput], state);
  }

 private:
  TT_INLINE Left read(const void* data, Size offset) const {
    return reducer.read(static_cast<const Entry*>(data)[offset]);
  }
};

// OntoOutputs or OntoOperand.
template <class Sum>
struct Weights : Sum {
  using Arrays = WeightArrays;

  explicit TT_INLINE Weights(const Arrays& arrays) : Sum{} {
    set(this->a, arrays.a);
    set(this->b, arrays.b);
    set(this->normalizers, arrays.normalizers);
    set(this->x, arrays.x);
    set(this->y, arrays.y);
    set(this->z, arrays.z);
    set(this->result, arrays.result);
  }

  TT_INLINE void store(const Place& at, const typename Sum::State& sum, bool /*has_terms*/) const {
    Sum::store(at, sum);
  }

 private:
  template <class T>
  static TT_INLINE void set(T*& member, const void* data) {
    member = static_cast<T*>(const_cast<void*>(data));
  }
};

}  // namespace tropical::structured
