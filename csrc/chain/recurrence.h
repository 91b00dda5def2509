// A recurrence gives each state a value from those of the step before. The kernels that loop over
// time are written against it, on both devices. There are three: viterbi.h's BestScores,
// forward.h's Forward, and propagation.h's Propagation.
//
//   Terms                  the reducer of a dense step, whose terms are message x table entry
//   kLowers                whether each step is lowered by shift_of(the peak of the step before)
//   zero(), one()          the value of a state that no path reaches, and of a probe's state
//   Inputs<Lanes>, fetch() what a step reads that does not depend on its values, so that a kernel
//                          can load it early
//   for_each_address()     where those lie, for a prefetch
//   start()                the values of a sequence's first step
//   from_arcs()            a step's values, term by term, for any pattern of transitions
//   outgoing(), message()  what a value sends into a dense step: the first is taken with its own
//                          step's inputs, and the second of that, once the shift is known
//   trusts(), from_table() whether the reduced terms of a dense step give its values, and those
//   across()               carries the values over a block of time: see time_blocks.h
//
// Lanes are the states that a thread computes together: OneState, or a vector of them on the CPU.
#pragma once

#include "chain/sequences.h"
#include "core/exp_log.h"
#include "reducers/best_with_index.h"

// See TT_INLINE.
#ifdef __CUDACC__
#define TT_VISITOR
#else
#define TT_VISITOR __attribute__((always_inline))
#endif

namespace tropical::chain {

// A GPU's thread waits for each load and each operation, unless it has others to start.
#ifdef __CUDA_ARCH__
constexpr int kArcsAtOnce = 3;
#else
constexpr int kArcsAtOnce = 1;
#endif

template <class Score>
TT_INLINE Score not_a_number() {
  return highest<Score>() + lowest<Score>();
}

template <class Score>
struct OneState {
  using Value = Score;
  // The bits of an entry. On a GPU, converting it would wait for the load.
  using Fetched = BitsOf<Score>;

  int state;

  TT_INLINE bool is_first() const { return state == 0; }
  static TT_INLINE bool all(bool truth) { return truth; }

  TT_INLINE Value load(const Score* row, Size stride = 1) const { return row[state * stride]; }
  TT_INLINE void store(Score* row, Value value, Size stride = 1) const {
    row[state * stride] = value;
  }

  TT_INLINE Fetched fetch(Floats all, Size row, Size stride) const {
    const Size offset = row + state * stride;
    if constexpr (is_same_v<Score, double>) {
#ifdef __CUDA_ARCH__
      // So would the end of a branch.
      const auto* const words = static_cast<const unsigned*>(all.address(offset));
      return Fetched{words[all.is_wide]} << 32 | words[0];
#else
      if (all.is_wide) return bit_cast<Fetched>(all.as<double>()[offset]);
#endif
    }
    return bit_cast<unsigned>(all.as<float>()[offset]);
  }

  static TT_INLINE Value value_of(Fetched bits, Floats all) {
    if constexpr (is_same_v<Score, double>) {
      if (all.is_wide) return bit_cast<double>(bits);
    }
    return bit_cast<float>(static_cast<unsigned>(bits));
  }

  // Calls visit(the arc's source as Lanes, its score, whether it repeats the last to fill a batch).
  template <class Visit>
  TT_INLINE void for_each_arc(const Transitions& transitions, Size matrix,
                              const Visit& visit) const {
    const Arcs arcs = transitions.into(state);
    const Floats scores = transitions.scores;
    for (int first = 0; first < arcs.count; first += kArcsAtOnce) {
      Arc batch[kArcsAtOnce];
      arcs.hoisting_test([&](const Arcs& known) TT_VISITOR {
        for (int i = 0; i < kArcsAtOnce; ++i) batch[i] = known[min(first + i, arcs.count - 1)];
      });
      for (int i = 0; i < kArcsAtOnce; ++i) {
        const Fetched score = OneState{0}.fetch(scores, matrix + batch[i].entry, 0);
        visit(OneState{batch[i].from}, value_of(score, scores), first + i >= arcs.count);
      }
    }
  }
};

// Dense matrices for a recurrence's Terms, in the direction in which it goes. See table.h.
struct Table : Transitions {
  const double* tops;  // The best score into each state, if the table is not the transitions.
  Size pitch;
  Size tops_family_stride;

  TT_INLINE bool exists() const { return scores.data != nullptr; }
  TT_INLINE const double* tops_of(Size family, Size step) const {
    return tops + family * tops_family_stride + (step - 1) * (varies_in_time() ? pitch : 0);
  }
};

// What a kernel takes in one loop over time: a sequence, or a block of its steps.
struct Run {
  Size sequence;
  Size family;
  Size length;           // Of the whole sequence.
  Size first;            // The step that has the starting values.
  Size turns;            // How many steps follow. Below 0 if there is nothing to do.
  Size slot;             // Whose rows take the values. Usually the sequence's.
  const double* starts;  // Null at the start of a sequence.
  double* transfer;      // If not null, the run is a probe: it records only its last values, here.
  int probe;
  bool ends_sequence;

  TT_INLINE bool records() const { return transfer == nullptr; }
  // The next block has its own values for this run's last step.
  TT_INLINE bool owns(Size turn) const { return records() && (turn < turns || ends_sequence); }
};

// A long sequence is cut into blocks of time, which run side by side. See time_blocks.h.
struct TimeBlocks {
  Size count = 1;  // For each sequence.
  Size turns = highest<Size>();
  int probes = 0;     // The runs of each block while its transfer matrix is found.
  double* starts;     // For each block a row: a value for each state, and the shifts so far.
  double* transfers;  // For each block states + 1 such rows.
};

template <class S, int Direction = 1>
struct Recurrence {
  using Score = S;
  static constexpr int kDirection = Direction;
  static constexpr bool kLowers = false;
  static constexpr bool kHasSources = false;  // Whether values also arise from no state.

