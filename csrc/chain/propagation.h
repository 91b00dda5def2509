// The two linear maps of which every derivative of the forward algorithm is made.
//
// A propagation carries amounts along the arcs, in proportion to their weights, and adds each
// step's sources. Backward from the probabilities of the last states it gives the marginals.
// Forward it is the adjoint of that. The other map sums weights times factors over one step's arcs.
#pragma once

#include "chain/forward.h"

namespace tropical::chain {

// An arc's weight is its entry in the table, times this of its source and arriving_factor() of its
// target. Both take the shift of the target's step.
template <class Value, class Shift>
TT_INLINE Value leaving_factor(Value alpha, Shift shift) {
  return branchless_exponential<Value>(alpha - shift);
}

// NaN if the forward algorithm did not trust the table here, so that no sum with it is trusted.
template <class Value, class Shift>
TT_INLINE Value arriving_factor(const Normalizer<Value>& normalizer, Shift shift, Value top) {
  const auto expected = ExactSum<Value>::of(shift - Value{}, top);
  const auto is_tabulated =
      (normalizer.shift.high == expected.high) & (normalizer.shift.low == expected.low);
  const Value nan = constant<Value>(not_a_number<double>());
  return select<Value>(has_no_weights(normalizer), Value{},
                       select<Value>(is_tabulated, branchless_reciprocal(normalizer.sum), nan));
}

template <int Direction>
struct Propagation : Recurrence<double, Direction> {
  using Terms = SumTimes<double>;
  static constexpr bool kHasSources = true;

  Trellis trellis;
  const double* sources;       // Null, or laid out by Sequences::row.
  const double* last_sources;  // Null, or count x states: for each sequence's own last step.

  static TT_INLINE double zero() { return 0; }
  static TT_INLINE double one() { return 1; }

  template <class Lanes>
  struct Inputs {
    using Value = typename Lanes::Value;

    Value source;
    Value alpha;
    Normalizer<Value> normalizer;
    Value top;
    double shift;
    double next_shift;

    TT_INLINE Value leaving() const { return leaving_factor(alpha, next_shift); }
    TT_INLINE Value arriving() const { return arriving_factor(normalizer, shift, top); }
  };

  template <class Lanes>
  TT_INLINE Inputs<Lanes> fetch(Lanes lanes, const Run& run, Size step) const {
    const Sequences& all = this->sequences;
    const Size row = all.row(run.sequence, step);
    Inputs<Lanes> inputs{{}, lanes.load(trellis.alphas + row), trellis.normalizer(lanes, row)};
    // The probe after those of the states finds what the sources alone add.
    if (sources != nullptr && (run.records() || run.probe == all.states)) {
      inputs.source = lanes.load(sources + row);
    }
    if (this->table.exists()) {
      const double* const shifts = trellis.shifts + step * all.count + run.sequence;
      if (step > 0) inputs.top = lanes.load(this->table.tops_of(run.family, step));
      inputs.shift = shifts[0];
      inputs.next_shift = shifts[step + 1 < all.steps ? all.count : 0];
    }
    return inputs;
  }

  TT_INLINE void for_each_address(const Run& run, Size step, int state, const auto& visit) const {
    const Size offset = this->sequences.row(run.sequence, step) + state;
    visit(trellis.alphas + offset);
    visit(trellis.normalizers + offset * kNormalizerEntries);
    if (sources != nullptr) visit(sources + offset);
  }

  template <class Lanes>
  TT_INLINE auto start(Lanes lanes, const Run& run) const {
    const auto source = fetch(lanes, run, run.first).source;
    if (last_sources == nullptr) return source;
    return source + lanes.load(last_sources + run.sequence * this->sequences.states);
  }

  template <class Lanes, class Value>
  static TT_INLINE Value outgoing(Value value, const Inputs<Lanes>& inputs) {
    const Value factor = Direction > 0 ? inputs.leaving() : inputs.arriving();
    return select<Value>(value == 0, Value{}, value * factor);
  }

  static TT_INLINE void add(double& sum, double message, double entry) {
    Terms::add(sum, message, entry, 0);
  }

