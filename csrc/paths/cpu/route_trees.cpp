// Route trees on the CPU. One thread builds the whole tree of a source.
#include "paths/cpu/one_thread.h"
#include "paths/route_tree.h"
#include "paths/routes.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {
namespace {

constexpr double kVerticesPerWorker = 4096;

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
