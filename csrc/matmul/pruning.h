// Pruning skips most terms of a product, and still gives its exact values and indices. This holds
// the bound and the sampling that both devices share.
//
// A line's candidates are its entries above a threshold, and its cut is at least as high as every
// other entry. A term with no candidate is then at most the term of the two cuts, because rounding
// keeps order. A candidate's term strictly above that bound is the result, and no skipped term ties
// with it.
//
// In sums, entries may be ranked with an offset for each k, which is taken from `a` and given to
// `b`. That changes no term, but evens out the k at which one operand is always high.
//
// With few distinct values, too many entries tie for that. A row's candidates are then the first
// entries that equal its maximum, and a column has none. No term exceeds that of the two maxima, so
// the first one to reach it is the result, if the row's other entries cannot reach it too.
//
// A probe of a few outputs decides whether to prune, in which of these ways, and with how many
// candidates. It only affects speed.
#pragma once

#include "matmul/product.h"

namespace tropical::pruning {

// Integer max_times has no fast exact loop. int8 has too few values to tell candidates apart, and
// the dense kernels of or_and take 32 terms in an instruction.
template <class Scoring>
constexpr bool kCanPrune =
    kHasOwnLoops<typename Scoring::Operation> &&
    (kIsFloat<typename Scoring::Entry> ||
     (sizeof(typename Scoring::Entry) > 1 && !is_same_v<typename Scoring::Operation, Times>));

// In integer sums, the term of `listed` and an entry at or below this is the zero. Above it, the
// plain sum is exact.
template <class Score>
TT_INLINE Score highest_absorbed(Score listed, Score zero) {
  return zero - min<Score>(listed, 0);
}

// What bounds the entries of a line that are not its candidates.
template <class Score>
struct Cut {
  Score all;
  Score before_candidates;  // For those that a candidate follows.
};

template <class Scoring>
struct Bound {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Operation = typename Scoring::Operation;
  static constexpr bool kHasOffsets = is_same_v<Operation, Plus>;
  static constexpr bool kIntegerSums = kHasOffsets && !kIsFloat<T>;

  Scoring scoring;

  // The lowest score that a line with a cut can hold.
  static TT_INLINE Score zero() { return Operation::kZeroIsNoPath ? lowest<T>() : Score(0); }
  // The cut of a line that the argument above does not cover.
  static TT_INLINE Score no_cut() { return highest<T>(); }

  // Integer entries lie below this, and offsets are smaller, so no sum of four is too high. A float
  // offset that is smaller makes no entry overflow.
  static TT_INLINE Score limit() {
    if constexpr (kIsFloat<T>) {
      return 0x1p100F;
    } else {
      return highest<T>() / 4 + 1;
    }
  }

  // Whether the entry keeps the order of terms and makes none of them NaN. Takes vectors too.
  template <class S>
  static TT_INLINE auto covers(S score) {
    if constexpr (is_same_v<Operation, Min>) {
      return score >= zero();
    } else if constexpr (kIntegerSums) {
      return score < limit();
    } else {
      return (score >= zero()) & (score < highest<T>());
    }
  }

  // What is compared with the threshold. An integer so low that it could wrap counts as a higher
  // one. Takes vectors too.
  template <class S>
  static TT_INLINE S ranked(S score, S offset) {
    if constexpr (kIntegerSums) {
      const S inside = min(max(score, S{} + (zero() + limit())), S{} + limit());
      return score == zero() ? score : inside + offset;
    } else {
      return kHasOffsets ? score + offset : score;
    }
  }

  // A ranked entry was rounded, so its exact value may lie a little above the threshold.
  static TT_INLINE Score cut_at(Score threshold, bool has_offsets) {
    if constexpr (kIsFloat<T>) {
      constexpr Score kTwoUnits = sizeof(Score) == sizeof(float) ? 0x1p-22 : 0x1p-51;
      constexpr Score kAboveSubnormals = sizeof(Score) == sizeof(float) ? 0x1p-120 : 0x1p-1010;
      if (has_offsets && threshold > zero()) {
        return threshold + (max(threshold, -threshold) * kTwoUnits + kAboveSubnormals);
      }
    }
    return threshold;
  }

  // In integer sums a listed candidate includes the carry.
  TT_INLINE Score listed(Score candidate) const {
    return kIntegerSums ? candidate + scoring.carry() : candidate;
  }

