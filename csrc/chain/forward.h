// The forward algorithm, in float64: alpha[t][j] is the log of the sum over the paths that are in
// state j at step t, less the shifts so far. Each step's shift is the peak of the step before, so
// that rounding does not grow with the length.
//
// Each state of each step keeps the Normalizer of its terms alpha[t - 1][i] + transition[i][j].
// With the alphas it gives the weight of each arc, which is the probability of i once j is known.
// Every derivative, and every sample, is made of those weights.
#pragma once

#include "chain/table.h"
#include "reducers/log_sum_exp.h"
#include "reducers/sum_times.h"

namespace tropical::chain {

constexpr Size kNormalizerEntries = sizeof(Normalizer<double>) / sizeof(double);

// What the forward algorithm leaves. Past a sequence's length the alphas are -inf. There and at
// step 0 no arc has a weight.
struct Trellis {
  double* alphas;       // Laid out by Sequences::row.
  double* normalizers;  // Likewise. May be null where only the total is wanted.
  double* shifts;       // steps x count

  template <class Lanes>
  TT_INLINE auto normalizer(Lanes lanes, Size row) const {
    const double* const own = normalizers + row * kNormalizerEntries;
    return Normalizer<typename Lanes::Value>{
        {lanes.load(own, kNormalizerEntries), lanes.load(own + 1, kNormalizerEntries)},
        lanes.load(own + 2, kNormalizerEntries)};
  }

  template <class Lanes, class Value>
  TT_INLINE void record(Lanes lanes, Size row, const Normalizer<Value>& normalizer) const {
    if (normalizers == nullptr) return;
    double* const own = normalizers + row * kNormalizerEntries;
    lanes.store(own, normalizer.shift.high, kNormalizerEntries);
    lanes.store(own + 1, normalizer.shift.low, kNormalizerEntries);
    lanes.store(own + 2, normalizer.sum, kNormalizerEntries);
  }
};

// NOLINTBEGIN(misc-redundant-expression): comparing a value with itself tests for NaN.
template <class Value>
TT_INLINE auto has_no_weights(const Normalizer<Value>& normalizer) {
  return (normalizer.shift.high == lowest<double>()) & (normalizer.sum == normalizer.sum);
}
// NOLINTEND(misc-redundant-expression)

// An amount of 0 gives 0, even where the weight is NaN.
template <class Value>
TT_INLINE Value times_arc_weight(Value amount, Value alpha, Value score,
                                 const Normalizer<Value>& normalizer) {
  const Value gap = ExactSum<Value>::of(alpha, score).minus(normalizer.shift);
  return select<Value>(
      (amount == 0) | has_no_weights(normalizer), Value{},
      branchless_exponential(gap) * branchless_reciprocal(normalizer.sum) * amount);
}

struct Forward : Recurrence<double> {
  using Terms = SumTimes<double>;
  static constexpr bool kLowers = true;

  Trellis trellis;           // Its alphas are the values.
  const double* checkpoint;  // Null, or count x states: the alphas of step 0, to go on from.

  static TT_INLINE double zero() { return lowest<double>(); }
  static TT_INLINE double one() { return 0; }
  static TT_INLINE double shift_of(double peak) { return is_finite(peak) ? peak : 0; }

  template <class Lanes>
  struct Inputs {
    typename Lanes::Fetched emission;
    typename Lanes::Value top;
  };

  template <class Lanes>
  TT_INLINE Inputs<Lanes> fetch(Lanes lanes, const Run& run, Size step) const {
    Inputs<Lanes> inputs{fetch_emission(lanes, run, step), {}};
    if (table.exists() && step > 0) inputs.top = lanes.load(table.tops_of(run.family, step));
    return inputs;
  }

  template <class Lanes>
  TT_INLINE auto start(Lanes lanes, const Run& run) const {
    if (checkpoint != nullptr) return lanes.load(checkpoint + sequences.row(run.sequence, 0));
    record(lanes, run, 0, 0, LogSum<typename Lanes::Value>::empty().normalizer());
    return initial_score(lanes, run) +
           Lanes::value_of(fetch_emission(lanes, run, 0), sequences.emissions.scores);
  }

  template <class Value>
  static TT_INLINE Value message(Value alpha, double shift) {
    return weight_of<Value>(alpha - shift);
  }

  static TT_INLINE void add(double& sum, double message, double entry) {
    Terms::add(sum, message, entry, 0);
  }

  // Beside such a sum, the terms that weight_of() has dropped are far below rounding.
  template <class Lanes, class Value>
  static TT_INLINE bool trusts(Value sum, const Inputs<Lanes>& inputs) {
    constexpr double kLeastSum = 0x1p-400;
    return Lanes::all((sum >= kLeastSum) | ((sum == 0) & (inputs.top == lowest<double>())));
  }

  template <class Lanes, class Value>
  TT_INLINE Value from_table(Lanes lanes, const Run& run, Size step, const Inputs<Lanes>& inputs,
                             double shift, Value sum) const {
    const auto top = ExactSum<Value>::of(constant<Value>(shift), inputs.top);
    return finish(lanes, run, step, inputs, shift, Normalizer<Value>{top, sum});
  }