  Sequences sequences;  // Their arcs point the way that the values go.
  Table table;
  TimeBlocks blocks;
  Score* values;  // May be null, for a kernel that keeps predecessors instead.
  Size slot_stride = sequences.states;
  Size step_stride = sequences.count * sequences.states;

  TT_INLINE Score* row(const Run& run, Size step) const {
    return values + run.slot * slot_stride + step * step_stride;
  }

  // The step to which the matrix leads that this step goes through.
  static TT_INLINE Size later(Size step) { return Direction > 0 ? step : step + 1; }
  static TT_INLINE Size step_of(const Run& run, Size turn) { return run.first + Direction * turn; }
  TT_INLINE Size matrix(const Run& run, Size step) const {
    return sequences.transitions.matrix(run.family, later(step));
  }

  TT_INLINE Size runs() const { return sequences.count * blocks.count * max(blocks.probes, 1); }

  TT_INLINE Run run(Size number) const {
    if (blocks.count == 1) return run_of(number, 0);
    const int probes = max(blocks.probes, 1);
    const Size block = number / probes;
    Run run = run_of(block / blocks.count, block % blocks.count);
    if (blocks.probes > 0) {
      run.probe = static_cast<int>(number % probes);
      run.transfer = transfer(block) + run.probe * block_pitch();
      if (run.ends_sequence) run.turns = -1;
    }
    return run;
  }

  TT_INLINE Run run_of(Size sequence, Size block) const {
    const Size length = sequences.length(sequence);
    const Size done = block == 0 ? 0 : block * blocks.turns;
    const Size left = length - 1 - done;
    return {.sequence = sequence,
            .family = sequences.family(sequence),
            .length = length,
            .first = Direction > 0 ? done : left,
            .turns = block > 0 && left <= 0 ? -1 : min(left, blocks.turns),
            .slot = sequence,
            .starts = block == 0 ? nullptr : starts(sequence * blocks.count + block),
            .ends_sequence = left <= blocks.turns};
  }

  TT_INLINE Size last_block(Size length) const { return max<Size>(length - 2, 0) / blocks.turns; }
  TT_INLINE Size block_pitch() const { return sequences.states + 1; }
  TT_INLINE double* starts(Size block) const { return blocks.starts + block * block_pitch(); }
  TT_INLINE double* transfer(Size block) const {
    return blocks.transfers + block * block_pitch() * block_pitch();
  }

  template <class Lanes>
  TT_INLINE auto fetch_emission(Lanes lanes, const Run& run, Size step) const {
    const StateScores& all = sequences.emissions;
    return lanes.fetch(all.scores, all.row(run.sequence, step), all.state_stride);
  }

  TT_INLINE void for_each_address(const Run& run, Size step, int state, const auto& visit) const {
    const StateScores& all = sequences.emissions;
    visit(all.scores.address(all.row(run.sequence, step) + state * all.state_stride));
  }

  template <class Lanes>
  TT_INLINE auto initial_score(Lanes lanes, const Run& run) const {
    const StateScores& all = sequences.initial;
    if (all.scores.data == nullptr) return typename Lanes::Value{};
    return Lanes::value_of(lanes.fetch(all.scores, all.row(run.sequence, 0), all.state_stride),
                           all.scores);
  }

  // The defaults.
  static TT_INLINE Score shift_of(Score peak) { return peak; }
  template <class Value>
  static TT_INLINE Value outgoing(Value value, const auto& /*inputs*/) {
    return value;
  }
  template <class Value>
  static TT_INLINE Value message(Value outgoing, Score /*shift*/) {
    return outgoing;
  }
  static TT_INLINE double shift_across(const double* /*starts*/, const double* /*transfer*/) {
    return 0;
  }
};

// The value of one state at the first step of a run.
template <class R>
TT_INLINE typename R::Score first_value(const R& recurrence, const Run& run, int state) {
  using Score = typename R::Score;
  if (!run.records()) return state == run.probe ? R::one() : R::zero();
  if (run.starts != nullptr) return static_cast<Score>(run.starts[state]);
  return recurrence.start(OneState<Score>{state}, run);
}

// Work that several threads share takes a team: this on the CPU, and a warp on CUDA.
struct Alone {
  static TT_INLINE int rank() { return 0; }
  static TT_INLINE int size() { return 1; }
  static TT_INLINE void wait() {}
  static TT_INLINE bool any(bool mine) { return mine; }
  static TT_INLINE double sum(double mine) { return mine; }
  // The CPU gives all teams that share such a sum to one thread.
  static TT_INLINE void add(double& shared, double amount) { shared += amount; }
  static TT_INLINE Winner<double> best(Winner<double> mine) { return mine; }
};

// The best of term(0) ... term(count - 1), for every member. With no terms, -inf and 0.
template <class Team, class Term>
TT_INLINE Winner<double> best_of(Team team, int count, const Term& term) {
  Winner<double> best{lowest<double>(), 0};
  for (int k = team.rank(); k < count; k += team.size()) {
    const double score = term(k);
    if (beats(score, best.score)) best = {score, k};
  }
  return team.best(best);
}

}  // namespace tropical::chain
