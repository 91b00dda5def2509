// A task owns a few lines of the gradient and adds up everything that they receive, in order. So
// threads never meet, and the result does not depend on how many there are.
#include "../dispatch.h"
#include "../gradient.h"
#include "kernels.h"
#include "tasks.h"

namespace tropical::cpu {
namespace {

constexpr Size kLinesPerTask = 64;

template <class Semiring, class T, class Index>
void scatter_lines(const Scatter& scatter, const Index* indices, Size batch, Size first, Size end) {
  const BatchScatter<Semiring, T> outputs(scatter, batch);
  T* const gradient = scatter.gradient.matrix<T>(batch);
  const auto add = [&](Size line, Size other_line) {
    const auto [k, amount] = outputs.from_output(indices, line, other_line);
    if (k != kNoWinner) gradient[scatter.gradient.offset(line, k)] += amount;
  };
  // Either way the outputs are read row by row.
  if (scatter.gradient_is_left) {
    for (Size row = first; row < end; ++row) {
      for (Size column = 0; column < scatter.other.lines; ++column) add(row, column);
    }
  } else {
    for (Size row = 0; row < scatter.other.lines; ++row) {
      for (Size column = first; column < end; ++column) add(column, row);
    }
  }
}

}  // namespace

void scatter_gradient(const Scatter& scatter, const Host& host) {
  constexpr double kOutputsPerWorker = 1 << 14;
  const Size lines = scatter.gradient.lines;
  const Size matrices = scatter.batches.distinct.count();
  const Size repeats = scatter.batches.repeats.count();
  const Size per_matrix = ceil_div(lines, kLinesPerTask);
  const int workers =
      useful_workers(host, static_cast<double>(scatter.outputs()), kOutputsPerWorker);

  dispatch(scatter, [&]<class Semiring, class T>(Semiring, T) {
    run_tasks(host, workers, matrices * per_matrix, [&](int /*worker*/, Size task) {
      const Size first_batch = scatter.batches.distinct.offset(task / per_matrix);
      const Size first = task % per_matrix * kLinesPerTask;
      for (Size repeat = 0; repeat < repeats; ++repeat) {
        const Size batch = first_batch + scatter.batches.repeats.offset(repeat);
        scatter.indices.visit([&](const auto* indices) {
          scatter_lines<Semiring, T>(scatter, indices, batch, first,
                                     lesser(first + kLinesPerTask, lines));
        });
      }
    });
  });
}

}  // namespace tropical::cpu