  template <class Lanes>
  TT_INLINE auto from_arcs(Lanes lanes, const Run& run, Size step, const Inputs<Lanes>& inputs,
                           double shift, const double* before) const {
    using Value = typename Lanes::Value;
    auto sum = LogSum<Value>::empty();
    bool is_first = true;
    const auto add_arc = [&](auto from, Value score, bool is_repeat) TT_VISITOR {
      const Value loaded = from.load(before);
      const Value alpha = is_repeat ? constant<Value>(zero()) : loaded;
      score = is_repeat ? Value{} : score;
      if (is_first) {
        sum = LogSum<Value>::of_term(alpha, score);
      } else if (kArcsAtOnce > 1 || !Lanes::all(alpha + score == zero())) {
        sum.add(ExactSum<Value>::of(alpha, score));
      }
      is_first = false;
    };
    lanes.for_each_arc(sequences.transitions, matrix(run, step), add_arc);
    return finish(lanes, run, step, inputs, shift, sum.normalizer());
  }

  // A row of a transfer matrix ends with the sum of its probe's shifts.
  TT_INLINE double shift_across(const double* starts, const double* transfer) const {
    return shift_of(best_of(Alone{}, sequences.states, [&](int from) TT_VISITOR {
                      return raised(starts, transfer, from);
                    }).score);
  }

  TT_INLINE double across(const double* starts, const double* transfer, double shift,
                          int to) const {
    auto sum = LogSum<double>::empty();
    for (int from = 0; from < sequences.states; ++from) {
      sum.add_term(raised(starts, transfer, from) - shift, transfer[from * block_pitch() + to]);
    }
    return sum.normalizer().value();
  }

 private:
  TT_INLINE double raised(const double* starts, const double* transfer, int from) const {
    return starts[from] + transfer[from * block_pitch() + sequences.states];
  }

  template <class Lanes, class Value>
  TT_INLINE void record(Lanes lanes, const Run& run, Size step, double shift,
                        const Normalizer<Value>& normalizer) const {
    if (!run.records()) return;
    trellis.record(lanes, sequences.row(run.sequence, step), normalizer);
    if (lanes.is_first()) trellis.shifts[step * sequences.count + run.sequence] = shift;
  }

  template <class Lanes, class Value>
  TT_INLINE Value finish(Lanes lanes, const Run& run, Size step, const Inputs<Lanes>& inputs,
                         double shift, const Normalizer<Value>& normalizer) const {
    record(lanes, run, step, shift, normalizer);
    const Value lowered = (normalizer.shift.high - shift) + normalizer.shift.low;
    return (lowered + logarithm(normalizer.sum)) +
           Lanes::value_of(inputs.emission, sequences.emissions.scores);
  }
};

// A team fills one step of a sequence, if that lies past its length.
struct TrellisPadding {
  Sequences sequences;
  Trellis trellis;

  template <class Team>
  TT_INLINE void operator()(Team team, Size item) const {
    if (item / sequences.count < sequences.length(item % sequences.count)) return;
    const Size row = item * sequences.states;
    for (int state = team.rank(); state < sequences.states; state += team.size()) {
      trellis.alphas[row + state] = lowest<double>();
      trellis.record(OneState<double>{state}, row, LogSum<double>::empty().normalizer());
    }
    if (team.rank() == 0) trellis.shifts[item] = 0;
  }
};

// The forward algorithm's problem. A team concludes one sequence.
struct Partition {
  Forward forward;
  double* totals;
  double* endings;  // count x states: the probability of each last state, or 0 if there is no path.

  template <class Team>
  TT_INLINE void operator()(Team team, Size sequence) const {
    const Sequences& all = forward.sequences;
    const Run run = forward.run_of(sequence, forward.last_block(all.length(sequence)));
    const double* const last = forward.row(run, max<Size>(run.length - 1, 0));
    const auto score = [&](int state) TT_VISITOR {
      return run.length == 0 ? lowest<double>() : last[state] + all.final.at(sequence, 0, state);
    };
    const ExactSum<double> top{best_of(team, all.states, score).score, 0};
    const auto weight = [&](int state) TT_VISITOR {
      return exponential(ExactSum<double>{score(state), 0}.minus(top));
    };
    double sum = 0;
    for (int state = team.rank(); state < all.states; state += team.size()) sum += weight(state);
    sum = team.sum(sum);
    for (int state = team.rank(); state < all.states; state += team.size()) {
      endings[sequence * all.states + state] =
          top.high == lowest<double>() ? 0 : weight(state) / sum;
    }

    double shifts = 0;
    for (Size step = run.first + 1 + team.rank(); step < run.length; step += team.size()) {
      shifts += forward.trellis.shifts[step * all.count + sequence];
    }
    shifts = team.sum(shifts) + (run.starts == nullptr ? 0 : run.starts[all.states]);
    const double total = shifts + top.high + logarithm(sum);
    if (team.rank() == 0) totals[sequence] = run.length == 0 ? not_a_number<double>() : total;
  }
};

}  // namespace tropical::chain
