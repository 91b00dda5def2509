// Computes the alphas of a whole batch, with one max-plus product a step.
#pragma once

#include <cfenv>

#include "../../sequences.h"
#include "../simd.h"
#include "../tasks.h"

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

// Score is float for the first pass of sequences.h, or double.
template <class T, class Score>
class AlphaProducts {
 public:
  // `alphas` is laid out by Sequences::position.
  AlphaProducts(const Sequences& sequences, Score* alphas, int instruction_set, const Host& host)
      : problem_(sequences),
        families_(sequences.count / sequences.transitions.sharers),
        alphas_(alphas),
        instruction_set_(instruction_set),
        host_(host) {}

  void fill() {
    Size longest = 0;
    for (Size i = 0; i < problem_.count; ++i) longest = greater(longest, problem_.length(i));
    // Without pruning, every step asks for the same scratch memory, in one piece.
    void* scratch = nullptr;
    Size capacity = -1;
    const auto reuse = [&](Size bytes) {
      if (bytes > capacity) scratch = host_.allocate(capacity = bytes);
      return scratch;
    };
    const Host frugal_host{host_.threads,
                           [this](int workers, const auto& body) { run_workers(workers, body); },
                           reuse};
    add_emissions(0);
    for (Size step = 1; step < longest; ++step) {
      multiply(product_into(step), instruction_set_, {.pruning = When::kNever}, frugal_host);
      add_emissions(step);
    }
  }

 private:
  // Only the workers round up, since a thread that is started meanwhile would inherit the mode.
  void run_workers(int workers, const std::function<void(int)>& body) const {
    if constexpr (kSame<Score, double>) return host_.run_workers(workers, body);
    host_.run_workers(workers, [&](int worker) {
      const RoundingUp rounding;
      body(worker);
    });
  }

  // Calls visit(row) for rows of as many entries as there are states.
  template <class Visit>
  void for_each_row(Size rows, const Visit& visit) const {
    constexpr double kEntriesPerWorker = 3e4;
    const int workers = useful_workers(
        host_, static_cast<double>(rows) * static_cast<double>(problem_.states), kEntriesPerWorker);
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
        if constexpr (kSame<Score, float>) shift = best_of(row - problem_.count * states);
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
    if constexpr (kSame<T, Score>) {
      return operand(first, states, all.to_stride, all.from_stride, all.family_stride);
    } else {
      // The product takes one dtype, and would round each term to it.
      if (step == 1) wide_ = static_cast<Score*>(host_.allocate(wide_bytes()));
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

  // A size that no allocator grants stands in for one that overflows.
  Size wide_bytes() const {
    const auto states = static_cast<double>(problem_.states);
    return static_cast<Size>(
        lesser(static_cast<double>(families_) * states * states * sizeof(Score), 0x1p62));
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
  int instruction_set_;
  const Host& host_;
  Score* wide_ = nullptr;  // One step's matrices, if their dtype is narrower.
};

}  // namespace
}  // namespace tropical::cpu