  template <class Lanes, class Value>
  static TT_INLINE bool trusts(Value sum, const Inputs<Lanes>& inputs) {
    return Lanes::all(magnitude<Value>(incoming(sum, inputs)) < highest<double>());
  }

  template <class Lanes, class Value>
  TT_INLINE Value from_table(Lanes /*lanes*/, const Run& /*run*/, Size /*step*/,
                             const Inputs<Lanes>& inputs, double /*shift*/, Value sum) const {
    return inputs.source + incoming(sum, inputs);
  }

  template <class Lanes>
  TT_INLINE auto from_arcs(Lanes lanes, const Run& run, Size step, const Inputs<Lanes>& inputs,
                           double /*shift*/, const double* before) const {
    using Value = typename Lanes::Value;
    const Size row = this->sequences.row(run.sequence, step - Direction);
    Value sum = inputs.source;
    lanes.for_each_arc(this->sequences.transitions, this->matrix(run, step),
                       [&](auto other, Value score, bool is_repeat) TT_VISITOR {
                         const Value loaded = other.load(before);
                         const Value amount = is_repeat ? Value{} : loaded;
                         if constexpr (Direction > 0) {
                           const Value alpha = other.load(trellis.alphas + row);
                           sum += times_arc_weight(amount, alpha, score, inputs.normalizer);
                         } else {
                           const auto normalizer = trellis.normalizer(other, row);
                           sum += times_arc_weight(amount, inputs.alpha, score, normalizer);
                         }
                       });
    return sum;
  }

  TT_INLINE double across(const double* starts, const double* transfer, double /*shift*/,
                          int to) const {
    const int states = this->sequences.states;
    double sum = transfer[states * this->block_pitch() + to];
    for (int from = 0; from < states; ++from) {
      add(sum, starts[from], transfer[from * this->block_pitch() + to]);
    }
    return sum;
  }

 private:
  template <class Lanes, class Value>
  static TT_INLINE Value incoming(Value sum, const Inputs<Lanes>& inputs) {
    return sum * (Direction > 0 ? inputs.arriving() : inputs.leaving());
  }
};

// A team fills one step of a propagation's values, if that lies past its sequence's length.
struct ZeroPadding {
  Sequences sequences;
  double* values;

  template <class Team>
  TT_INLINE void operator()(Team team, Size item) const {
    if (item / sequences.count < sequences.length(item % sequences.count)) return;
    for (int state = team.rank(); state < sequences.states; state += team.size()) {
      values[item * sequences.states + state] = 0;
    }
  }
};

enum class Onto : unsigned char { kSources, kArcs, kTargets };

// Sums each arc's weight times three factors: of its source, of itself, and of its target. The
// result takes the place of one of them. Dense transitions go to contract/, unless they fit panels.
struct ArcSums {
  Sequences sequences;  // Their transitions are contiguous, and laid out as `of_arcs` is.
  Trellis trellis;
  Onto onto;
  const double* of_sources;  // Null stands for ones.
  const double* of_arcs;
  const double* of_targets;
  double* result;  // It starts as zeros.
  Size entries;    // Of all matrices together.

  // Whether the CPU's kernel for dense transitions suits. A larger matrix would leave the cache.
  bool fits_panels() const {
    constexpr int kMostStates = 256;
    constexpr Size kFewestUses = 16;
    return onto == Onto::kArcs && of_arcs == nullptr && sequences.states <= kMostStates &&
           uses_of_each_matrix(sequences) >= kFewestUses;
  }

