// Finds the moves of chain/alignment.h, in vectors of states. See platform/cpu/isa.h.
#include "chain/cpu/steps.h"
#include "platform/cpu/simd.h"

namespace tropical::cpu {
namespace {

using chain::Alignment;

class Aligner {
  using Scores = Vector<double>;
  static constexpr Size kWidth = kLanes<double>;

 public:
  // Each row of alphas has a row before it, whose end stands for the states before the first.
  Aligner(const Alignment& problem, Size sequence, double* scratch)
      : problem_(problem),
        sequence_(sequence),
        pitch_(problem.pitch),
        before_(scratch + pitch_),
        after_(scratch + 3 * pitch_),
        move_scores_(scratch + 4 * pitch_),
        emissions_(move_scores_ + (chain::kLongestMove + 1) * pitch_),
        offsets_(reinterpret_cast<Size*>(emissions_ + pitch_)),
        recent_moves_(offsets_ + pitch_) {
    for (int move = 1; move <= chain::kLongestMove; ++move) {
      before_[-move] = after_[-move] = lowest<double>();
    }
    for (Size state = 0; state < pitch_; ++state) {
      after_[state] = problem.first_alpha(sequence, state);
      for (int move = 0; move <= chain::kLongestMove; ++move) {
        move_scores_[move * pitch_ + state] = problem.move_score(sequence, state, move);
      }
      const Size offset = problem.emission_offset(sequence, state);
      offsets_[state] = offset;
      if (offset == state && in_place_ == state) ++in_place_;
      if (offset >= 0) allowed_ = state + 1;
      emissions_[state] = lowest<double>();
    }
    in_place_ -= in_place_ % kWidth;
  }

  template <class T, int LongestMove>
  const double* run(unsigned* moves) {
    const Size length = problem_.length(sequence_);
    for (Size first = 1; first < length; first += chain::kChunkSteps, moves += pitch_) {
      __builtin_memset(recent_moves_, 0, pitch_ * sizeof(Size));
      for (int i = 0; i < min<Size>(chain::kChunkSteps, length - first); ++i) {
        const chain::StateScores& all = problem_.emissions;
        advance<LongestMove>(all.scores.as<T>() + all.row(sequence_, first + i), i);
      }
      for (Size state = 0; state < pitch_; state += kWidth) {
        using Words = Vector<unsigned, kWidth>;
        store(moves + state, __builtin_convertvector(load<Size>(recent_moves_ + state), Words));
      }
    }
    return after_;
  }

 private:
  template <int LongestMove, class T>
  TT_INLINE void advance(const T* emissions, int step_in_chunk) {
    // The members' copies stay in registers.
    double* const after = before_;
    const double* const before = before_ = after_;
    after_ = after;
    double* const gathered = emissions_;
    Size* const recent_moves = recent_moves_;
    const double* const move_scores = move_scores_;
    const Size* const offsets = offsets_;
    const Size pitch = pitch_;
    const Size in_place = in_place_;

    for (Size state = in_place, end = allowed_; state < end; ++state) {
      if (offsets[state] >= 0) gathered[state] = emissions[offsets[state]];
    }
    const Size unit = Size{1} << (chain::kBitsPerMove * step_in_chunk);
    for (Size state = 0; state < pitch; state += kWidth) {
      const auto term = [&](int move) TT_INLINE_LAMBDA {
        return load<double>(before + state - move) +
               load<double>(move_scores + move * pitch + state);
      };
      Scores best = term(LongestMove);
      Vector<Size> moves = broadcast(unit * LongestMove);
#pragma GCC unroll 2
      for (int move = LongestMove - 1; move >= 0; --move) {
        const Scores rival = term(move);
        const auto wins = beats(rival, best);
        best = wins ? rival : best;
        moves = wins ? broadcast(unit * move) : moves;
      }
      store(recent_moves + state, load<Size>(recent_moves + state) | moves);
      store(after + state,
            best + (state < in_place
                        ? __builtin_convertvector((load<T, kWidth>(emissions + state)), Scores)
                        : load<double>(gathered + state)));
    }
  }

  const Alignment& problem_;
  Size sequence_;
  Size pitch_;
  double* before_;
  double* after_;
  double* move_scores_;
  double* emissions_;
  Size* offsets_;
  Size* recent_moves_;  // Those of this chunk, as wide as the scores.
  Size in_place_ = 0;   // So many states read consecutive emissions, which need no gathering.
  Size allowed_ = 0;    // From here on every state is forbidden.
};

}  // namespace

template <Isa>
const double* align(const Alignment& problem, Size sequence, unsigned* moves, double* scratch) {
  Aligner aligner(problem, sequence, scratch);
  const bool skips = problem.transitions.highest_offset == 2;
  if (problem.emissions.scores.is_wide) {
    return skips ? aligner.run<double, 2>(moves) : aligner.run<double, 1>(moves);
  }
  return skips ? aligner.run<float, 2>(moves) : aligner.run<float, 1>(moves);
}

template const double* align<Isa::TT_ISA>(const Alignment&, Size, unsigned*, double*);

}  // namespace tropical::cpu
