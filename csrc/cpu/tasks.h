// Shares numbered tasks among the host's threads.
#pragma once

#include <atomic>

#include "kernels.h"

namespace tropical::cpu {

// A thread is only worth waking for `grain` units of work.
inline int useful_workers(const Host& host, double work, double grain) {
  return static_cast<int>(greater(1.0, lesser<double>(host.threads, work / grain)));
}

// Calls run(worker, task) for every task. Workers claim tasks as they go, so a slow core does not
// hold up the rest.
template <class Run>
void run_tasks(const Host& host, int workers, Size tasks, const Run& run) {
  constexpr Size kClaimsPerWorker = 64;
  const Size claim = ceil_div(tasks, workers * kClaimsPerWorker);
  std::atomic<Size> next{0};
  host.run_workers(workers, [&](int worker) {
    for (Size first = next.fetch_add(claim); first < tasks; first = next.fetch_add(claim)) {
      for (Size task = first; task < lesser(first + claim, tasks); ++task) run(worker, task);
    }
  });
}

// For work that is often too small to be worth a call of the host. `grains` are those above.
inline void share_out(const Host& host, double grains, Size tasks,
                      const std::function<void(Size)>& run) {
  if (const int workers = useful_workers(host, grains, 1); workers > 1) {
    run_tasks(host, workers, tasks, [&](int /*worker*/, Size task) { run(task); });
  } else {
    for (Size task = 0; task < tasks; ++task) run(task);
  }
}

}  // namespace tropical::cpu