  TT_INLINE double term(Size sequence, Size step, int from, int to, Size entry) const {
    const Size source = sequences.row(sequence, step - 1) + from;
    const Size targets = sequences.row(sequence, step);
    const auto normalizer = trellis.normalizer(OneState<double>{to}, targets);
    const double amount = of_targets == nullptr ? 1 : of_targets[targets + to];
    if (amount == 0 || has_no_weights(normalizer)) return 0;
    return times_arc_weight(amount, trellis.alphas[source], sequences.transitions.scores[entry],
                            normalizer) *
           (of_sources == nullptr ? 1 : of_sources[source]) *
           (of_arcs == nullptr ? 1 : of_arcs[entry]);
  }
};

// A team takes one step of one sequence.
struct SumsOntoStates : ArcSums {
  template <class Team>
  TT_INLINE void operator()(Team team, Size item) const {
    const Size sequence = item % sequences.count;
    const Size step = item / sequences.count + 1;
    const bool onto_targets = onto == Onto::kTargets;
    const Transitions all = onto_targets ? sequences.transitions : sequences.transitions.reversed();
    const Size matrix = all.matrix(sequences.family(sequence), step);
    for (int own = team.rank(); own < all.states; own += team.size()) {
      const Arcs arcs = all.into(own);
      double sum = 0;
      for (int k = 0; k < arcs.count; ++k) {
        const auto [other, entry] = arcs[k];
        sum += term(sequence, step, onto_targets ? other : own, onto_targets ? own : other,
                    matrix + entry);
      }
      result[sequences.row(sequence, onto_targets ? step : step - 1) + own] = sum;
    }
  }
};

// The steps that share a matrix are dealt among splits, each with its own copy of the result, so
// that the order of the sum is fixed. A team takes a tile of one matrix's targets, in one split.
struct SumsOntoArcs : ArcSums {
  static constexpr int kTile = 32;

  Size splits;

  TT_INLINE Size tiles() const { return ceil_div(sequences.states, kTile); }
  TT_INLINE Size matrices_per_family() const {
    return sequences.transitions.varies_in_time() ? sequences.steps - 1 : 1;
  }
  TT_INLINE Size shares() const { return splits * sequences.families() * matrices_per_family(); }
  TT_INLINE Size items() const { return shares() * tiles(); }

  // One split's part of the steps that use one matrix.
  struct Share {
    Size family;
    Size first_step;
    Size matrix;
    Size begin;
    Size end;
    double* sums;
  };

  TT_INLINE Share share_of(Size number) const {
    const Size split = number % splits;
    const Size family = number / splits / matrices_per_family();
    const Size first_step = number / splits % matrices_per_family() + 1;
    const Size matrix = sequences.transitions.matrix(family, first_step);
    const Size uses = sequences.transitions.sharers * (sequences.steps - 1) / matrices_per_family();
    const Size each = ceil_div(uses, splits);
    return {.family = family,
            .first_step = first_step,
            .matrix = matrix,
            .begin = split * each,
            .end = min(uses, (split + 1) * each),
            .sums = result + split * entries + matrix};
  }

  struct Step {
    Size sequence;
    Size step;
  };

  TT_INLINE Step step_of(const Share& share, Size use) const {
    const Size sharers = sequences.transitions.sharers;
    return {share.family * sharers + use % sharers, share.first_step + use / sharers};
  }

  template <class Team>
  TT_INLINE void operator()(Team team, Size item) const {
    const Transitions& all = sequences.transitions;
    const Share share = share_of(item / tiles());
    const int first = static_cast<int>(item % tiles()) * kTile;
    for (Size use = share.begin; use < share.end; ++use) {
      const auto [sequence, step] = step_of(share, use);
      for (int to = first + team.rank(); to < min(first + kTile, all.states); to += team.size()) {
        const Arcs arcs = all.into(to);
        for (int k = 0; k < arcs.count; ++k) {
          const auto [from, entry] = arcs[k];
          share.sums[entry] += term(sequence, step, from, to, share.matrix + entry);
        }
      }
    }
  }
};

// A team adds up one entry of all splits.
struct SumOfSplits {
  const double* partials;
  Size splits;
  Size entries;
  double* result;

  template <class Team>
  TT_INLINE void operator()(Team team, Size entry) const {
    double sum = 0;
    for (Size split = team.rank(); split < splits; split += team.size()) {
      sum += partials[split * entries + entry];
    }
    sum = team.sum(sum);
    if (team.rank() == 0) result[entry] += sum;
  }
};

}  // namespace tropical::chain
