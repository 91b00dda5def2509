// Takes a recurrence through time, in vectors of states. See platform/cpu/isa.h.
#include "chain/cpu/panels.h"
#include "chain/cpu/states.h"
#include "chain/cpu/steps.h"

namespace tropical::cpu {
namespace {

using chain::Run;

template <class R>
class Stepper {
  using Score = typename R::Score;
  using Lanes = States<Score>;
  using Value = typename Lanes::Value;
  static constexpr bool kTakesMaxima = R::Terms::kIdempotent;
  static constexpr int kWidth = Lanes::kCount;

 public:
  Stepper(const R& recurrence, double* scratch)
      : recurrence_(recurrence),
        states_(recurrence.sequences.states),
        pitch_(padded_states(states_)),
        before_(reinterpret_cast<Score*>(scratch)),
        after_(before_ + kRunsInGroup * pitch_),
        messages_(after_ + kRunsInGroup * pitch_),
        terms_(messages_ + kRunsInGroup * pitch_) {}

  // A table that varies in time takes only one run.
  template <bool HasTable>
  TT_OUTLINE void run(const Run* runs, int count) {
    Size turns = -1;
    if (count > 1) __builtin_memset(messages_, 0, kRunsInGroup * pitch_ * sizeof(Score));
    for (int member = 0; member < count; ++member) {
      turns = max(turns, runs[member].turns);
      if (runs[member].turns >= 0) start(runs[member], member);
    }
    for (Size turn = 1; turn <= turns; ++turn) {
      Score* const spare = before_;
      before_ = after_;
      after_ = spare;
      if constexpr (HasTable) {
        const chain::Table& table = recurrence_.table;
        const Score* const entries = table.scores.as<Score>() +
                                     table.matrix(runs->family, R::later(R::step_of(*runs, turn)));
        count == 1 ? multiply<1, 8>(entries)
                   : multiply<kRunsInGroup, kTakesMaxima ? 2 : 3>(entries);
      }
      for (int member = 0; member < count; ++member) {
        if (turn <= runs[member].turns) advance<HasTable>(runs[member], member, turn);
      }
    }
  }

 private:
  // What a run's next step needs to know of this one.
  struct Summary {
    Score shift;
    Score shifts_so_far;
    // The processor's maximum drops NaN, which only NaN and +inf can bring about.
    bool is_below_infinity;
  };

  TT_OUTLINE void start(const Run& run, int member) {
    Score* const values = after_ + member * pitch_;
    for (int state = 0; state < states_; ++state) {
      values[state] = chain::first_value(recurrence_, run, state);
    }
    for (Size state = states_; state < pitch_; ++state) values[state] = values[states_ - 1];
    summaries_[member] = {};
    const auto started = [&](Lanes lanes, const auto& /*inputs*/)
                             TT_INLINE_LAMBDA { return load<Score>(values + lanes.first); };
    recurrence_.table.exists() ? fill<true>(run, member, 0, started)
                               : fill<false>(run, member, 0, started);
  }

  template <bool HasTable>
  TT_INLINE void advance(const Run& run, int member, Size turn) {
    const Size step = R::step_of(run, turn);
    const Summary summary = summaries_[member];
    const Score* const before = before_ + member * pitch_;
    const Score* const terms = terms_ + member * pitch_;
    summaries_[member].shifts_so_far += summary.shift;
    fill<HasTable>(
        run, member, turn, [&](Lanes lanes, [[maybe_unused]] const auto& inputs) TT_INLINE_LAMBDA {
          if constexpr (HasTable) {
            const Value reduced = load<Score>(terms + lanes.first);
            if (trusts_table(lanes, run, step, summary, reduced, inputs)) [[likely]] {
              return recurrence_.from_table(lanes, run, step, inputs, summary.shift, reduced);
            }
          } else if (const Lanes full{lanes.first, lanes.first + kWidth - 1};
                     full.lie_within_band(recurrence_.sequences.transitions)) [[likely]] {
            // Here the compiler knows that no lane is spare.
            return recurrence_.from_arcs(full, run, step, recurrence_.fetch(full, run, step),
                                         summary.shift, before);
          }
          return from_arcs(lanes, run, step, summary.shift, before);
        });
  }

