// Shares the runs of a step's outputs among the threads.
#include "steps.h"

#include "../dispatch.h"
#include "../user_semiring.h"
#include "step_runs.h"
#include "tasks.h"

namespace tropical::cpu {
namespace {

constexpr double kWorkPerWorker = 1 << 16;

}  // namespace

void contract(const steps::NarrowStep& step, const Host& host) {
  const StepRuns runs(step);
  const Size in_period = ceil_div(runs.period, runs.longest);
  const Size tasks = step.outputs / runs.period * in_period;
  dispatch(step.dtype, step.semiring, [&]<class Scoring>(Scoring scoring) {
    auto* fold = fold_run<Scoring>;
    if (step.user.semiring != nullptr) {
      fold =
          user_kernel<decltype(fold_run<Scoring>)>(step.user, "baseline", "fold_run<UserScoring>");
    }
    share_out(host, real(step.outputs) * real(step.k.size) / kWorkPerWorker, tasks, [&](Size task) {
      const Size start = task % in_period * runs.longest;
      const int length = static_cast<int>(lesser<Size>(runs.longest, runs.period - start));
      fold(scoring.minimizes, step, runs, task / in_period * runs.period + start, length);
    });
  });
}

void follow(const steps::Walk& walk, const Host& host) {
  share_out(host, real(walk.outputs) * walk.count / kWorkPerWorker, walk.outputs,
            [&](Size output) { walk.follow(output); });
}

}  // namespace tropical::cpu
