// Sums over paths through so few states that they would leave a vector half empty, and each step
// would wait for its exponential and its logarithm. See platform/cpu/simd.h.
//
// A panel is a short run. Its exponentials are taken before the loop over time and its logarithms
// after, in vectors of steps. That leaves the loop a small real product, which stays in registers.
#pragma once

#include "chain/cpu/states.h"
#include "chain/propagation.h"

namespace tropical::cpu {
namespace {

// With more, a batch is quicker in vectors of states.
constexpr int kMostStatesInPanels = kLanes<double> > 2 ? 6 : 3;
constexpr Size kTurnsInPanel = 64;

template <class R>
bool suits_panels(const R& recurrence) {
  constexpr Size kFewestSteps = 24;
  const chain::Sequences& all = recurrence.sequences;
  return all.states >= 2 && all.states <= kMostStatesInPanels && all.steps >= kFewestSteps &&
         recurrence.table.exists() && !recurrence.table.varies_in_time() &&
         recurrence.blocks.count == 1;
}

// Lanes that hold one state in consecutive turns. Rows are given for turn 0.
struct Turns {
  using Value = Vector<double>;

  States<double> turns;
  Size pitch;  // From one turn's row to the next.

  TT_INLINE Value load(const double* row, Size stride = 1) const {
    return turns.load(row, stride * pitch);
  }
  TT_INLINE void store(double* row, Value value, Size stride = 1) const {
    turns.store(row, value, stride * pitch);
  }
};

template <int Count>
class Panel {
  using Lanes = States<double>;
  using Value = Lanes::Value;
  using Inputs = chain::Forward::Inputs<Lanes>;
  static constexpr int kWidth = Lanes::kCount;

 public:
  Panel(const chain::Table& table, Size family) {
    const double* const entries = table.scores.as<double>() + table.matrix(family, 1);
    for (int to = 0; to < Count; ++to) {
      tops_[to] = table.tops_of(family, 1)[to];
      for (int from = 0; from < Count; ++from)
        weights_[from][to] = entries[from * table.pitch + to];
    }
  }

  // Both go on from the run's starts, and return false if it must be done again step by step.
  TT_OUTLINE bool take(const chain::Forward& forward, const chain::Run& run) {
    const int turns = static_cast<int>(run.turns);
    weigh_emissions(forward.sequences.emissions, run);
    multiply_with_scaling(turns);
    if (!find_alphas(forward, run)) return false;
    return record_normalizers(forward, run);
  }

  template <int Direction>
  TT_OUTLINE bool take(const chain::Propagation<Direction>& propagation, const chain::Run& run) {
    const chain::Sequences& all = propagation.sequences;
    const chain::Trellis& trellis = propagation.trellis;
    const int turns = static_cast<int>(run.turns);
    const Size pitch = Direction * all.row(0, 1);
    const Size next = all.row(run.sequence, run.first) + pitch;
    const Size later = propagation.later(run.first + Direction);
    for (int first = 0; first < turns; first += kWidth) {
      const Turns lanes{Lanes::from(first, turns), pitch};
      const Value shift = lanes.turns.load(trellis.shifts + later * all.count + run.sequence,
                                           Direction * all.count);
      for (int state = 0; state < Count; ++state) {
        const Value alpha = lanes.load(trellis.alphas + all.row(run.sequence, later - 1) + state);
        const auto normalizer = trellis.normalizer(lanes, all.row(run.sequence, later) + state);
        store((Direction > 0 ? outgoing_ : incoming_)[state] + first,
              chain::leaving_factor(alpha, shift));
        store((Direction > 0 ? incoming_ : outgoing_)[state] + first,
              chain::arriving_factor(normalizer, shift, broadcast(tops_[state])));
      }
    }

    double values[Count];
    for (int state = 0; state < Count; ++state) values[state] = run.starts[state];
    const double* const sources = propagation.sources;
    for (Size turn = 0, row = next; turn < turns; ++turn, row += pitch) {
      for (int state = 0; state < Count; ++state) values[state] *= outgoing_[state][turn];
      multiply(values);
      for (int state = 0; state < Count; ++state) {
        values[state] = (sources == nullptr ? 0 : sources[row + state]) +
                        values[state] * incoming_[state][turn];
        propagation.values[row + state] = values[state];
      }
    }
    // A value that is not finite leaves none after it finite.
    bool are_finite = true;
    for (const double value : values) are_finite &= is_finite(value);
    return are_finite;
  }

 private:
  template <class Number>
  TT_INLINE void multiply(Number (&values)[Count]) const {
    Number sums[Count];
#pragma GCC unroll 8
    for (int to = 0; to < Count; ++to) {
      sums[to] = values[0] * weights_[0][to];
#pragma GCC unroll 8
      for (int from = 1; from < Count; ++from) {
        sums[to] = multiply_add(values[from], constant<Number>(weights_[from][to]), sums[to]);
      }
    }
    for (int to = 0; to < Count; ++to) values[to] = sums[to];
  }

