// Computes the alphas of one sequence with few states, in float64. See platform/cpu/isa.h.
#include "chain/cpu/viterbi.h"
#include "platform/cpu/simd.h"

namespace tropical::cpu {
namespace {

template <class T>
class AlphaLoop {
 public:
  AlphaLoop(const Sequences& sequences, WideMatrix& matrix)
      : problem_(sequences), matrix_(matrix), pitch_(round_up(sequences.states, kLanes<double>)) {}

  void fill(Size sequence, double* alphas) {
    const Size states = problem_.states;
    const Size length = problem_.length(sequence);
    const T* source = problem_.transitions.matrix<T>(sequence, 1);
    bool is_below_infinity = true;
    for (Size to = 0; to < states; ++to) {
      alphas[to] = problem_.first_alpha<T, double>(sequence, to);
      is_below_infinity &= alphas[to] < highest<double>();
    }
    for (Size step = 1; step < length; ++step, alphas += states) {
      if (source != matrix_.source) widen_matrix(source);
      source += problem_.transitions.step_stride;
      // The processor's maximum drops NaN, which only NaN and +inf can bring about.
      const bool in_vectors =
          states >= kFewestStatesInVectors && is_below_infinity && matrix_.is_below_infinity;
      if (in_vectors) fold_in_vectors(alphas);
      for (Size to = 0; to < states; ++to) {
        const double best = in_vectors ? maxima_[to] : fold_column(alphas, to);
        alphas[states + to] = best + problem_.emissions.at<T>(sequence, step, to);
        is_below_infinity &= alphas[states + to] < highest<double>();
      }
    }
  }

 private:
  void widen_matrix(const T* source) {
    const Transitions& all = problem_.transitions;
    const Size states = problem_.states;
    int nans_or_infinities = 0;
    for (Size from = 0; from < states; ++from) {
      const T* const row = source + from * all.from_stride;
      double* const wide = matrix_.entries + from * pitch_;
      for (Size to = 0; to < states; ++to) {
        const auto entry = widen(row[to * all.to_stride]);
        wide[to] = entry;
        nans_or_infinities += entry < highest<T>() ? 0 : 1;
      }
    }
    matrix_.source = source;
    matrix_.is_below_infinity = nans_or_infinities == 0;
  }

  // Four vectors at a time hide the latency of a maximum.
  template <Size Vectors = 4>
  void fold_in_vectors(const double* before, Size first = 0) {
    for (; first + Vectors * kLanes<double> <= pitch_; first += Vectors * kLanes<double>) {
      Vector<double> best[Vectors];
      for (auto& vector : best) vector = broadcast(lowest<double>());
      for (Size from = 0; from < problem_.states; ++from) {
        const Vector<double> alpha = broadcast(before[from]);
        const double* const row = matrix_.entries + from * pitch_ + first;
        for (Size i = 0; i < Vectors; ++i) {
          best[i] = larger(best[i], alpha + load<double>(row + i * kLanes<double>));
        }
      }
      for (Size i = 0; i < Vectors; ++i) store(maxima_ + first + i * kLanes<double>, best[i]);
    }
    if constexpr (Vectors > 1) fold_in_vectors<Vectors / 2>(before, first);
  }

  double fold_column(const double* before, Size to) const {
    return largest(problem_.states,
                   [&](Size from) { return before[from] + matrix_.entries[from * pitch_ + to]; });
  }

  // With fewer, a step would mostly wait for its vector to pass through memory.
  static constexpr Size kFewestStatesInVectors = 3;

  alignas(Vector<double>) double maxima_[kMostStatesInFloat64];
  const Sequences& problem_;
  WideMatrix& matrix_;
  Size pitch_;
};

}  // namespace

template <Isa>
void fill_alphas(const Sequences& sequences, Size sequence, WideMatrix& matrix, double* alphas) {
  visit_type(FloatTypes{}, static_cast<int>(sequences.dtype),
             [&]<class T>(T) { AlphaLoop<T>(sequences, matrix).fill(sequence, alphas); });
}

template void fill_alphas<Isa::TT_ISA>(const Sequences&, Size, WideMatrix&, double*);

}  // namespace tropical::cpu
