// A task owns a tile of the gradient, sums all that it receives in the cache, and then rounds and
// writes it once. So threads never meet, and the result does not depend on how many there are.
#include <algorithm>

#include "../dispatch.h"
#include "gradient_tiles.h"
#include "kernels.h"
#include "tasks.h"
#include "tile_sums.h"

namespace tropical::cpu {
namespace {

// Sums lie like the gradient's own entries: row by row.
template <class T>
T* corner_of(const Scatter& scatter, const GradientTile& tile) {
  const Operand& gradient = scatter.gradient;
  return static_cast<T*>(gradient.data) + tile.matrices.first * gradient.lines * scatter.k +
         gradient.offset(tile.lines.first, tile.k.first);
}

template <class T>
void write_tile(const Scatter& scatter, const GradientTile& tile, const Widened<T>* sums) {
  const Range rows = scatter.own_is_left ? tile.lines : tile.k;
  const Range columns = scatter.own_is_left ? tile.k : tile.lines;
  const Size width = scatter.own_is_left ? scatter.k : scatter.gradient.lines;
  T* const target = corner_of<T>(scatter, tile);
  // A tile of several matrices has all of their rows.
  const Size runs = columns.count == width ? 1 : rows.count;
  const Size length = tile.entries() / runs;
  for (Size run = 0; run < runs; ++run) {
    std::transform(sums + run * length, sums + (run + 1) * length, target + run * width,
                   [](auto sum) { return narrow<T>(sum); });
  }
}

template <class T>
using SumTile = void(const Scatter&, bool minimizes, const GradientTile&, Widened<T>* sums);

template <class T>
void scatter_tiles(const Scatter& scatter, bool minimizes, SumTile<T>* sum_tile, const Host& host) {
  using Sum = Widened<T>;
  constexpr double kEntriesPerWorker = 1 << 14;
  const GradientTiles tiles(scatter);
  const Size entries = scatter.batches.distinct.count() * scatter.gradient.lines * scatter.k;
  const int workers = static_cast<int>(lesser<Size>(
      useful_workers(host, static_cast<double>(scatter.outputs() + entries), kEntriesPerWorker),
      tiles.count()));

  const bool in_parts = tiles.parts() > 1;
  const bool in_place = kSame<T, Sum> && !in_parts && tiles.are_contiguous(scatter);
  // Whole cache lines, and one more against the prefetcher, keep the threads' sums apart.
  const Size pitch = round_up(tiles.most_entries(), 16) + 16;
  auto* const scratch = in_place
                            ? nullptr
                            : static_cast<Sum*>(host.allocate((in_parts ? tiles.count() : workers) *
                                                              pitch * Size{sizeof(Sum)}));
  run_tasks(host, workers, tiles.count(), [&](int worker, Size number) {
    const GradientTile tile = tiles.tile(number);
    Sum* const sums =
        in_place ? corner_of<Sum>(scatter, tile) : scratch + (in_parts ? number : worker) * pitch;
    std::fill_n(sums, tile.entries(), Sum(0));
    sum_tile(scatter, minimizes, tile, sums);
    if (!in_parts && !in_place) write_tile<T>(scatter, tile, sums);
  });
  if (!in_parts) return;

  const double partial_sums = static_cast<double>(tiles.count() * pitch);
  run_tasks(host, useful_workers(host, partial_sums, 8 * kEntriesPerWorker), tiles.per_part(),
            [&](int /*worker*/, Size number) {
              const GradientTile tile = tiles.tile(number * tiles.parts());
              Sum* const sums = scratch + number * tiles.parts() * pitch;
              for (Size part = 1; part < tiles.parts(); ++part) {
                std::transform(sums, sums + tile.entries(), sums + part * pitch, sums, std::plus{});
              }
              write_tile<T>(scatter, tile, sums);
            });
}

}  // namespace

void scatter_gradient(const Scatter& scatter, const Host& host) {
  dispatch(scatter, [&]<class Operation, class T>(Scoring<Operation, T> scoring) {
    SumTile<T>* const sum = scatter.indices.visit(
        []<class Index>(const Index*) { return &sum_tile<Operation, T, Index>; });
    scatter_tiles<T>(scatter, scoring.minimizes, sum, host);
  });
}

}  // namespace tropical::cpu
