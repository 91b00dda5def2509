// Keeps every alpha but no predecessors: the way back finds the one that it needs at each step.
#include "decode.h"

#include <algorithm>
#include <vector>

#include "../../dispatch.h"
#include "alpha_products.h"
#include "few_states.h"

namespace tropical::cpu {
namespace {

int workers_for(const Sequences& sequences, const Host& host) {
  constexpr double kTermsPerWorker = 3e4;
  const double terms = real(sequences.count) * real(sequences.steps) * real(sequences.states) *
                       real(sequences.states);
  return static_cast<int>(
      lesser<Size>(useful_workers(host, terms, kTermsPerWorker), sequences.count));
}

// The first i whose term accounts for `best`.
template <class Term, class Score>
TT_INLINE Size first_to_attain(Size count, const Term& term, Score best) {
  Size i = 0;
  while (i + 1 < count && !attains(term(i), best)) ++i;
  return i;
}

// Writes a sequence's score and path, and returns the path's length.
template <class T, class Score>
Size trace_back(const Decoding& problem, Size sequence, const Score* alphas, Size step_stride) {
  const Size states = problem.states;
  const Size length = problem.length(sequence);
  const Score* const last = alphas + greater<Size>(length - 1, 0) * step_stride;
  const auto total = [&](Size i) { return last[i] + problem.final.at<T>(sequence, 0, i); };
  const Score best = largest(states, total);
  const Size path_length = problem.conclude<T>(sequence, length, best, true);
  Size* const path = problem.paths + sequence * problem.steps;
  std::fill(path + path_length, path + problem.steps, kNoWinner);
  if (path_length == 0) return 0;

  const Transitions& transitions = problem.transitions;
  const T* const matrices = transitions.matrix<T>(sequence, 1);
  path[path_length - 1] = first_to_attain(states, total, best);
  for (Size step = path_length - 1; step > 0; --step) {
    const Score* const before = alphas + (step - 1) * step_stride;
    const T* const column =
        matrices + (step - 1) * transitions.step_stride + path[step] * transitions.to_stride;
    const auto term = [&](Size from) {
      return before[from] + widen(column[from * transitions.from_stride]);
    };
    path[step - 1] = first_to_attain(states, term, largest(states, term));
  }
  return path_length;
}

// A size that no allocator grants stands in for one that overflows.
void* allocate_alphas(const Sequences& problem, Size sequences, Size bytes, const Host& host) {
  const double count = real(sequences) * real(problem.steps) * real(problem.states);
  return host.allocate(static_cast<Size>(lesser(count * real(bytes), 0x1p62)));
}

template <class T>
void decode_one_by_one(const Decoding& problem, int isa, const Host& host) {
  const int workers = workers_for(problem, host);
  auto* const all = static_cast<double*>(allocate_alphas(problem, workers, sizeof(double), host));
  std::vector<WideMatrix> matrices(workers);
  AlphaKernel* const fill = alpha_kernel_of(isa);
  run_tasks(host, workers, problem.count, [&](int worker, Size sequence) {
    double* const alphas = all + worker * problem.steps * problem.states;
    fill(problem, sequence, matrices[worker], alphas);
    trace_back<T>(problem, sequence, alphas, problem.states);
  });
}

// Calls conclude(sequence, alphas) for each sequence.
template <class T, class Score, class Conclude>
void run_products(const Decoding& problem, int isa, const Host& host, const Conclude& conclude) {
  auto* const alphas =
      static_cast<Score*>(allocate_alphas(problem, problem.count, sizeof(Score), host));
  AlphaProducts<T, Score>(problem, alphas, isa, host).fill();
  run_tasks(host, workers_for(problem, host), problem.count,
            [&](int /*worker*/, Size sequence) { conclude(sequence, alphas); });
}

template <class T>
void decode_in_float64(const Decoding& problem, bool is_second_pass, int isa, const Host& host) {
  run_products<T, double>(problem, isa, host, [&](Size sequence, const double* alphas) {
    if (is_second_pass && problem.length(sequence) == 0) return;
    trace_back<T>(problem, sequence, alphas + problem.position(sequence, 0, 0),
                  problem.position(0, 1, 0));
  });
}

// Returns the lengths of the sequences that float64 must decide, and 0 for the others.
template <class T>
std::vector<Size> decode_in_float32(const Decoding& problem, int isa, const Host& host) {
  std::vector<Size> undecided(problem.count);
  run_products<T, float>(problem, isa, host, [&](Size sequence, const float* alphas) {
    undecided[sequence] = problem.length(sequence);
    const Size length = trace_back<T>(problem, sequence, alphas + problem.position(sequence, 0, 0),
                                      problem.position(0, 1, 0));
    if (length == 0) return;
    PathScore score;
    for (Size step = 0; step <= length; ++step) {
      score.add(problem.path_step<T>(sequence, length, step, alphas));
    }
    problem.conclude<T>(sequence, length, score.total(), true);
    if (score.is_trusted()) undecided[sequence] = 0;
  });
  return undecided;
}

}  // namespace

void decode(const Decoding& decoding, int instruction_set, const Host& host) {
  visit_type(FloatTypes{}, static_cast<int>(decoding.dtype), [&]<class T>(T) {
    if (decoding.states <= kMostStatesInFloat64)
      return decode_one_by_one<T>(decoding, instruction_set, host);
    if (!decoding.tries_float32())
      return decode_in_float64<T>(decoding, false, instruction_set, host);
    if constexpr (!kSame<T, double>) {
      const std::vector<Size> undecided = decode_in_float32<T>(decoding, instruction_set, host);
      if (std::ranges::max(undecided) == 0) return;
      decode_in_float64<T>(decoding.with_lengths(undecided.data()), true, instruction_set, host);
    }
  });
}

}  // namespace tropical::cpu
