// The Viterbi algorithm on the CPU. Except for alignments it keeps every alpha but no predecessors:
// the traceback finds the one that it needs at each step.
#include <algorithm>
#include <vector>

#include "chain/cpu/alpha_products.h"

namespace tropical::cpu {
namespace {

using chain::chosen;
using chain::Decoding;
using chain::Run;

// The first best of term(0) ... term(count - 1), where NaN is best. It has no branch to mispredict.
template <class Term>
TT_INLINE auto first_best(int count, const Term& term) {
  auto best = term(0);
  int index = 0;
  bool has_nan = __builtin_isnan(best);
  for (int k = 1; k < count; ++k) {
    const auto next = term(k);
    index += (k - index) & -static_cast<int>(next > best);
    best = max(best, next);
    has_nan |= __builtin_isnan(next);
  }
  if (has_nan) {
    for (index = 0; !__builtin_isnan(term(index));) ++index;
    best = term(index);
  }
  return Winner<decltype(best)>{best, index};
}

// Writes a sequence's score and path, and returns the path's length. T is that of the transitions.
template <class T, class Score>
Size trace_back(const Decoding& problem, const chain::Transitions transitions, Size sequence,
                const Score* alphas, Size step_stride) {
  const Size length = problem.length(sequence);
  Winner<Score> last{};
  if (length > 0) {
    last = first_best(problem.states, [&](int i) -> Score {
      return alphas[(length - 1) * step_stride + i] + Score(problem.final.at(sequence, 0, i));
    });
  }
  const Size used = problem.conclude(sequence, length, last.score, true);
  Size* const path = problem.paths + sequence * problem.steps;
  std::fill(path + used, path + problem.steps, kNoWinner);

  const Size family = problem.family(sequence);
  const bool has_four_arcs = problem.states == 2 && transitions.pattern == chain::Pattern::kDense;
  int state = last.k;
  for (Size step = used - 1; step >= 0; --step) {
    path[step] = state;
    if (step == 0) break;
    const Score* const before = alphas + (step - 1) * step_stride;
    const T* const matrix = transitions.scores.as<T>() + transitions.matrix(family, step);
    if (has_four_arcs) {
      // Finding both states' predecessors spares each step the wait for the one after it.
      const auto predecessor = [&](int to) -> int {
        const T* const column = matrix + transitions.origin + to * transitions.to_stride;
        return beats<Score>(before[1] + column[transitions.from_stride], before[0] + column[0]);
      };
      state = (predecessor(0) | predecessor(1) << 1) >> state & 1;
      continue;
    }
    const chain::Arcs arcs = transitions.into(state);
    // Only NaN can lead to a state without arcs.
    if (arcs.count == 0) continue;
    const auto term = [&](int k) -> Score { return before[arcs[k].from] + matrix[arcs[k].entry]; };
    state = arcs[first_best(arcs.count, term).k].from;
  }
  return used;
}

// In float32 it leaves the lengths of the sequences that float64 must decide in `undecided`.
template <class Score>
void conclude(const Decoding& problem, const chain::BestScores<Score>& recurrence, const Run& run,
              Size* undecided) {
  if (problem.skips(run.sequence)) return;
  const Score* const alphas = recurrence.row(run, 0);
  const chain::Transitions& arcs = recurrence.sequences.transitions;
  if constexpr (is_same_v<Score, double>) {
    const auto trace = arcs.scores.is_wide ? trace_back<double, double> : trace_back<float, double>;
    trace(problem, arcs, run.sequence, alphas, recurrence.step_stride);
  } else {
    undecided[run.sequence] = run.length;
    const Size used =
        trace_back<float>(problem, arcs, run.sequence, alphas, recurrence.step_stride);
    if (used == 0) return;
    chain::Rescoring score;
    for (Size step = 0; step <= used; ++step) {
      score.add(problem.path_step(run.sequence, used, step, alphas, recurrence.step_stride));
    }
    problem.conclude(run.sequence, used, score.total(), true);
    if (score.is_trusted()) undecided[run.sequence] = 0;
  }
}

template <class Score>
void decode(const Decoding& problem, Size* undecided, ChainKernels& kernels) {
  const chain::Overrides& forced = kernels.overrides;
  auto recurrence = recurrence_of<Score>(problem, kernels);
  const bool is_dense = problem.is_dense() && problem.steps > 1;
  const bool in_products =
      is_dense && problem.states > chain::kMostStatesInFloat64 && chosen(forced.table, true);
  if (is_dense && problem.states <= chain::kMostStatesInFloat64 && !recurrence.table.exists() &&
      chosen(forced.table, ChainKernels::repays_table(problem))) {
    recurrence.table = tabulate(problem, chain::TableOf::kScores, kernels);
  }
  if constexpr (is_same_v<Score, double>) cut_if_long(problem, recurrence, kernels);

  if (problem.k == 1 && recurrence.blocks.count == 1 && !in_products) {
    const ChainKernels::Groups groups = kernels.groups_of(recurrence);
    recurrence.values =
        kernels.take<Score>(groups.workers * groups.size, problem.steps, problem.states);
    recurrence.slot_stride = problem.steps * problem.states;
    recurrence.step_stride = problem.states;
    return kernels.step_through(
        recurrence, true, [&](const Run& run) { conclude(problem, recurrence, run, undecided); });
  }
  recurrence.values = kernels.take<Score>(problem.steps, problem.count, problem.states);
  in_products ? AlphaProducts<Score>(recurrence, kernels.host).fill()
              : kernels.step_through(recurrence);
  if constexpr (is_same_v<Score, double>) {
    if (problem.k > 1) return find_k_best(problem, recurrence, kernels);
  }
  kernels.for_each(
      [&](Size sequence) {
        conclude(problem, recurrence, recurrence.run_of(sequence, 0), undecided);
      },
      problem.count, 8 * real(problem.steps) * problem.transitions.arcs());
}

void align(const Decoding& decoding, const ChainKernels& kernels) {
  const chain::Alignment problem{decoding, padded_states(decoding.states)};
  const int workers = kernels.workers_for(problem.count, problem.terms());
  const Size chunks = chain::Alignment::chunks_of(problem.steps);
  const Size room = scratch_for_steps(problem.states);
  auto* const all_moves = kernels.take<unsigned>(workers, chunks, problem.pitch);
  auto* const scratch = kernels.take<double>(workers, room);
  const auto kernel = for_isa(kernels.host.isa, []<Isa I> { return &cpu::align<I>; });
  run_tasks(kernels.host, workers, problem.count, [&](int worker, Size sequence) {
    if (problem.skips(sequence)) return;
    unsigned* const moves = all_moves + worker * chunks * problem.pitch;
    const double* const last = kernel(problem, sequence, moves, scratch + worker * room);
    int state = problem.end_path(chain::Alone{}, sequence, last);
    if (state == kNoWinner) return;
    Size* const path = problem.paths + sequence * problem.steps;
    for (Size step = problem.length(sequence) - 1; step > 0; --step) {
      path[step] = state;
      const unsigned own = moves[(step - 1) / chain::kChunkSteps * problem.pitch + state];
      const auto step_in_chunk = static_cast<int>((step - 1) % chain::kChunkSteps);
      state = max(state - chain::Alignment::move_in(own, step_in_chunk), 0);
    }
    path[0] = state;
  });
}

}  // namespace

void run(const Decoding& problem, ChainKernels& kernels) {
  std::vector<Size> undecided;
  Decoding rest = problem;
  if (problem.tries_float32()) {
    undecided.resize(problem.count);
    decode<float>(problem, undecided.data(), kernels);
    if (std::ranges::max(undecided) == 0) return;
    rest = problem.second_pass(undecided.data());
  }
  keeps_moves(rest, kernels.overrides) ? align(rest, kernels)
                                       : decode<double>(rest, nullptr, kernels);
}

}  // namespace tropical::cpu
