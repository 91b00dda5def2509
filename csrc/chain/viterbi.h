// The Viterbi algorithm: its problem, and its recurrence.
//
// alpha[t][j] is the best score of a path that is in state j at step t. Every kernel forms it as
// max_i(alpha[t - 1][i] + transition[i][j]) + emission[t][j], so all agree bit for bit, whatever
// the device and the pattern of transitions.
//
// Alphas are float64, since they grow with the length. Where many states make that slow, a first
// pass keeps them in float32: it subtracts the best alpha of the step before from each maximum, and
// rounds every sum up. No path is then underrated, so the one that it finds falls short of the best
// by its own rounding at most. Rescoring tells whether that is small, or float64 must decide.
#pragma once

#include "chain/recurrence.h"
#include "reducers/best.h"

namespace tropical::chain {

// With this few states arithmetic does not limit a step's time, so float32 would gain nothing.
constexpr int kMostStatesInFloat64 = 64;
// Up to this many, any transitions that are constant in time are decoded as a dense matrix.
constexpr int kMostStatesAlwaysDense = 8;

// In float32 it rounds up. On the CPU the caller sees to that, by the thread's rounding mode.
template <class Value>
TT_INLINE Value alpha_sum(Value x, Value y) {
#ifdef __CUDA_ARCH__
  if constexpr (is_same_v<Value, float>) return __fadd_ru(x, y);
#endif
  return x + y;
}

template <class Score>
struct BestScores : Recurrence<Score> {
  using Terms = Best<Scoring<Plus, Score>>;
  static constexpr bool kLowers = is_same_v<Score, float>;

  static TT_INLINE Score zero() { return lowest<Score>(); }
  static TT_INLINE Score one() { return 0; }

  template <class Lanes>
  struct Inputs {
    typename Lanes::Fetched emission;
  };

  template <class Lanes>
  TT_INLINE Inputs<Lanes> fetch(Lanes lanes, const Run& run, Size step) const {
    return {this->fetch_emission(lanes, run, step)};
  }

  template <class Lanes>
  TT_INLINE auto start(Lanes lanes, const Run& run) const {
    return alpha_sum(this->initial_score(lanes, run), emission(fetch(lanes, run, 0)));
  }

  static TT_INLINE void add(Score& best, Score message, Score entry) {
    Terms::merge(best, alpha_sum(message, entry));
  }

  template <class Lanes, class Value>
  static TT_INLINE bool trusts(Value /*best*/, const Inputs<Lanes>& /*inputs*/) {
    return true;
  }

  template <class Lanes, class Value>
  TT_INLINE Value from_table(Lanes /*lanes*/, const Run& /*run*/, Size /*step*/,
                             const Inputs<Lanes>& inputs, Score shift, Value best) const {
    if constexpr (kLowers) best = alpha_sum(best, constant<Value>(-shift));
    return alpha_sum(best, emission(inputs));
  }

  template <class Lanes>
  TT_INLINE auto from_arcs(Lanes lanes, const Run& run, Size step, const Inputs<Lanes>& inputs,
                           Score shift, const Score* before) const {
    using Value = typename Lanes::Value;
    Value best = constant<Value>(zero());
    const auto for_each_term = [&](const auto& visit) TT_VISITOR {
      lanes.for_each_arc(this->sequences.transitions, this->matrix(run, step),
                         [&](Lanes from, Value score, bool /*is_repeat*/)
                             TT_VISITOR { visit(alpha_sum(from.load(before), score)); });
    };
    if constexpr (is_same_v<Value, Score>) {
      for_each_term([&](Score term) TT_VISITOR { Terms::merge(best, term); });
    } else {
      // A CPU's maximum drops NaN. Noting that apart keeps each term from waiting for the test.
      decltype(best < zero()) has_nan{};
      for_each_term([&](Value term) TT_VISITOR {
        best = term > best ? term : best;
        has_nan |= !(term >= zero());
      });
      best = has_nan ? constant<Value>(not_a_number<Score>()) : best;
    }
    return from_table(lanes, run, step, inputs, shift, best);
  }

  TT_INLINE double across(const double* starts, const double* transfer, double /*shift*/,
                          int to) const {
    double best = lowest<double>();
    for (int from = 0; from < this->sequences.states; ++from) {
      best = maximum(best, starts[from] + transfer[from * this->block_pitch() + to]);
    }
    return best;
  }

