// Shares the phases among the threads.
#include "bound/cpu/messages.h"

#include <thread>

#include "bound/memory.h"

namespace tropical::cpu {
namespace {

constexpr double kReadsPerWorker = 1 << 14;  // In each phase.
constexpr Size kTermsPerTask = 1 << 13;

// Some rows of a message, or else a matching.
struct Task {
  const bound::Message* message;
  const bound::Matching* matching;
  int first_row;
  int end_row;
  size_t prerequisites;  // The tasks of all earlier phases.
};

bound::Vector<Task> tasks_of(std::span<const bound::Phase> phases, const bound::Workspace& space) {
  bound::Vector<Task> tasks;
  for (const bound::Phase& phase : phases) {
    const size_t earlier = tasks.size();
    for (const auto& matching :
         std::span(space.matchings + phase.first_matching, phase.matchings)) {
      tasks.push_back({nullptr, &matching, 0, 0, earlier});
    }
    for (const auto& message : std::span(space.messages + phase.first_message, phase.messages)) {
      const auto rows =
          static_cast<int>(ceil_div(kTermsPerTask, Size{message.columns} * message.terms));
      for (int row = 0; row < message.rows; row += rows) {
        tasks.push_back({&message, nullptr, row, min(row + rows, message.rows), earlier});
      }
    }
  }
  return tasks;
}

}  // namespace

// A phase takes microseconds. A barrier after each would wait for threads that have no core, so
// workers wait only for the tasks that have been claimed.
void run(std::span<const bound::Phase> phases, const bound::Workspace& space, const Host& host) {
  const auto kernel = for_isa(host.isa, []<Isa kIsa> { return &message_rows<kIsa>; });
  const bound::Vector<Task> tasks = tasks_of(phases, space);
  const auto perform = [&](const Task& task) {
    if (task.message != nullptr) return kernel(space, *task.message, task.first_row, task.end_row);
    for (int entry = 0; entry < task.matching->entries; ++entry) {
      task.matching->shift(space.arena, entry);
    }
  };
  double reads = 0;
  for (const bound::Phase& phase : phases) reads += phase.reads;
  const int workers =
      useful_workers(host.threads, reads / (real(std::ssize(phases)) + 16), kReadsPerWorker);
  if (workers == 1) {
    for (const Task& task : tasks) perform(task);
    return;
  }
  std::atomic<size_t> claimed{0};
  std::atomic<size_t> done{0};
  host.run_workers(workers, [&](int /*worker*/) {
    constexpr int kSpins = 1 << 14;
    for (size_t next = claimed++; next < tasks.size(); next = claimed++, ++done) {
      for (int spins = 0; done < tasks[next].prerequisites;) {
        if (spins < kSpins) {
          ++spins;
        } else {
          std::this_thread::yield();
        }
      }
      perform(tasks[next]);
    }
  });
}

}  // namespace tropical::cpu