  TT_INLINE bool trusts_table(Lanes lanes, const Run& run, Size step, const Summary& summary,
                              Value reduced, const auto& inputs) const {
    if constexpr (!kTakesMaxima) return recurrence_.trusts(reduced, inputs);
    const double* const tops = recurrence_.table.tops_of(run.family, step);
    return summary.is_below_infinity &&
           Lanes::all(load<double>(tops + lanes.first) < highest<double>());
  }

  // Stores compute(lanes, inputs) as the values of a turn, and readies the next.
  template <bool HasTable, class Compute>
  TT_INLINE void fill(const Run& run, int member, Size turn, const Compute& compute) {
    const Size step = R::step_of(run, turn);
    Score* const values = after_ + member * pitch_;
    // NOLINTBEGIN(misc-const-correctness): only some recurrences write these two.
    Score* const messages = messages_ + member * pitch_;
    Summary& summary = summaries_[member];
    // NOLINTEND(misc-const-correctness)
    Score* const row = run.owns(turn) ? recurrence_.row(run, step) : nullptr;
    Value peaks = broadcast(lowest<Score>());
    auto are_below_infinity = peaks < 0;
    for (int first = 0; first < states_; first += kWidth) {
      const Lanes lanes = Lanes::from(first, states_);
      const auto inputs = recurrence_.fetch(lanes, run, step);
      const Value value = compute(lanes, inputs);
      store(values + first, value);
      if (row != nullptr) lanes.store(row, value);
      if constexpr (HasTable && !R::kLowers) store(messages + first, R::outgoing(value, inputs));
      peaks = larger(value, peaks);
      are_below_infinity &= value < highest<Score>();
    }
    if constexpr (kTakesMaxima) summary.is_below_infinity = Lanes::all(are_below_infinity);
    if constexpr (R::kLowers) {
      summary.shift = R::shift_of(reduce(peaks, larger<Value>));
      if (kTakesMaxima && !summary.is_below_infinity) summary.shift = chain::not_a_number<Score>();
      for (int first = 0; HasTable && first < states_; first += kWidth) {
        store(messages + first, R::message(load<Score>(values + first), summary.shift));
      }
    }
    if (turn == run.turns && !run.records()) {
      for (int state = 0; state < states_; ++state) run.transfer[state] = values[state];
      run.transfer[states_] = summary.shifts_so_far;
    }
  }

  TT_OUTLINE Value from_arcs(Lanes lanes, const Run& run, Size step, Score shift,
                             const Score* before) const {
    const auto compute = [&](auto some) TT_INLINE_LAMBDA {
      return recurrence_.from_arcs(some, run, step, recurrence_.fetch(some, run, step), shift,
                                   before);
    };
    const Lanes alike = lanes.with_like_arcs(recurrence_.sequences.transitions);
    Value together{};
    if (max(alike.first, lanes.first) <= min(alike.last, lanes.last)) together = compute(alike);
    if (alike.first == lanes.first && alike.last == lanes.last) return together;
    Score values[kWidth];
    Score value = 0;  // Spare lanes repeat the last.
    for (int lane = 0; lane < kWidth; ++lane) {
      if (const int state = lanes.first + lane; state <= lanes.last) {
        value = alike.holds(state) ? together[(state - alike.first) & (kWidth - 1)]
                                   : compute(chain::OneState<Score>{state});
      }
      values[lane] = value;
    }
    return load<Score>(values);
  }

