// The processor as a kernel's host code sees it, and the sharing of tasks among its threads.
#pragma once

#include <atomic>

#include "platform/cpu/isa.h"
#include "platform/host.h"

namespace tropical::cpu {

// What the kernels borrow from the framework.
struct Host {
  Isa isa;
  int threads;
  // Calls body(0) ... body(workers - 1), in parallel where it can.
  std::function<void(int workers, const std::function<void(int)>& body)> run_workers;
  Allocate allocate;
  // A product takes fewer threads to stay within this, but at least one.
  Size most_scratch_bytes = highest<Size>();
};

// The built-in kernel, or in a user's semiring the one of that name.
template <class Kernel>
Kernel* or_users(Kernel* built_in, const UserTerms& user, Isa isa, const std::string& name) {
  return user.semiring ? user_kernel<Kernel>(user, name_of(isa), name.c_str()) : built_in;
}

// A thread is only worth waking for `grain` units of work, and for at least one task.
inline int useful_workers(int threads, double work, double grain, Size tasks = highest<Size>()) {
  return static_cast<int>(min(max(1.0, min<double>(threads, work / grain)), real(tasks)));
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
      for (Size task = first; task < min(first + claim, tasks); ++task) run(worker, task);
    }
  });
}

// Calls run(task) for every task. `grains` is the number of threads that the work would repay.
inline void parallel_for(const Host& host, double grains, Size tasks,
                         const std::function<void(Size)>& run) {
  if (const int workers = useful_workers(host.threads, grains, 1); workers > 1) {
    run_tasks(host, workers, tasks, [&](int /*worker*/, Size task) { run(task); });
  } else {
    for (Size task = 0; task < tasks; ++task) run(task);
  }
}

}  // namespace tropical::cpu
