// The narrow kernels' accumulators: a reducer's state for each output of a block.
#pragma once

#include "matmul/cpu/block_job.h"
#include "platform/cpu/vector_exp_log.h"
#include "reducers/all.h"

namespace tropical::cpu {
namespace {

// A reducer in two forms: for one output, and with an output in each lane. An index is as wide as a
// score, so that all numbers of a State have the same lanes. Only indices need each term rounded.
template <template <class> class Reducer, class Operation, class T>
struct Reducers {
  using Entry = T;
  using One = Reducer<WithIndexType<Scoring<Operation, T>, Signed<sizeof(Widened<T>)>>>;
  using Lanes = Reducer<VectorScoring<Operation, T, kHasIndex<One>>>;
  // Starting and writing the best term do not depend on the operation, so all share that code.
  using Stored = Reducers<Reducer, conditional_t<One::kIdempotent, Min, Operation>, T>;
};

// Says after which terms to settle a state. It goes by a term's number in the whole product, so
// that a sum does not depend on how its terms are cut into slabs.
template <class Reducer>
class Settling {
 public:
  explicit TT_INLINE Settling([[maybe_unused]] Size terms) {
    if constexpr (requires { &Reducer::terms_between_settling; }) {
      mask_ = Reducer::terms_between_settling(terms) - 1;
    }
  }

  TT_INLINE bool follows(Size term) const { return kSettles<Reducer> && (term & mask_) == mask_; }

 private:
  Size mask_ = kTermsBetweenSettling - 1;
};

// The state after term 0, for a reducer of lanes.
template <class Lanes, class V>
TT_INLINE typename Lanes::State state_of_term(const Lanes& lanes, V x, V y) {
  if constexpr (kHasFirst<Lanes>) {
    return lanes.first(x, y);
  } else if constexpr (Lanes::kIdempotent) {
    return typename Lanes::State{lanes.scoring.term(x, y)};
  } else {
    auto state = Lanes::empty();
    lanes.add(state, x, y, typename decltype(lanes.scoring)::Index{});
    return state;
  }
}

template <class State, class Number>
struct NumbersOf {
  Number of[sizeof(State) / sizeof(Number)];  // NOLINT(bugprone-sizeof-expression)
};

// first ? x : y, lane by lane.
template <class S, class State>
TT_INLINE State select_states(Mask<S> first, const State& x, const State& y) {
  auto numbers = bit_cast<NumbersOf<State, Vector<S>>>(x);
  const auto others = bit_cast<NumbersOf<State, Vector<S>>>(y);
#pragma GCC unroll 4
  for (Size i = 0; i < Size{sizeof numbers / sizeof numbers.of[0]}; ++i) {
    numbers.of[i] = first ? numbers.of[i] : others.of[i];
  }
  return bit_cast<State>(numbers);
}

// The state of each output of Job::outputs(), in runs of at least one vector. Each of its numbers
// has a buffer of its own.
template <class S>
struct States {
  char* buffers;
  Size pitch;

  explicit TT_INLINE States(const Job& job)
      : buffers(job.scratch<char>(__builtin_offsetof(Buffers, states))),
        pitch(round_up(job.outputs().lanes.count, kLanes<S>)) {}

  // A reducer of lanes gets a whole vector of slots, from this one on.
  template <class Reducer, class State = typename Reducer::State>
  TT_INLINE State get(Size slot) const {
    NumbersOf<State, typename Reducer::Value> numbers;
#pragma GCC unroll 4
    for (Size i = 0; i < Size{sizeof numbers / sizeof numbers.of[0]}; ++i) {
      __builtin_memcpy(&numbers.of[i], address(i, slot), sizeof numbers.of[i]);
    }
    return bit_cast<State>(numbers);
  }

  template <class Reducer, class State>
  TT_INLINE void set(Size slot, const State& state) const {
    const auto numbers = bit_cast<NumbersOf<State, typename Reducer::Value>>(state);
#pragma GCC unroll 4
    for (Size i = 0; i < Size{sizeof numbers / sizeof numbers.of[0]}; ++i) {
      store(address(i, slot), numbers.of[i]);
    }
  }

  TT_INLINE char* address(Size number, Size slot) const {
    return buffers + number * sizeof(Buffers::Buffer) + slot * sizeof(S);
  }
};

// The addend is read before any value of the block is written, because they may be the same memory.
template <class R>
TT_OUTLINE void start_states(const Job& job) {
  using T = typename R::Entry;
  using Lanes = typename R::Lanes;
  const States<Widened<T>> states(job);
  const Entries<T> entries(job.minimizes);
  const bool has_addend = job.product.addend.data != nullptr;
  const Runs<const T> runs = has_addend ? view_addend<T>(job) : Runs<const T>{};
  const auto start = [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
    auto state = Lanes::empty();
    if (has_addend) Lanes::include(state, entries.read(runs.at(inner, outer) + lane));
    states.template set<Lanes>(slot, state);
  };
  for_each_vector<kLanes<Widened<T>>>(job.outputs(), states.pitch, start);
}

template <class R>
TT_OUTLINE void write_states(const Job& job) {
  using T = typename R::Entry;
  using One = typename R::One;
  using Lanes = typename R::Lanes;
  const States<Widened<T>> states(job);
  if constexpr (!One::kIdempotent) {
    if (auto* const unrounded = static_cast<typename One::Unrounded*>(job.product.unrounded)) {
      for_each_output(job, states.pitch, [&](Size position, Size slot) TT_INLINE_LAMBDA {
        unrounded[position] = One::unrounded(states.template get<One>(slot));
      });
    }
    if (job.product.values == nullptr) return;
  }
  const Outputs<T> outputs(job);
  const auto write = [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
    const auto state = states.template get<Lanes>(slot);
    outputs.write_values(lane, inner, outer, Lanes::score(state));
    if constexpr (kHasIndex<One>) {
      outputs.write_indices(lane, inner, outer, state.score, resize<int>(state.k));
    }
  };
  for_each_vector<kLanes<Widened<T>>>(job.outputs(), states.pitch, write);
  outputs.flush(job);
}

}  // namespace
}  // namespace tropical::cpu
