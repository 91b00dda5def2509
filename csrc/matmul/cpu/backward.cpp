// The backward pass. A task owns a tile of the gradient, and sums all that it receives in order. So
// there are no atomics, and the result does not depend on the number of threads.
#include <algorithm>

#include "contract/cpu/merge_splits.h"
#include "matmul/cpu/gradient_tiles.h"
#include "matmul/cpu/log_gradient_kernel.h"
#include "matmul/cpu/multiply.h"

namespace tropical::cpu {
namespace {

template <class T>
class Backward {
  using Sum = Widened<T>;

 public:
  using SumTile = decltype(sum_tile<Plus, T, int>);

  Backward(const Scatter& scatter, bool minimizes, SumTile* sum_tile, const Host& host)
      : scatter_(scatter),
        minimizes_(minimizes),
        sum_tile_(sum_tile),
        host_(host),
        tiles_(scatter),
        entries_(scatter.entries()),
        workers_(workers_for(scatter.outputs() + entries_, tiles_.count())) {}

  void run() const {
    if constexpr (is_same_v<T, Sum>) {
      // A copy in the cache only pays for rows that are scattered and hit often.
      const bool sparse = 4 * scatter_.senders() < scatter_.k;
      if (tiles_.parts() == 1 && (sparse || tiles_.are_contiguous(scatter_)))
        return sum_in_place(sparse);
    }
    sum_in_scratch();
  }

 private:
  int workers_for(Size work, Size tasks) const {
    constexpr double kEntriesPerWorker = 1 << 14;
    return useful_workers(host_.threads, real(work), kEntriesPerWorker, tasks);
  }

  T* corner(const GradientTile& tile) const {
    const Operand& gradient = scatter_.gradient;
    return static_cast<T*>(gradient.data) + tile.matrices.first * gradient.lines * scatter_.k +
           gradient.offset(tile.lines.first, tile.k.first);
  }

  // Memory clears fastest in one piece, but a tile that is hit often should stay in the cache.
  void sum_in_place(bool clear_first) const {
    if (clear_first) {
      const Partition shares(entries_, 1, ceil_div(entries_, workers_));
      run_tasks(host_, workers_, shares.parts(), [&](int /*worker*/, Size number) {
        const Range share = shares.part(number);
        std::fill_n(static_cast<T*>(scatter_.gradient.data) + share.first, share.count, T(0));
      });
    }
    run_tasks(host_, workers_, tiles_.count(), [&](int /*worker*/, Size number) {
      const GradientTile tile = tiles_.tile(number);
      if (!clear_first) std::fill_n(corner(tile), tile.entries(), T(0));
      sum_tile_(scatter_, minimizes_, tile, corner(tile), scatter_.gradient.lines);
    });
  }

  void sum_in_scratch() const {
    const Size parts = tiles_.parts();
    // Whole cache lines, and one more against the prefetcher, keep the threads' sums apart.
    const Size pitch = round_up(tiles_.most_entries(), 16) + 16;
    const Size count = (parts > 1 ? tiles_.count() : workers_) * pitch;
    auto* const scratch = static_cast<Sum*>(host_.allocate(count * Size{sizeof(Sum)}));
    run_tasks(host_, workers_, tiles_.count(), [&](int worker, Size number) {
      const GradientTile tile = tiles_.tile(number);
      Sum* const sums = scratch + (parts > 1 ? number : worker) * pitch;
      std::fill_n(sums, tile.entries(), Sum(0));
      sum_tile_(scatter_, minimizes_, tile, sums, tile.lines.count);
      if (parts == 1) write(tile, sums);
    });
    if (parts == 1) return;

    const Size tiles = tiles_.per_part();
    run_tasks(host_, workers_for(count / 8, tiles), tiles, [&](int /*worker*/, Size number) {
      const GradientTile tile = tiles_.tile(number * parts);
      Sum* const sums = scratch + number * parts * pitch;
      merge_splits(SplitGradient<Sum>{sums, pitch, parts, tile.entries(), sums});
      write(tile, sums);
    });
  }

  // Sums lie in the order of the gradient's own entries.
  void write(const GradientTile& tile, const Sum* sums) const {
    const Size runs = tiles_.are_contiguous(scatter_) ? 1 : tile.k.count;
    const Size length = tile.entries() / runs;
    for (Size run = 0; run < runs; ++run, sums += length) {
      std::transform(sums, sums + length, corner(tile) + run * scatter_.gradient.lines,
                     [](Sum sum) { return narrow<T>(sum); });
    }
  }

  const Scatter& scatter_;
  bool minimizes_;
  SumTile* sum_tile_;
  const Host& host_;
  GradientTiles tiles_;
  Size entries_;
  int workers_;
};

}  // namespace

void scatter_gradient(const Scatter& scatter, const Host& host) {
  dispatch(scatter, [&]<class Operation, class T>(Scoring<Operation, T> scoring) {
    auto* sum = scatter.indices.visit(
        []<class Index>(const Index*) { return &sum_tile<Operation, T, Index>; });
    if (scatter.user.semiring != nullptr) {
      sum = user_kernel<typename Backward<T>::SumTile>(
          scatter.user, name_of(Isa::kBaseline), "sum_tile<UserOperation, UserEntry, Signed<#>>",
          scatter.indices.bytes);
    }
    Backward<T>(scatter, scoring.minimizes, sum, host).run();
  });
}

void run(const LogGradients& job, const Host& host) {
  constexpr Size kSegmentsInTask = 64;
  constexpr double kTermsPerWorker = 1 << 15;
  const auto kernel = for_isa(host.isa, []<Isa I> { return &find_log_gradients<I>; });
  const Size segments = job.matrices * job.segments();
  const double terms = real(job.matrices * job.rows) * job.columns * job.k;
  parallel_for(host, terms / kTermsPerWorker, ceil_div(segments, kSegmentsInTask), [&](Size task) {
    kernel(job, task * kSegmentsInTask, min((task + 1) * kSegmentsInTask, segments));
  });
}

}  // namespace tropical::cpu