  // Turns the scores of some steps into weights beside each step's peak, and returns the peaks.
  static TT_INLINE Value weigh(Value (&scores)[Count]) {
    Value peak = scores[0];
    for (int state = 1; state < Count; ++state) peak = larger(peak, scores[state]);
    for (Value& score : scores) score = chain::weight_of<Value>(score - peak);
    return peak;
  }

  // An alpha is its state's top and emission, which are known now, plus the log of a sum.
  TT_INLINE void weigh_emissions(const chain::StateScores& emissions, const chain::Run& run) {
    const int turns = static_cast<int>(run.turns);
    const Size row = emissions.row(run.sequence, run.first + 1);
    for (int state = 0; state < Count; ++state) {
      alphas_[state][0] = run.starts[state];
      for (int first = 0; first < turns; first += kWidth) {
        const Value emission = Lanes::from(first, turns)
                                   .fetch(emissions.scores, row + state * emissions.state_stride,
                                          emissions.step_stride);
        store(alphas_[state] + first + 1, emission + tops_[state]);
      }
    }
    for (int first = 0; first < turns; first += kWidth) {
      Value scores[Count];
      for (int state = 0; state < Count; ++state) {
        scores[state] = Lanes::from(first, turns).load(alphas_[state]);
      }
      weigh(scores);
      for (int state = 0; state < Count; ++state) store(outgoing_[state] + first, scores[state]);
    }
  }

  TT_INLINE void multiply_with_scaling(int turns) {
    // What weight_of() drops from such values is still far below the rounding of a trusted sum.
    constexpr double kMostDrift = 0x1p32;
    double values[Count];
    for (double& value : values) value = 1;
    for (int turn = 0; turn < turns; ++turn) {
      for (int state = 0; state < Count; ++state) values[state] *= outgoing_[state][turn];
      double peak = values[0];
      for (int state = 1; state < Count; ++state) peak = max(peak, values[state]);
      peaks_[turn] = peak;
      multiply(values);
      for (int state = 0; state < Count; ++state) incoming_[state][turn] = values[state];
      if (peak < 1 / kMostDrift || peak > kMostDrift) [[unlikely]] {
        for (double& value : values) value /= peak;
      }
    }
  }

  TT_INLINE bool trusts(Value sum, int state) const {
    return chain::Forward::trusts(sum, Inputs{Value{}, broadcast(tops_[state])});
  }

  TT_INLINE bool find_alphas(const chain::Forward& forward, const chain::Run& run) {
    const int turns = static_cast<int>(run.turns);
    bool is_trusted = true;
    for (int first = 0; first < turns; first += kWidth) {
      const Turns lanes{Lanes::from(first, turns), forward.step_stride};
      const Value scale = 1 / lanes.turns.load(peaks_);
      for (int state = 0; state < Count; ++state) {
        const Value sum = lanes.turns.load(incoming_[state]);
        is_trusted &= trusts(sum, state);
        const Value alpha = lanes.turns.load(alphas_[state] + 1) + logarithm(sum * scale);
        store(alphas_[state] + first + 1, alpha);
        lanes.store(forward.row(run, run.first + 1) + state, alpha);
      }
    }
    return is_trusted;
  }

  // The sums are taken again from the rounded alphas, so that the weights of arcs add up to 1.
  TT_INLINE bool record_normalizers(const chain::Forward& forward, const chain::Run& run) const {
    const chain::Sequences& all = forward.sequences;
    const int turns = static_cast<int>(run.turns);
    bool is_trusted = true;
    for (int first = 0; first < turns; first += kWidth) {
      const Turns lanes{Lanes::from(first, turns), all.row(0, 1)};
      Value sums[Count];
      for (int state = 0; state < Count; ++state) sums[state] = lanes.turns.load(alphas_[state]);
      const Value shift = weigh(sums);
      lanes.turns.store(forward.trellis.shifts + (run.first + 1) * all.count + run.sequence, shift,
                        all.count);
      if (forward.trellis.normalizers == nullptr) continue;
      multiply(sums);
      for (int state = 0; state < Count; ++state) {
        is_trusted &= trusts(sums[state], state);
        const auto top = ExactSum<Value>::of(shift, broadcast(tops_[state]));
        forward.trellis.record(lanes, all.row(run.sequence, run.first + 1) + state,
                               Normalizer<Value>{top, sums[state]});
      }
    }
    return is_trusted;
  }

  double weights_[Count][Count];
  double tops_[Count];
  // By state and turn: the factors before the product and after it, or for Forward its results.
  alignas(Value) double outgoing_[Count][kTurnsInPanel];
  alignas(Value) double incoming_[Count][kTurnsInPanel];
  double alphas_[Count][kTurnsInPanel + 1];  // They begin with the run's starts.
  double peaks_[kTurnsInPanel];              // Of what each turn sends into the product.
};

}  // namespace
}  // namespace tropical::cpu
