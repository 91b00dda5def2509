// Computes the alphas of a batch with many states and dense transitions, by one max-plus product a
// step. Unlike the loops of steps.h, that shares one sequence among threads, and blocks for the
// cache.
#pragma once

#include "chain/cpu/kernels.h"
#include "matmul/cpu/multiply.h"
#include "platform/cpu/simd.h"

namespace tropical::cpu {
namespace {

template <class Score>
class AlphaProducts {
 public:
  // The recurrence's values have rows for every sequence.
  AlphaProducts(const chain::BestScores<Score>& recurrence, const Host& host)
      : recurrence_(recurrence), problem_(recurrence.sequences), host_(host) {}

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
  void run_workers(int workers, const std::function<void(int)>& body) const {
    host_.run_workers(workers, [&](int worker) {
      const RoundingOf<Score> rounding;
      body(worker);
    });
  }

  // Calls visit(row) for rows of as many entries as there are states.
  template <class Visit>
  void for_each_row(Size rows, const Visit& visit) const {
    const int workers =
        useful_workers(host_.threads, real(rows) * problem_.states, ChainKernels::kTermsPerWorker);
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

  Score* alphas(Size sequence, Size step) const {
    return recurrence_.values + problem_.row(sequence, step);
  }

  void add_emissions(Size step) const {
    for_each_row(problem_.count, [&](Size sequence) {
      const chain::Run run = recurrence_.run(sequence);
      Score* const row = alphas(sequence, step);
      if (step == 0) {
        for (int j = 0; j < problem_.states; ++j) row[j] = first_value(recurrence_, run, j);
      } else if (step < run.length) {
        Score shift = 0;
        if constexpr (is_same_v<Score, float>) shift = best_of(alphas(sequence, step - 1));
        const chain::BestScores<Score> own = recurrence_;  // The stores cannot alias a copy.
        for (int j = 0, end = problem_.states; j < end; ++j) {
          const chain::OneState<Score> lanes{j};
          row[j] = own.from_table(lanes, run, step, own.fetch(lanes, run, step), shift, row[j]);
        }
      }
    });
  }

  Product product_into(Size step) {
    const Size states = problem_.states;
    const Size sharers = problem_.transitions.sharers;
    return {
        .semiring = kMaxPlus,
        .dtype = kDtypeOf<Score>,
        .batches = problem_.families(),
        .k = states,
        .a = operand(alphas(0, step - 1), sharers, sharers == 1 ? 0 : states, 1, sharers * states),
        .b = matrices_into(step),
        .values = alphas(0, step)};
  }

  Operand matrices_into(Size step) {
    const chain::Transitions& all = problem_.transitions;
    const int states = problem_.states;
    if (all.scores.is_wide == is_same_v<Score, double>) {
      return operand(all.scores.as<Score>() + all.matrix(0, step), states, all.to_stride,
                     all.from_stride, all.family_stride);
    }
    // The product takes one dtype.
    if (step == 1) wide_ = chain::take<Score>(host_.allocate, problem_.families(), states, states);
    if (step == 1 || all.varies_in_time()) {
      for_each_row(problem_.families() * states, [&](Size row) {
        const float* const from = all.scores.as<float>() + all.matrix(row / states, step) +
                                  row % states * all.from_stride;
        for (Size j = 0; j < states; ++j) wide_[row * states + j] = from[j * all.to_stride];
      });
    }
    return operand(wide_, states, 1, states, Size{states} * states);
  }

  Operand operand(const Score* data, Size lines, Size line_stride, Size k_stride,
                  Size family_stride) const {
    Operand result{const_cast<Score*>(data), lines, line_stride, k_stride, {}};
    result.batch.append(problem_.families(), family_stride);
    return result;
  }

  const chain::BestScores<Score>& recurrence_;
  const chain::Sequences& problem_;
  const Host& host_;
  Score* wide_ = nullptr;  // One step's matrices, if their dtype is narrower.
};

}  // namespace
}  // namespace tropical::cpu
