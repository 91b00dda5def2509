// Sums the weights of dense arcs over the steps that share a matrix. See platform/cpu/isa.h.
//
// Where the forward algorithm trusted its table, a weight is a factor of its source, times one of
// its target, times one of the arc. The first two make a real product, whose panels stay in cache.
#include "chain/cpu/states.h"
#include "chain/cpu/steps.h"

namespace tropical::cpu {
namespace {

class ArcSummer {
  using Lanes = States<double>;
  using Value = Lanes::Value;
  static constexpr int kWidth = Lanes::kCount;
  static constexpr int kTileRows = 4;
  // Products of two such factors leave room for any number of terms.
  static constexpr double kLargestFactor = 0x1p470;

 public:
  ArcSummer(const chain::SumsOntoArcs& task, Size item, double* scratch)
      : task_(task),
        share_(task.share_of(item)),
        states_(task.sequences.states),
        pitch_(padded_states(states_)),
        tops_(scratch),
        sources_(tops_ + pitch_),
        targets_(sources_ + kStepsInPanel * pitch_),
        products_(targets_ + kStepsInPanel * pitch_) {
    __builtin_memset(scratch, 0, scratch_for_arc_sums(states_) * sizeof(double));
    for (int first = 0; first < states_; first += kWidth) {
      const Lanes lanes = Lanes::from(first, states_);
      Value top = scores(0, lanes);
      for (int from = 1; from < states_; ++from) top = larger(top, scores(from, lanes));
      // No weight is a product beside a score of +inf.
      store(tops_ + first,
            top < highest<double>() ? top : broadcast(chain::not_a_number<double>()));
    }
  }

  void run() {
    for (Size first = share_.begin; first < share_.end; first += kStepsInPanel) {
      const Size count = min(kStepsInPanel, share_.end - first);
      for (Size row = 0; row < count; ++row) pack(first + row, row);
      multiply<kRegisters / 8>(count);
    }
    for (int from = 0; from < states_; ++from) {
      for (int first = 0; first < states_; first += kWidth) {
        const Lanes lanes = Lanes::from(first, states_);
        const Value product = lanes.load(products_ + from * pitch_);
        const Value factor = branchless_exponential<Value>(scores(from, lanes) - lanes.load(tops_));
        add(from, lanes, select<Value>(product == 0, Value{}, product * factor));
      }
    }
  }

 private:
  TT_INLINE Value scores(int from, Lanes targets) const {
    const chain::Transitions& all = task_.sequences.transitions;
    return targets.fetch(all.scores, share_.matrix + all.entry(from, 0), all.to_stride);
  }

  TT_INLINE void add(int from, Lanes targets, Value terms) const {
    const chain::Transitions& all = task_.sequences.transitions;
    double* const sums = share_.sums + all.entry(from, 0);
    targets.store(sums, targets.load(sums, all.to_stride) + terms, all.to_stride);
  }

  static TT_INLINE bool is_moderate(Value factor) {
    return Lanes::all(magnitude(factor) <= kLargestFactor);
  }

  // Fills a row of both panels. Targets that the product cannot take go term by term.
  void pack(Size use, Size row) const {
    const chain::Sequences& all = task_.sequences;
    const auto [sequence, step] = task_.step_of(share_, use);
    const Size before = all.row(sequence, step - 1);
    const Size after = all.row(sequence, step);
    const double shift = task_.trellis.shifts[step * all.count + sequence];
    bool has_sources = true;
    for (int first = 0; first < states_; first += kWidth) {
      const Lanes lanes = Lanes::from(first, states_);
      Value factor = chain::leaving_factor(lanes.load(task_.trellis.alphas + before), shift);
      if (task_.of_sources != nullptr) factor *= lanes.load(task_.of_sources + before);
      has_sources &= is_moderate(factor);
      store(sources_ + row * pitch_ + first, factor);
    }
    if (!has_sources) __builtin_memset(sources_ + row * pitch_, 0, pitch_ * sizeof(double));
    for (int first = 0; first < states_; first += kWidth) {
      const Lanes lanes = Lanes::from(first, states_);
      const auto normalizer = task_.trellis.normalizer(lanes, after);
      const Value own =
          task_.of_targets == nullptr ? broadcast(1.0) : lanes.load(task_.of_targets + after);
      const Value amount = select<Value>(chain::has_no_weights(normalizer), Value{}, own);
      const Value arriving = chain::arriving_factor(normalizer, shift, lanes.load(tops_));
      const Value factor = select<Value>(amount == 0, Value{}, amount * arriving);
      const bool is_taken = has_sources && is_moderate(factor);
      store(targets_ + row * pitch_ + first, is_taken ? factor : Value{});
      if (!is_taken) add_terms(lanes, before, amount, normalizer);
    }
  }

  TT_OUTLINE void add_terms(Lanes targets, Size before, Value amount,
                            const Normalizer<Value>& normalizer) const {
    for (int from = 0; from < states_; ++from) {
      const Value alpha = broadcast(task_.trellis.alphas[before + from]);
      Value terms = chain::times_arc_weight(amount, alpha, scores(from, targets), normalizer);
      if (task_.of_sources != nullptr) {
        terms = select<Value>(amount == 0, Value{}, terms * task_.of_sources[before + from]);
      }
      add(from, targets, terms);
    }
  }

  template <int Vectors>
  TT_INLINE void multiply(Size count, int first = 0) const {
    const Size pitch = pitch_;
    for (; first + (Vectors - 1) * kWidth < states_; first += Vectors * kWidth) {
      for (int from = 0; from < states_; from += kTileRows) {
        Value tile[kTileRows][Vectors] = {};
        for (Size row = 0; row < count * pitch; row += pitch) {
#pragma GCC unroll 16
          for (Size i = 0; i < Size{kTileRows} * Vectors; ++i) {
            Value& sum = tile[i / Vectors][i % Vectors];
            sum = multiply_add(broadcast(sources_[row + from + i / Vectors]),
                               load<double>(targets_ + row + first + i % Vectors * kWidth), sum);
          }
        }
#pragma GCC unroll 16
        for (Size i = 0; i < Size{kTileRows} * Vectors; ++i) {
          double* const own =
              products_ + (from + i / Vectors) * pitch + first + i % Vectors * kWidth;
          store(own, load<double>(own) + tile[i / Vectors][i % Vectors]);
        }
      }
    }
    if constexpr (Vectors > 1) multiply<Vectors / 2>(count, first);
  }

  const chain::SumsOntoArcs& task_;
  chain::SumsOntoArcs::Share share_;
  int states_;
  Size pitch_;
  double* tops_;
  double* sources_;  // These two are the panels.
  double* targets_;
  double* products_;
};

}  // namespace

template <Isa>
void sum_onto_dense_arcs(const chain::SumsOntoArcs& task, Size item, double* scratch) {
  ArcSummer(task, item, scratch).run();
}

template void sum_onto_dense_arcs<Isa::TT_ISA>(const chain::SumsOntoArcs&, Size, double*);

}  // namespace tropical::cpu
