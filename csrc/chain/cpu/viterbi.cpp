// The Viterbi algorithm on the CPU. It keeps every alpha but no predecessors: the traceback finds
// the one that it needs at each step.
#include <algorithm>
#include <cfenv>
#include <vector>

#include "chain/cpu/viterbi.h"
#include "matmul/cpu/multiply.h"
#include "platform/cpu/simd.h"

namespace tropical::cpu {
namespace {

class RoundingUp {
 public:
  RoundingUp() { std::fesetround(FE_UPWARD); }
  ~RoundingUp() { std::fesetround(before_); }
  RoundingUp(const RoundingUp&) = delete;
  RoundingUp& operator=(const RoundingUp&) = delete;

 private:
  int before_ = std::fegetround();
};

// A size that would overflow becomes one that no allocator grants.
template <class Score>
Score* allocate_matrices(const Host& host, Size count, Size rows, Size columns) {
  const double bytes = real(count) * real(rows) * real(columns) * sizeof(Score);
  return static_cast<Score*>(host.allocate(static_cast<Size>(min(bytes, 0x1p62))));
}

// Computes the alphas of a whole batch, with one max-plus product a step.
// Score is float for the first pass that chain/sequences.h describes, or double.
template <class T, class Score>
class AlphaProducts {
 public:
  // `alphas` is laid out by Sequences::position.
  AlphaProducts(const Sequences& sequences, Score* alphas, const Host& host)
      : problem_(sequences),
        families_(sequences.count / sequences.transitions.sharers),
        alphas_(alphas),
        host_(host) {}

  void fill() {
    Size longest = 0;
    for (Size i = 0; i < problem_.count; ++i) longest = max(longest, problem_.length(i));
    // Without pruning, every step asks for the same scratch memory, in one piece.
    void* scratch = nullptr;
    Size capacity = -1;
    const auto reuse = [&](Size bytes) {
      if (bytes > capacity) scratch = host_.allocate(capacity = bytes);
      return scratch;
    };
    const Host step_host{host_.isa, host_.threads,
                         [this](int workers, const auto& body) { run_workers(workers, body); },
                         reuse};
    add_emissions(0);
    for (Size step = 1; step < longest; ++step) {
      multiply(product_into(step), {.pruning = When::kNever}, step_host);
      add_emissions(step);
    }
  }

 private:
  // Only the workers round up, since a thread that is started meanwhile would inherit the mode.
  void run_workers(int workers, const std::function<void(int)>& body) const {
    if constexpr (is_same_v<Score, double>) return host_.run_workers(workers, body);
    host_.run_workers(workers, [&](int worker) {
      const RoundingUp rounding;
      body(worker);
    });
  }

  // Calls visit(row) for rows of as many entries as there are states.
  template <class Visit>
  void for_each_row(Size rows, const Visit& visit) const {
    constexpr double kEntriesPerWorker = 3e4;
    const int workers =
        useful_workers(host_.threads, real(rows) * real(problem_.states), kEntriesPerWorker);
    run_workers(workers, [&](int worker) {
      const Size end = rows * (worker + 1) / workers;
      for (Size row = rows * worker / workers; row < end; ++row) visit(row);
    });
  }

  float best_of(const float* row) const {
    Vector<float> best = broadcast(row[0]);
    Size j = 0;
    for (; j + kLanes<float> <= problem_.states; j += kLanes<float>) {
      best = larger(best, load<float>(row + j));
    }
    for (; j < problem_.states; ++j) best = larger(best, broadcast(row[j]));
    return reduce(best, larger<Vector<float>>);
  }

  void add_emissions(Size step) const {
    for_each_row(problem_.count, [&](Size sequence) {
      Score* const row = alphas_ + problem_.position(sequence, step, 0);
      const Size states = problem_.states;
      if (step == 0) {
        for (Size j = 0; j < states; ++j) row[j] = problem_.first_alpha<T, Score>(sequence, j);
      } else if (step < problem_.length(sequence)) {
        Score shift = 0;
        if constexpr (is_same_v<Score, float>) shift = best_of(row - problem_.count * states);
        for (Size j = 0; j < states; ++j) {
          row[j] = row[j] - shift + problem_.emissions.at<T>(sequence, step, j);
        }
      }
    });
  }

  Product product_into(Size step) {
    const Size states = problem_.states;
    const Size sharers = problem_.transitions.sharers;
    return {.semiring = kMaxPlus,
            .dtype = kDtypeOf<Score>,
            .batches = families_,
            .k = states,
            .a = operand(alphas_ + problem_.position(0, step - 1, 0), sharers,
                         sharers == 1 ? 0 : states, 1, sharers * states),
            .b = matrices_into(step),
            .values = alphas_ + problem_.position(0, step, 0)};
  }

