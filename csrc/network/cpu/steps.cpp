// Shares a network's narrow steps, backtracking and sampling among the threads.
#include "network/cpu/steps.h"
#include "network/cpu/narrow_kernel.h"

namespace tropical::cpu {

constexpr double kWorkPerWorker = 1 << 16;

void run(const network::NarrowStep& step, const Host& host) {
  const StepRuns runs(step);
  const Size in_period = ceil_div(runs.period, runs.longest);
  const Size outputs = step.outputs.count();
  const Size tasks = outputs / runs.period * in_period;
  dispatch(step.dtype, step.semiring, [&]<class Scoring>(Scoring scoring) {
    auto* fold = fold_run<Scoring>;
    if (step.user.semiring != nullptr) {
      fold = user_kernel<decltype(fold_run<Scoring>)>(step.user, name_of(Isa::kBaseline),
                                                      "fold_run<UserScoring>");
    }
    parallel_for(host, real(outputs) * real(step.k.size) / kWorkPerWorker, tasks, [&](Size task) {
      const Size start = task % in_period * runs.longest;
      const int length = static_cast<int>(min<Size>(runs.longest, runs.period - start));
      fold(scoring.minimizes, step, runs, task / in_period * runs.period + start, length);
    });
  });
}

void run(const network::Backtrack& backtrack, const Host& host) {
  parallel_for(host, real(backtrack.outputs) * backtrack.count / kWorkPerWorker, backtrack.outputs,
               std::cref(backtrack));
}

void run(const network::Draw& draw, const Host& host) {
  constexpr double kExponentialsPerWorker = 1 << 13;
  network::visit_bodies(draw, [&](const auto& body, Size count, Size terms) {
    parallel_for(host, real(count) * real(terms) / kExponentialsPerWorker, count, std::cref(body));
  });
}

}  // namespace tropical::cpu