  // Whether the best of the candidates' terms and the addend is the result, with its index. Without
  // an addend, pass the zero. Where the bound is the zero, so is every skipped term.
  TT_INLINE bool settles(Score best, Score addend, Cut<Score> a, Score b_cut) const {
    const Score bound = scoring.term(a.all, b_cut);
    const Score none = no_cut();
    const bool best_holds = (best >= bound) & (best > scoring.term(a.before_candidates, b_cut));
    const bool addend_holds = !beats(bound, addend);
    return (a.all != none) & (b_cut != none) & (best_holds | addend_holds);
  }
};

// The threshold of a line is one of the maxima of its groups, where entry k is in group k %
// kGroups. That needs no sorting of the line, and leaves close to the wanted number of candidates.
constexpr int kGroups = 512;
constexpr int kProbedOutputs = 128;
constexpr int kAveragedLines = 32;
constexpr int kLevels = 16;
constexpr int kLevelsToDouble = 4;

// The lengths of lists that the probe chooses from, one a level.
struct Ladder {
  int candidates[kLevels];
  short ranks[kLevels];  // Of their thresholds among a line's group maxima, from the highest down.
  int capacity;          // Ample room for a line's candidates at the last level.
  bool forced;
};

// Which entries are the candidates.
enum class Way : unsigned char { kHighest, kHighestWithOffsets, kFirstMaxima };
constexpr int kWays = 3;

struct Verdict {
  int prunes;
  Way way;
  int rank;        // Is 0 for kFirstMaxima, where the cut is the maximum.
  int candidates;  // How many of those maxima a row lists.
};

// A sample below `count`, hashed so that no stride in the data lines up with the samples. Only the
// first 2^32 places are drawn from.
TT_INLINE Size sample_of(Size count, int number) {
  unsigned bits = (number + 1U) * 0x9e3779b9U;
  bits = (bits ^ bits >> 15) * 0x85ebca6bU;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
  return static_cast<Size>(static_cast<unsigned long long>(min<Size>(count, 0xffffffff)) * bits >>
                           32);
}

// Given how many probed outputs stay unsettled at a level and at the last one, the lowest level
// that is still of use. An unsettled output costs about 15 dense ones, so the aim is one in a few
// thousand. That is too rare to observe, but doubling the candidates raises the share to about its
// 4th power, or to its square for kFirstMaxima.
TT_INLINE int level_above(Way way, int level, int failures, int failures_at_last) {
  const bool fails = failures > failures_at_last;
  if (way == Way::kFirstMaxima) return fails ? level + 1 + kLevelsToDouble : 0;
  if (failures > kProbedOutputs / 9) return level + 1 + kLevelsToDouble;
  return max(fails ? level + 1 : 0, kLevelsToDouble);
}

// How the probed outputs fare in one way.
struct Trial {
  Way way;
  int level;  // The highest level_above.
  int failures_at_last;

  TT_INLINE bool is_better_than(const Trial& other) const {
    if (failures_at_last != other.failures_at_last)
      return failures_at_last < other.failures_at_last;
    return cost() < other.cost();
  }
  // Only one side has lists of first maxima.
  TT_INLINE int cost() const { return way == Way::kFirstMaxima ? level - kLevelsToDouble : level; }
};

TT_INLINE Verdict decide(const Trial (&trials)[kWays], const Ladder& ladder) {
  constexpr int kMostFailures = 3;
  Trial best = trials[0];
  TT_UNROLL
  for (const Trial& trial : trials) {
    if (trial.is_better_than(best)) best = trial;
  }
  const int level = min(best.level, kLevels - 1);
  return {ladder.forced || best.failures_at_last <= kMostFailures ? 1 : 0, best.way,
          best.way == Way::kFirstMaxima ? 0 : ladder.ranks[level], ladder.candidates[level]};
}

// The mean of some lines' entries at one k, leaving out the zero and the extreme ones.
template <class Scoring>
struct Mean {
  using Score = typename Scoring::Score;

  float sum;
  float count;

  TT_INLINE void add(Score score) {
    const Score limit = Bound<Scoring>::limit();
    const bool counts = (score > -limit) & (score < limit);
    sum += counts ? static_cast<float>(score) : 0;
    count += counts ? 1 : 0;
  }

  // What `b` gains and `a` loses, so that their means meet.
  static TT_INLINE Score offset(Mean a, Mean b) {
    const float half_gap = (a.sum / max(a.count, 1.0F) - b.sum / max(b.count, 1.0F)) / 2;
    const bool fits = max(half_gap, -half_gap) < static_cast<float>(Bound<Scoring>::limit());
    return static_cast<Score>(fits ? half_gap : 0);
  }
};

// Samples come in runs from one batch. A line whose entries lie apart costs a cache line for each,
// so a run then takes neighbouring lines, which share those.
constexpr int kSamplesInRun = 4;

TT_INLINE Size sampled_batch(const Product& product, int number) {
  return sample_of(product.batches, 3 * (number / kSamplesInRun));
}

TT_INLINE Size sampled_line(const Operand& operand, int side, int number) {
  if (operand.k_stride <= operand.line_stride)
    return sample_of(operand.lines, 3 * number + 1 + side);
  const Size first =
      sample_of(operand.lines, 3 * (number / kSamplesInRun) + 1 + side) & -kSamplesInRun;
  return min(first + number % kSamplesInRun, operand.lines - 1);
}

template <class T>
TT_INLINE const T* averaged_line(const Product& product, const Operand& operand, int number) {
  return operand.matrix<const T>(sampled_batch(product, kProbedOutputs + number)) +
         operand.offset(sampled_line(operand, 0, kProbedOutputs + number), 0);
}

// The two lines of a probed output, and its addend.
template <class Scoring>
struct ProbedOutput {
  using T = typename Scoring::Entry;

  const T* a;
  const T* b;
  typename Scoring::Score addend;

  TT_INLINE ProbedOutput(const Product& product, Scoring scoring, int number) {
    const Size batch = sampled_batch(product, number);
    const Size row = sampled_line(product.a, 0, number);
    const Size column = sampled_line(product.b, 1, number);
    const Operand& c = product.addend;
    a = product.a.matrix<const T>(batch) + product.a.offset(row, 0);
    b = product.b.matrix<const T>(batch) + product.b.offset(column, 0);
    addend = c.data == nullptr ? Bound<Scoring>::zero()
                               : scoring.to_score(c.matrix<const T>(batch)[c.offset(row, column)]);
  }
};

// The last level may take this share of the dense product's time.
constexpr double kShareOfDense = 0.85;

bool can_prune(const Product& product);

// Whether to run the probe, if a line can afford this many candidates. With too few, only sparse
// data would be pruned.
bool is_worth_a_look(Size k, double affordable);

// Unless it is forced, no level has more candidates than are affordable.
Ladder make_ladder(Size k, double affordable, bool forced);

}  // namespace tropical::pruning