  Operand matrices_into(Size step) {
    const Transitions& all = problem_.transitions;
    const Size states = problem_.states;
    const T* const first = all.matrix<T>(0, step);
    if constexpr (is_same_v<T, Score>) {
      return operand(first, states, all.to_stride, all.from_stride, all.family_stride);
    } else {
      // The product takes one dtype, and would round each term to it.
      if (step == 1) wide_ = allocate_matrices<Score>(host_, families_, states, states);
      if (step == 1 || all.step_stride != 0) {
        for_each_row(families_ * states, [&](Size row) {
          const T* const from =
              first + row / states * all.family_stride + row % states * all.from_stride;
          for (Size j = 0; j < states; ++j)
            wide_[row * states + j] = widen(from[j * all.to_stride]);
        });
      }
      return operand(wide_, states, 1, states, states * states);
    }
  }

  Operand operand(const Score* data, Size lines, Size line_stride, Size k_stride,
                  Size family_stride) const {
    Operand result{const_cast<Score*>(data), lines, line_stride, k_stride, {}};
    result.batch.append(families_, family_stride);
    return result;
  }

  const Sequences& problem_;
  Size families_;
  Score* alphas_;
  const Host& host_;
  Score* wide_ = nullptr;  // One step's matrices, if their dtype is narrower.
};

int workers_for(const Sequences& sequences, const Host& host) {
  constexpr double kTermsPerWorker = 3e4;
  const double terms = real(sequences.count) * real(sequences.steps) * real(sequences.states) *
                       real(sequences.states);
  return useful_workers(host.threads, terms, kTermsPerWorker, sequences.count);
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
  const Score* const last = alphas + max<Size>(length - 1, 0) * step_stride;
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

template <class T>
void decode_one_by_one(const Decoding& problem, const Host& host) {
  const int workers = workers_for(problem, host);
  auto* const all = allocate_matrices<double>(host, workers, problem.steps, problem.states);
  std::vector<WideMatrix> matrices(workers);
  const auto fill = for_isa(host.isa, []<Isa I> { return &fill_alphas<I>; });
  run_tasks(host, workers, problem.count, [&](int worker, Size sequence) {
    double* const alphas = all + worker * problem.steps * problem.states;
    fill(problem, sequence, matrices[worker], alphas);
    trace_back<T>(problem, sequence, alphas, problem.states);
  });
}

// Computes all alphas, and then calls conclude(sequence, alphas) for each sequence.
template <class T, class Score, class Conclude>
void run_products(const Decoding& problem, const Host& host, const Conclude& conclude) {
  auto* const alphas = allocate_matrices<Score>(host, problem.count, problem.steps, problem.states);
  AlphaProducts<T, Score>(problem, alphas, host).fill();
  run_tasks(host, workers_for(problem, host), problem.count,
            [&](int /*worker*/, Size sequence) { conclude(sequence, alphas); });
}

template <class T>
void decode_in_float64(const Decoding& problem, bool is_second_pass, const Host& host) {
  run_products<T, double>(problem, host, [&](Size sequence, const double* alphas) {
    if (is_second_pass && problem.length(sequence) == 0) return;
    trace_back<T>(problem, sequence, alphas + problem.position(sequence, 0, 0),
                  problem.position(0, 1, 0));
  });
}

// Returns the lengths of the sequences that float64 must decide, and 0 for the others.
template <class T>
std::vector<Size> decode_in_float32(const Decoding& problem, const Host& host) {
  std::vector<Size> undecided(problem.count);
  run_products<T, float>(problem, host, [&](Size sequence, const float* alphas) {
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

void decode(const Decoding& decoding, const Host& host) {
  visit_type(FloatTypes{}, static_cast<int>(decoding.dtype), [&]<class T>(T) {
    if (decoding.states <= kMostStatesInFloat64) return decode_one_by_one<T>(decoding, host);
    if (!decoding.tries_float32()) return decode_in_float64<T>(decoding, false, host);
    if constexpr (!is_same_v<T, double>) {
      const std::vector<Size> undecided = decode_in_float32<T>(decoding, host);
      if (std::ranges::max(undecided) == 0) return;
      decode_in_float64<T>(decoding.with_lengths(undecided.data()), true, host);
    }
  });
}

}  // namespace tropical::cpu
