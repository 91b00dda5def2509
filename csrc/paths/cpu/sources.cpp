// Paths from chosen sources on the CPU. One thread builds the whole tree of a source.
#include "paths/sources.h"

#include <algorithm>
#include <cstring>

#include "paths/cpu/one_thread.h"
#include "paths/source_tree.h"
#include "paths/subtree_sums.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {
namespace {

constexpr double kWorkPerWorker = 16384;  // In vertices and edges.

// A heap of vertices by their distance, with four children a node. It knows where each one is.
class Heap {
 public:
  Heap(Key* keys, int* vertices, int* places) : keys_(keys), vertices_(vertices), places_(places) {}

  bool empty() const { return size_ == 0; }
  void push(int v, Key key) { rise(size_++, v, key); }
  void lower(int v, Key key) { rise(places_[v], v, key); }

  int top() const { return vertices_[0]; }

  int pop() {
    const int nearest = top();
    const Size last = --size_;
    const Key key = keys_[last];
    Size hole = 0;
    for (Size child = 1; child < last; child = hole * kChildren + 1) {
      const Size best = least_child(child, last);
      if (keys_[best] >= key) break;
      put(hole, vertices_[best], keys_[best]);
      hole = best;
    }
    put(hole, vertices_[last], key);
    return nearest;
  }

 private:
  static constexpr Size kChildren = 4;

  Size least_child(Size first, Size end) const {
    const Key* const keys = keys_ + first;
    if (first + kChildren > end) return std::min_element(keys, keys + (end - first)) - keys_;
    // Compilers would turn conditions into branches, which fail half the time.
    const auto left = static_cast<Size>(keys[1] < keys[0]);
    const Size right = 2 + static_cast<Size>(keys[3] < keys[2]);
    const Size mask = -static_cast<Size>(min(keys[2], keys[3]) < min(keys[0], keys[1]));
    return first + (left ^ ((left ^ right) & mask));
  }

  void put(Size place, int v, Key key) {
    keys_[place] = key;
    vertices_[place] = v;
    places_[v] = static_cast<int>(place);
  }

  void rise(Size hole, int v, Key key) {
    while (hole > 0 && key < keys_[(hole - 1) / kChildren]) {
      const Size parent = (hole - 1) / kChildren;
      put(hole, vertices_[parent], keys_[parent]);
      hole = parent;
    }
    put(hole, v, key);
  }

  Key* keys_;
  int* vertices_;
  int* places_;
  Size size_ = 0;
};

// No edge may be negative. The heap borrows the arrays that only Bellman-Ford needs by then.
template <class T>
void dijkstra(const SourceTree<T, OneThread>& tree) {
  Heap heap(tree.offers, tree.frontier, tree.roots);
  heap.push(tree.source, tree.distances[tree.source]);
  while (!heap.empty()) {
    const int nearest = heap.pop();
    const Size soon = tree.offsets[heap.top()];
    __builtin_prefetch(tree.search.columns + soon);
    __builtin_prefetch(static_cast<const T*>(tree.search.weights) + soon);
    tree.leave(nearest, 0, 1, [&](int /*u*/, int v, Size /*e*/, Key offer) {
      if (offer >= tree.distances[v]) return;
      tree.distances[v] == Lengths<T>::unreached() ? heap.push(v, offer) : heap.lower(v, offer);
      tree.distances[v] = offer;
    });
  }
}

template <class T>
__attribute__((noinline)) void grow_tree(const SourceSearch& shared, Size number, void* scratch) {
  const SourceSearch search = shared;  // No store can alias a copy, so it stays in registers.
  SourceTree<T, OneThread> tree(search, number, scratch);
  tree.start();
  if (search.findings->flags == Findings::kNegative) return tree.finish(tree.relax(true));
  dijkstra(tree);
  tree.finish(true);
}

template <class T>
void sum_subtrees(const RouteGradient& job, const Host& host) {
  const Trees& trees = job.trees;
  const int workers =
      useful_workers(host.threads, real(trees.count() * trees.n), kWorkPerWorker, trees.graphs);
  auto* const all_sums = static_cast<double*>(host.allocate(Size{workers} * trees.n * 8));
  auto* const all_counts = static_cast<int*>(host.allocate(Size{workers} * trees.n * 4));
  // The sources of one graph share its edges, so they take turns.
  run_tasks(host, workers, trees.graphs, [&](int worker, Size graph) {
    double* const sums = all_sums + Size{worker} * trees.n;
    int* const counts = all_counts + Size{worker} * trees.n;
    for (Size source = 0; source < trees.sources; ++source) {
      std::fill_n(sums, trees.n, 0);
      std::fill_n(counts, trees.n, 0);
      const SubtreeSums<T, OneThread> tree(job, graph * trees.sources + source, sums, counts);
      for (int v = 0; v < trees.n; ++v) tree.count(v);
      for (int v = 0; v < trees.n; ++v) tree.climb(v);
    }
  });
}

}  // namespace

void run(const SourceSearch& search, const Host& host) {
  const Trees& trees = search.trees;
  visit_weight(search.dtype, [&]<class T>(T /*weight*/) {
    *search.findings = inspect<T>(search, 0, 1);
    if (!search.findings->allow_search() || trees.count() == 0) return;
    const double work = real(trees.sources) * real(trees.graphs * trees.n + trees.edges);
    const int workers = useful_workers(host.threads, work, kWorkPerWorker, trees.count());
    auto* const scratch = static_cast<char*>(host.allocate(workers * search.scratch_bytes()));
    run_tasks(host, workers, trees.count(), [&](int worker, Size tree) {
      grow_tree<T>(search, tree, scratch + worker * search.scratch_bytes());
    });
  });
}

void run(const RouteGradient& job, const Host& host) {
  std::memset(job.gradient, 0, job.trees.edges * size_of(job.dtype));
  if (job.trees.count() * job.trees.n == 0) return;
  job.dtype == Dtype::kFloat32 ? sum_subtrees<float>(job, host) : sum_subtrees<double>(job, host);
}

}  // namespace tropical::cpu