  // Reduces the messages of Members runs with Vectors of the table's columns at a time.
  template <int Members, int Vectors>
  TT_INLINE void multiply(const Score* entries, int first = 0) const {
    const Size row_pitch = recurrence_.table.pitch;
    for (; first + (Vectors - 1) * kWidth < states_; first += Vectors * kWidth) {
      Value reduced[Members][Vectors];
      for (auto& of_member : reduced) {
        for (Value& vector : of_member) vector = broadcast<Score>(R::Terms::empty());
      }
      const Score* row = entries + first;
      for (int from = 0; from < states_; ++from, row += row_pitch) {
#pragma GCC unroll 4
        for (int member = 0; member < Members; ++member) {
          const Value message = broadcast(messages_[member * pitch_ + from]);
#pragma GCC unroll 8
          for (Size i = 0; i < Vectors; ++i) {
            const Value entry = load<Score>(row + i * kWidth);
            Value& own = reduced[member][i];
            own = kTakesMaxima ? larger(own, add_by_fma<1>(entry, message))
                               : multiply_add(message, entry, own);
          }
        }
      }
#pragma GCC unroll 4
      for (int member = 0; member < Members; ++member) {
#pragma GCC unroll 8
        for (Size i = 0; i < Vectors; ++i) {
          store(terms_ + member * pitch_ + first + i * kWidth, reduced[member][i]);
        }
      }
    }
    if constexpr (Vectors > 1) multiply<Members, (Vectors + 1) / 2>(entries, first);
  }

