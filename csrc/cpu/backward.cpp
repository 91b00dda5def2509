// A task owns one line of the gradient and adds up everything that it receives, in order.
#include "../dispatch.h"
#include "../gradient.h"
#include "kernels.h"
#include "tasks.h"

namespace tropical::cpu {

void scatter_gradient(const Scatter& scatter, const Host& host) {
  const Size lines = scatter.gradient.lines;
  const int workers = useful_workers(host, static_cast<double>(scatter.outputs()), 1 << 14);
  dispatch(scatter, [&]<class Scoring>(Scoring scoring) {
    using T = typename Scoring::Entry;
    run_tasks(host, workers, scatter.batches.distinct.count() * lines, [&](int, Size task) {
      const Size first_batch = scatter.batches.distinct.offset(task / lines);
      const Size line = task % lines;
      std::vector<Widened<T>> sums(scatter.k);
      for (Size repeat = 0; repeat < scatter.batches.repeats.count(); ++repeat) {
        const BatchScatter outputs(scatter, scoring,
                                   first_batch + scatter.batches.repeats.offset(repeat));
        for (Size other_line = 0; other_line < scatter.other.lines; ++other_line) {
          const auto [k, amount] = outputs.from_output(line, other_line);
          if (k != kNoWinner) sums[k] += amount;
        }
      }
      T* const gradient = scatter.gradient.matrix<T>(first_batch);
      for (Size k = 0; k < scatter.k; ++k) {
        gradient[scatter.gradient.offset(line, k)] = narrow<T>(sums[k]);
      }
    });
  });
}

}  // namespace tropical::cpu
