// Route trees on the CPU. One thread builds the whole tree of a source.
#include "paths/route_tree.h"
#include "paths/routes.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {
namespace {

constexpr double kVerticesPerWorker = 4096;

// The team that paths/route_tree.h is written against, with a single member.
struct OneThread {
  static int rank() { return 0; }
  static int size() { return 1; }
  static void wait() {}
  static bool any(bool mine) { return mine; }
  static unsigned long long least(unsigned long long mine) { return mine; }
  static void lower(int& shared, int mine) { shared = min(shared, mine); }

  template <class Wanted>
  static int collect(int count, int* list, const Wanted& wanted) {
    int length = 0;
    for (int i = 0; i < count; ++i) {
      if (wanted(i)) list[length++] = i;
    }
    return length;
  }
};

}  // namespace

void build_route_trees(const Routes& routes, const Host& host) {
  const int workers =
      useful_workers(host.threads, real(routes.sources * routes.n), kVerticesPerWorker);
  auto* const scratch = static_cast<char*>(host.allocate(workers * routes.scratch_bytes()));
  dispatch(routes, [&]<class S>(S scoring) {
    run_tasks(host, workers, routes.sources, [&](int worker, Size row) __attribute__((noinline)) {
      build_tree(RouteForest<S, OneThread>(routes, scoring, row,
                                           scratch + worker * routes.scratch_bytes()));
    });
  });
}

}  // namespace tropical::cpu