  const R recurrence_;  // A copy, which the stores of values cannot alias.
  int states_;
  Size pitch_;
  Score* before_;  // These four have a row for each run of a group.
  Score* after_;
  Score* messages_;
  Score* terms_;
  Summary summaries_[kRunsInGroup];
};

// Goes from panel to panel. The stepper takes the first step, and wherever a panel is not trusted,
// ever more steps, so that few panels are wasted.
template <int States = 2, class R>
void step_in_panels(const R& recurrence, const Run& run, Stepper<R>& stepper) {
  if constexpr (States < kMostStatesInPanels) {
    if (recurrence.sequences.states > States) {
      return step_in_panels<States + 1>(recurrence, run, stepper);
    }
  }
  Run part = run;
  part.turns = min<Size>(run.turns, 0);
  stepper.template run<true>(&part, 1);
  Panel<States> panel(recurrence.table, run.family);
  for (Size done = 0, detour = kTurnsInPanel; done < run.turns; done += part.turns) {
    part.first = R::step_of(run, done);
    part.starts = recurrence.row(run, part.first);
    part.turns = min(kTurnsInPanel, run.turns - done);
    if (panel.take(recurrence, part)) {
      detour = kTurnsInPanel;
    } else {
      part.turns = min(detour, run.turns - done);
      stepper.template run<true>(&part, 1);
      detour *= 2;
    }
  }
}

// With two states a step would mostly wait for its vector to pass through memory.
void step_two_states(const chain::BestScores<double> recurrence, const Run& run) {
  const chain::Table& table = recurrence.table;
  double alphas[] = {first_value(recurrence, run, 0), first_value(recurrence, run, 1)};
  for (Size turn = 0; run.owns(turn); ++turn) {
    const Size step = run.first + turn;
    for (int to = 0; to < 2; ++to) recurrence.row(run, step)[to] = alphas[to];
    if (turn == run.turns) return;
    const double* const entries = table.scores.as<double>() + table.matrix(run.family, step + 1);
    const double before[] = {alphas[0], alphas[1]};
#pragma GCC unroll 2
    for (int to = 0; to < 2; ++to) {
      const double terms[] = {before[0] + entries[to], before[1] + entries[table.pitch + to]};
      double best = max(terms[0], terms[1]);
      if (__builtin_isunordered(terms[0], terms[1])) [[unlikely]]
        best = chain::not_a_number<double>();
      alphas[to] = best + recurrence.sequences.emissions.at(run.sequence, step + 1, to);
    }
  }
}

// Each lane is a probe, so the alphas of a few states stay in registers. States past the last
// repeat it.
template <int Width>
void find_transfer_in_registers(const chain::BestScores<double>& recurrence, const Run& run) {
  const chain::Sequences& all = recurrence.sequences;
  const chain::Table& table = recurrence.table;
  const auto state = [&](int i) TT_INLINE_LAMBDA { return min(i, all.states - 1); };
  Vector<double> scores[Width][Width];
  bool is_below_infinity = true;
  for (int from = 0; from < Width; ++from) {
    for (int to = 0; to < Width; ++to) {
      const double score = table.score(table.matrix(run.family, 1), state(from), state(to));
      scores[from][to] = broadcast(score);
      is_below_infinity &= score < highest<double>();
    }
  }
  for (int first = 0; first < all.states; first += kLanes<double>) {
    Vector<double> alphas[Width];
    for (int i = 0; i < Width; ++i) {
      for (int lane = 0; lane < kLanes<double>; ++lane) {
        alphas[i][lane] = first + lane == state(i) ? 0 : lowest<double>();
      }
    }
    for (Size step = run.first + 1; step <= run.first + run.turns; ++step) {
      const Size row = all.emissions.row(run.sequence, step);
      Vector<double> next[Width];
#pragma GCC unroll 8
      for (int to = 0; to < Width; ++to) {
        Vector<double> best = alphas[0] + scores[0][to];
#pragma GCC unroll 8
        for (int from = 1; from < Width; ++from) {
          best = larger(best, add_by_fma<1>(scores[from][to], alphas[from]));
        }
        const double emission = all.emissions.scores[row + state(to) * all.emissions.state_stride];
        is_below_infinity &= emission < highest<double>();
        next[to] = best + emission;
      }
#pragma GCC unroll 8
      for (int to = 0; to < Width; ++to) alphas[to] = next[to];
    }
    for (int probe = first; probe < min<Size>(first + kLanes<double>, all.states); ++probe) {
      double* const transfer = run.transfer + probe * recurrence.block_pitch();
      // The maximum above drops NaN. This has the scan go through the block step by step.
      for (int to = 0; to < all.states; ++to) {
        transfer[to] =
            is_below_infinity ? alphas[to][probe - first] : chain::not_a_number<double>();
      }
    }
  }
}

}  // namespace

template <class R, Isa>
void step_through(const R& recurrence, const Run* runs, int count, double* scratch) {
  if constexpr (is_same_v<R, chain::BestScores<double>>) {
    if (recurrence.sequences.states == 2 && recurrence.table.exists() && runs->records()) {
      for (int i = 0; i < count; ++i) {
        if (runs[i].turns >= 0) step_two_states(recurrence, runs[i]);
      }
      return;
    }
  }
  Stepper<R> stepper(recurrence, scratch);
  if constexpr (!R::Terms::kIdempotent) {
    if (suits_panels(recurrence)) {
      for (int i = 0; i < count; ++i) step_in_panels(recurrence, runs[i], stepper);
      return;
    }
  }
  if constexpr (is_same_v<typename R::Score, double>) {
    if (recurrence.table.exists()) return stepper.template run<true>(runs, count);
  }
  stepper.template run<false>(runs, count);
}

template <Isa>
void find_transfer(const chain::BestScores<double>& recurrence, const Run& first_probe) {
  const int states = recurrence.sequences.states;
  if (states <= 2) return find_transfer_in_registers<2>(recurrence, first_probe);
  if (states <= 4) return find_transfer_in_registers<4>(recurrence, first_probe);
  find_transfer_in_registers<chain::kMostStatesAlwaysDense>(recurrence, first_probe);
}

#define TT_STEP_THROUGH(R) \
  template void step_through<R, Isa::TT_ISA>(const R&, const Run*, int, double*)
TT_STEP_THROUGH(chain::BestScores<float>);
TT_STEP_THROUGH(chain::BestScores<double>);
TT_STEP_THROUGH(chain::Forward);
TT_STEP_THROUGH(chain::Propagation<1>);
TT_STEP_THROUGH(chain::Propagation<-1>);
template void find_transfer<Isa::TT_ISA>(const chain::BestScores<double>&, const Run&);

}  // namespace tropical::cpu
