// Keeps every alpha but no predecessors: the way back finds the one that it needs at each step.
#include "viterbi.h"

#include "../dispatch.h"
#include "alpha_products.h"
#include "tasks.h"

namespace tropical::cpu {
namespace {

constexpr Size kMostStatesInLoop = 4;
// So many terms of the plain loop take as long as planning and starting a product.
constexpr double kTermsPerProductCall = 600;
constexpr double kTermsPerWorker = 3e4;

double terms_per_step(const Sequences& sequences) {
  const auto states = static_cast<double>(sequences.states);
  return static_cast<double>(sequences.count) * states * states;
}

bool steps_are_products(const Sequences& sequences) {
  return sequences.states > kMostStatesInLoop && terms_per_step(sequences) > kTermsPerProductCall;
}

int workers_for(const Sequences& sequences, const Host& host) {
  const double terms = terms_per_step(sequences) * static_cast<double>(sequences.steps);
  return static_cast<int>(
      lesser<Size>(useful_workers(host, terms, kTermsPerWorker), sequences.count));
}

// The largest of term(0) ... term(count - 1), or NaN. It has no branch to mispredict.
template <class Term>
TT_INLINE auto largest(Size count, const Term& term) {
  auto best = term(0);
  bool has_nan = __builtin_isnan(best);
  for (Size i = 1; i < count; ++i) {
    const auto next = term(i);
    best = greater(best, next);
    has_nan |= __builtin_isnan(next);
  }
  return has_nan ? static_cast<decltype(best)>(__builtin_nanf("")) : best;
}

// The first i whose term accounts for `best`.
template <class Term, class Score>
TT_INLINE Size first_to_attain(Size count, const Term& term, Score best) {
  Size i = 0;
  while (i + 1 < count && !attains(term(i), best)) ++i;
  return i;
}

// One sequence, and its alphas.
template <class T>
class Trellis {
 public:
  using Score = Widened<T>;

  Trellis(const Decoding& decoding, Size sequence, Score* alphas, Size step_stride)
      : problem_(decoding),
        sequence_(sequence),
        length_(decoding.length(sequence)),
        matrices_(decoding.transitions.first_matrix<T>(sequence)),
        alphas_(alphas),
        step_stride_(step_stride) {}

  void fill() const {
    const Size states = problem_.states;
    for (Size to = 0; to < states; ++to) alphas_[to] = problem_.first_alpha<T>(sequence_, to);
    for (Size step = 1; step < length_; ++step) {
      for (Size to = 0; to < states; ++to) {
        alphas_[step * step_stride_ + to] =
            largest(states, terms_into(step, to)) + problem_.emissions.at<T>(sequence_, step, to);
      }
    }
  }

  void trace_back() const {
    const Size states = problem_.states;
    const Score* const last = alphas_ + greater<Size>(length_ - 1, 0) * step_stride_;
    const auto total = [&](Size i) { return last[i] + problem_.final.at<T>(sequence_, 0, i); };
    const Score best = largest(states, total);
    const Size path_length = problem_.conclude<T>(sequence_, length_, best, true);
    Size* const path = problem_.paths + sequence_ * problem_.steps;
    for (Size step = path_length; step < problem_.steps; ++step) path[step] = kNoWinner;
    if (path_length == 0) return;
    path[path_length - 1] = first_to_attain(states, total, best);
    for (Size step = path_length - 1; step > 0; --step) {
      const auto terms = terms_into(step, path[step]);
      path[step - 1] = first_to_attain(states, terms, largest(states, terms));
    }
  }

 private:
  auto terms_into(Size step, Size to) const {
    const Transitions& transitions = problem_.transitions;
    return [before = alphas_ + (step - 1) * step_stride_,
            column = matrices_ + (step - 1) * transitions.step_stride + to * transitions.to_stride,
            stride = transitions.from_stride](Size from) {
      return before[from] + widen(column[from * stride]);
    };
  }

  const Decoding& problem_;
  Size sequence_;
  Size length_;
  const T* matrices_;
  Score* alphas_;
  Size step_stride_;
};

template <class T>
void decode_as(const Decoding& decoding, Widened<T>* alphas, int isa, const Host& host) {
  const Size states = decoding.states;
  const bool by_products = steps_are_products(decoding);
  if (by_products) AlphaProducts<T>(decoding, alphas, isa, host).fill();
  run_tasks(host, workers_for(decoding, host), decoding.count, [&](int worker, Size sequence) {
    if (by_products) {
      Trellis<T>(decoding, sequence, alphas + sequence * states, decoding.count * states)
          .trace_back();
      return;
    }
    const Trellis<T> trellis(decoding, sequence, alphas + worker * decoding.steps * states, states);
    trellis.fill();
    trellis.trace_back();
  });
}

}  // namespace

Size sequences_at_once(const Sequences& sequences, const Host& host) {
  return steps_are_products(sequences) ? sequences.count : workers_for(sequences, host);
}

void decode(const Decoding& decoding, void* alphas, int instruction_set, const Host& host) {
  visit_type(FloatTypes{}, static_cast<int>(decoding.dtype), [&]<class T>(T) {
    decode_as<T>(decoding, static_cast<Widened<T>*>(alphas), instruction_set, host);
  });
}

}  // namespace tropical::cpu
