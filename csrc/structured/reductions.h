// The reductions of structured products. They are those of contract/reduction.h, but a kernel makes
// them from plain Arrays, and tells `store` the lowest k of the result's terms, or kNoWinner.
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

// Where no term beat the empty state, that holds neither the winner nor perhaps the zero. first_k()
// gives the lowest k of the output's terms, or kNoWinner if it has none.
template <class Reducer, class FirstK>
TT_INLINE void complete_if_empty(const Reducer& reducer, const ProductArrays& product,
                                 typename Reducer::State& state, const FirstK& first_k) {
  using Entry = typename Reducer::Entry;
  if constexpr (Reducer::kIdempotent &&
                !kEmptyIsZero<typename decltype(reducer.scoring)::Operation>) {
    auto score = Reducer::score(state);
    if (score != Reducer::score(Reducer::empty())) return;
    const auto k = static_cast<int>(first_k());
    if (k == kNoWinner && product.zero > double(lowest<Entry>()) &&
        product.zero < double(highest<Entry>())) {
      score = reducer.read(narrow<Entry>(static_cast<Widened<Entry>>(product.zero)));
    }
    if constexpr (kHasIndex<Reducer>) {
      state = {score, k};
    } else {
      state = score;
    }
  }
}

// Stores the state of all terms of one output.
template <class Reducer, class FirstK>
TT_INLINE void store_output(const Reducer& reducer, const ProductArrays& product, Size offset,
                            Size addend_offset, typename Reducer::State state,
                            const FirstK& first_k) {
  complete_if_empty(reducer, product, state, first_k);
  if (const auto* const addend = static_cast<const typename Reducer::Entry*>(product.addend)) {
    reducer.include(state, reducer.read(addend[addend_offset]));
  }
  store_each(reducer, product.to, offset, [&](const auto& store) { store(0, state, true); });
}

// Like reducer.add. Rounding keeps the order of terms, so without indices half precision can leave
// it until the result is stored.
template <class Reducer, class Value>
TT_INLINE void add_unrounded(const Reducer& reducer, typename Reducer::State& state, Value x,
                             Value y, int k) {
  using Operation = typename decltype(reducer.scoring)::Operation;
  if constexpr (Reducer::kIdempotent && !kHasIndex<Reducer> && kIsHalf<typename Reducer::Entry>) {
    Reducer::merge(state, Operation::apply(x, y));
  } else {
    reducer.add(state, x, y, k);
  }
}

// Reduces the terms of each output, which must come in the order of their k.
template <class R>
struct Product : contract::ReductionDefaults {
  using Arrays = ProductArrays;
  using Reducer = R;
  using Entry = typename R::Entry;
  using State = typename R::State;
  using Left = typename R::Value;

  struct Right {
    Left value;
    int k;
  };

  const Arrays& arrays;
  Reducer reducer;

  explicit TT_INLINE Product(const Arrays& product)
      : arrays(product), reducer(reducer_for<Reducer>(product)) {}

  TT_INLINE Left left(const Place& at) const { return read(arrays.a, at[kA]); }
  TT_INLINE Right right(const Place& at) const {
    return {read(arrays.b, at[kB]), static_cast<int>(at[kIndex])};
  }

  TT_INLINE void add(State& state, Own /*own*/, Left x, const Right& y) const {
    add_unrounded(reducer, state, x, y.value, y.k);
  }

  TT_INLINE void store(const Place& at, const State& state, Size first_k) const {
    store_output(reducer, arrays, at[kOutput], at[kC], state, [&] { return first_k; });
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

  TT_INLINE void store(const Place& at, const typename Sum::State& sum, Size /*first_k*/) const {
    Sum::store(at, sum);
  }

 private:
  template <class T>
  static TT_INLINE void set(T*& member, const void* data) {
    member = static_cast<T*>(const_cast<void*>(data));
  }
};

}  // namespace tropical::structured
