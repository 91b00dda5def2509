// Picks and launches a backward kernel.
#include <bit>
#include <optional>

#include "../dispatch.h"
#include "kernels.h"
#include "launch.cuh"
#include "scatter_by_block.cuh"
#include "scatter_by_warp.cuh"

namespace tropical::cuda {
namespace {

// Several blocks of this size share a multiprocessor.
constexpr Size kModestSharedBytes = 32 * 1024;
// With fewer columns a block would use only part of each memory sector that it reads.
constexpr Size kColumnsPerSector = 8;
constexpr Size kOutputsPerLane = 8;
constexpr Size kOutputsPerLaneInPiece = 32;
constexpr Size kBlocksPerMultiprocessor = 4;

Size power_of_two_below(Size x) { return std::bit_floor<unsigned long long>(greater<Size>(x, 1)); }

// Nothing, if the sums do not fit in shared memory or too few outputs reach them to repay it.
std::optional<GroupShape> choose_groups(const Scatter& scatter, const Card& card) {
  const bool left = scatter.gradient_is_left;
  const Size line_bytes = scatter.k * size_of(scatter.dtype);
  if (line_bytes > card.shared_bytes || scatter.k > kOutputsPerLane * scatter.senders()) return {};

  // As many lines as fit and keep their threads busy, unless that leaves the card short of blocks.
  const Size most_lanes = left ? kWarpSize : kScatterThreads / kWarpSize;
  const Size lanes = lesser(power_of_two_below(scatter.other.lines / kOutputsPerLane), most_lanes);
  const Size matrices = scatter.batches.distinct.count();
  const Size enough_blocks = kBlocksPerMultiprocessor * card.multiprocessors;
  const Size wanted = lesser(lesser(kScatterThreads / lanes, kModestSharedBytes / line_bytes),
                             matrices * scatter.gradient.lines / enough_blocks);
  const Size fewest = left ? 1 : lesser(kColumnsPerSector, card.shared_bytes / line_bytes);
  const Size lines =
      power_of_two_below(lesser(greater(wanted, fewest), 2 * scatter.gradient.lines - 1));
  const int threads = lines * line_bytes > kModestSharedBytes ? kMostGroupThreads : kScatterThreads;

  const Size groups = ceil_div(scatter.gradient.lines, lines);
  const Size piece = threads / lines * kOutputsPerLaneInPiece;
  const Size pieces_per_batch = ceil_div(scatter.other.lines, piece);
  const Size pieces = scatter.batches.repeats.count() * pieces_per_batch;
  if (lines * scatter.senders() < threads || greater(matrices * groups, pieces) > kMaxBlocks)
    return {};
  const Size sharers = greater<Size>(lesser(enough_blocks / (matrices * groups), pieces), 1);
  return GroupShape{static_cast<int>(lines),
                    threads,
                    static_cast<unsigned>(groups),
                    static_cast<int>(piece),
                    static_cast<unsigned>(pieces_per_batch),
                    static_cast<unsigned>(pieces),
                    static_cast<unsigned>(sharers)};
}

template <class Semiring, class T>
void launch_scatter(const Scatter& scatter, const Card& card, void* stream) {
  const Size matrices = scatter.batches.distinct.count();
  if (scatter.deterministic) {
    const Size blocks = ceil_div(matrices * scatter.gradient.lines * kWarpSize, kScatterThreads);
    launch_kernel(scatter_by_line<Semiring, T>, blocks, kScatterThreads, stream, scatter);
  } else if (const std::optional<GroupShape> shape = choose_groups(scatter, card)) {
    const auto kernel = scatter_by_block<Semiring, T>;
    const int bytes = static_cast<int>(shape->lines * scatter.k * sizeof(T));
    // Always the card's limit, so that launches from several threads cannot undercut each other.
    if (bytes > kModestSharedBytes) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 card.shared_bytes));
    }
    launch_kernel(kernel, matrices * shape->groups * shape->sharers, shape->threads, stream,
                  GroupLaunch{scatter, *shape}, bytes);
  } else {
    launch_kernel(scatter_by_output<Semiring, T>, ceil_div(scatter.outputs(), kScatterThreads),
                  kScatterThreads, stream, scatter);
  }
}

}  // namespace

void scatter_gradient(const Scatter& scatter, const Card& card, void* stream) {
  dispatch(scatter, [&](auto semiring, auto scalar) {
    launch_scatter<decltype(semiring), decltype(scalar)>(scatter, card, stream);
  });
}

}  // namespace tropical::cuda