 private:
  template <class Lanes>
  TT_INLINE auto emission(const Inputs<Lanes>& inputs) const {
    return Lanes::value_of(inputs.emission, this->sequences.emissions.scores);
  }
};

// What a path takes at one step, and the float32 alpha that it has there.
struct PathStep {
  float transition;  // At step 0, the initial score.
  float emission;
  float alpha;
};

// Sums a path from the float32 pass in float64, in the order in which alphas are summed.
class Rescoring {
 public:
  TT_INLINE void add(const PathStep& step) {
    total_ = total_ + step.transition + step.emission;
    const float entries = size(step.transition) + size(step.emission);
    entries_ += entries;
    alphas_ += size(step.alpha);
    largest_ = max(largest_, max(entries, size(step.alpha)));
  }

  TT_INLINE double total() const { return total_; }

  // A path that trails the best alphas for long, as when those lead to a dead end, was rounded far
  // more coarsely than its entries are. And a huge entry wipes out the differences beside it.
  TT_INLINE bool is_trusted() const {
    constexpr double kMostAlphasPerEntries = 8;
    constexpr float kLargest = 256;
    return alphas_ <= kMostAlphasPerEntries * entries_ && largest_ <= kLargest;
  }

 private:
  static TT_INLINE float size(float x) { return max(x, -x); }

  double total_ = 0;
  double entries_ = 0;  // These three take absolute values.
  double alphas_ = 0;
  float largest_ = 0;
};

// Its results are contiguous and uninitialized.
struct Decoding : Sequences {
  Size k;       // How many paths each sequence gets.
  Dtype dtype;  // Of the scores.
  void* scores;
  Size* paths;
  // Null, or count x states: the column of the emissions that each state reads. A state whose
  // label is no column is forbidden. Only the kernels of alignment.h take them.
  const Size* labels;
  Size columns;
  bool is_second_pass;  // If so, a sequence whose length is 0 has its result already.

  bool tries_float32() const {
    return dtype != Dtype::kFloat64 && states > kMostStatesInFloat64 && k == 1 && labels == nullptr;
  }

  bool is_dense() const { return transitions.pattern == Pattern::kDense || allows_time_blocks(); }

  // Blocks of time sum in another order, so every device and pattern must make the same choice.
  bool allows_time_blocks() const {
    return states <= kMostStatesAlwaysDense && !transitions.varies_in_time() && steps > 1;
  }
  bool repays_time_blocks() const {
    constexpr Size kFewestSteps = 16384;
    constexpr Size kMostSequences = 8;
    return steps >= kFewestSteps && count <= kMostSequences;
  }

  TT_INLINE bool skips(Size sequence) const { return is_second_pass && length(sequence) == 0; }

  // `undecided` has the length of each sequence that float64 must decide, and 0 for the others.
  Decoding second_pass(const Size* undecided) const {
    Decoding rest = *this;
    rest.lengths = undecided;
    rest.length_stride = 1;
    rest.is_second_pass = true;
    return rest;
  }

  // Stores the score of a result if `writes`. Returns the length of its path, or 0 if it has none.
  TT_INLINE Size conclude(Size result, Size length, double best, bool writes) const {
    // Adding 0 turns -0 into 0, since processors differ in which is the larger.
    const double score = length == 0 ? not_a_number<double>() : best + 0;
    if (writes) store_rounded(scores, dtype, result, score);
    return score == lowest<double>() ? 0 : length;
  }

  // Finds a sequence's score from its last alphas, and pads its path. Returns the path's last
  // state, or kNoWinner if there is no path.
  template <class Team>
  TT_INLINE int end_path(Team team, Size sequence, const double* last) const {
    const Size own = length(sequence);
    const Winner<double> best = best_of(team, own == 0 ? 0 : states, [&](int state) TT_VISITOR {
      return last[state] + final.at(sequence, 0, state);
    });
    const Size used = conclude(sequence, own, best.score, team.rank() == 0);
    for (Size step = used + team.rank(); step < steps; step += team.size()) {
      paths[sequence * steps + step] = kNoWinner;
    }
    return used == 0 ? int{kNoWinner} : best.k;
  }

  // One step of a path that is already in `paths`. Step `length` holds the final score. `alphas`
  // are the sequence's own.
  TT_INLINE PathStep path_step(Size sequence, Size length, Size step, const float* alphas,
                               Size step_stride) const {
    const Size* const path = paths + sequence * steps;
    if (step == length) return {static_cast<float>(final.at(sequence, 0, path[step - 1])), 0, 0};
    const auto state = static_cast<int>(path[step]);
    const double transition = step == 0
                                  ? initial.at(sequence, 0, state)
                                  : transitions.score(transitions.matrix(family(sequence), step),
                                                      static_cast<int>(path[step - 1]), state);
    return {static_cast<float>(transition), static_cast<float>(emissions.at(sequence, step, state)),
            alphas[step * step_stride + state]};
  }
};

}  // namespace tropical::chain
