#include "conv/cuda/tiling_plan.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace tropical::conv {
namespace {

constexpr int kLeastThreads = 64;

// The shortest equal parts that are as few as parts of `most`.
Size balanced(Size total, Size most) {
  return ceil_div(total, ceil_div(total, max<Size>(most, 1)));
}

SmallDivisor small(Size value) { return SmallDivisor(static_cast<int>(value)); }
IntDivisor divisor(Size value) { return IntDivisor(static_cast<int>(value)); }

// The kernel counts along an axis in 32 bits, also where a tile overhangs.
bool has_small_axes(const Convolution& convolution) {
  constexpr Size kLongest = Size{1} << 29;
  for (const Axis& axis : convolution.axes) {
    const Size last = axis.input_of(axis.outputs + Size{16} * kTileThreads, axis.taps);
    if (max(last + axis.padding, axis.inputs) > kLongest) return false;
  }
  return true;
}

// So it does among a block's entries of each array.
bool has_small_offsets(const Convolution& c, Size images, Size filters) {
  Point input = c.last_input();
  Point output = c.last_output();
  input.image = output.image = images - 1;
  input.channel = c.channels - 1;
  output.channel = min(filters, c.filters) - 1;
  return std::max({input.offset(c.input_strides), output.offset(c.output_strides),
                   output.offset(c.addend_strides), (output.channel + 1) * c.terms()}) <=
         highest<int>();
}

// A block's share of the outputs, and what follows from it.
class Block {
 public:
  // With at most so many threads, and runs and rows of one image.
  Block(const Convolution& c, ThreadTile thread, Size score_bytes, Size most_threads,
        Size most_runs, Size most_rows)
      : c_(&c), thread_(thread), score_bytes_(score_bytes) {
    constexpr Size kMostGroups = 4;
    const auto& [columns, rows, depth] = c.axes;
    groups_ = balanced(ceil_div(c.filters, thread.filters),
                       min(kMostGroups, most_threads / cuda::kWarpSize));
    const Size room = most_threads / groups_ * thread.runs;
    runs_ = balanced(ceil_div(columns.outputs, kRunLength),
                     min(max(most_runs, room / rows.outputs), room));
    rows_ = balanced(rows.outputs, min(room / runs_, most_rows));
    images_ = balanced(c.images, room / (runs_ * rows_));
    vectors_ = (columns.input_of(runs_ * kRunLength - 1, columns.taps - 1) + columns.padding) /
                   kRunLength +
               1;
    along_ = {ceil_div(c.filters, filters()), ceil_div(columns.outputs, runs_ * kRunLength),
              ceil_div(rows.outputs, rows_), depth.outputs, c.groups};
    blocks_ = std::accumulate(along_.begin(), along_.end(), ceil_div(c.images, images_),
                              std::multiplies());
  }

  bool fits(const cuda::Device& device) const {
    return plane_bytes(1) <= room_on(device) && blocks_ <= cuda::kMaxBlocks &&
           has_small_offsets(*c_, images_, filters());
  }

  // In instructions of one scheduler. A block waits for the scheduler that has the most of its
  // warps.
  double cost(const cuda::Device& device) const {
    constexpr Size kSchedulers = 4;
    constexpr double kOfStagedEntry = 16;
    constexpr double kOfThread = 600;
    const double planes = real(c_->channels * c_->axes[2].taps);
    const double staged = planes * plane_bytes(c_->axes[1].taps) / real(score_bytes_ * threads());
    const double terms = real(c_->terms() * kRunLength * thread_.filters * thread_.runs);
    const Size warps = threads() / cuda::kWarpSize;
    // A few warps cannot hide each other's latency.
    const Size turns =
        max<Size>(ceil_div(warps, kSchedulers) * ceil_div(blocks_, device.multiprocessors), 2);
    return real(turns) * (2 * terms + kOfStagedEntry * staged + kOfThread);
  }

  Tiling tiling(bool sums, const cuda::Device& device) const {
    const double room = room_on(device);
    constexpr Size kTermsBetweenVotes = 24;
    const auto& [columns, rows, depth] = c_->axes;
    Size slab_rows = rows.taps;
    if (plane_bytes(slab_rows) > room) {
      const double spare_rows = (room - plane_bytes(1)) / (plane_bytes(2) - plane_bytes(1));
      slab_rows = balanced(rows.taps, 1 + static_cast<Size>(spare_rows));
    }
    const auto bytes = static_cast<Size>(plane_bytes(slab_rows));
    // An even number of planes lets all rows go in pairs.
    const Size fitting = slab_rows < rows.taps ? 1 : static_cast<Size>(room) / bytes;
    const Size all_planes = c_->channels * depth.taps;
    const Size planes =
        fitting < 2 ? 1 : min(2 * balanced(ceil_div(all_planes, 2), fitting / 2), all_planes);
    const bool slides = !sums && columns.stride == 1 && columns.dilation == 1;
    Tiling tiling{.thread = thread_,
                  .slides = slides,
                  .stores_vectors = slides && c_->output_strides.along[0] == 1 &&
                                    columns.outputs % kRunLength == 0,
                  .is_padded = columns.is_padded() || rows.is_padded() || depth.is_padded(),
                  .terms = static_cast<int>(c_->terms()),
                  .rows_between_votes =
                      static_cast<int>(round_up(ceil_div(kTermsBetweenVotes, columns.taps), 2)),
                  .runs = small(runs_),
                  .rows = small(rows_),
                  .images = static_cast<int>(images_),
                  .filters = static_cast<int>(filters()),
                  .group_threads = small(group_threads()),
                  .threads = static_cast<int>(threads()),
                  .slab_planes = static_cast<int>(planes),
                  .slab_rows = static_cast<int>(slab_rows),
                  .slab_terms = small(planes * slab_rows * columns.taps),
                  .staged_vectors = small(vectors_),
                  .staged_rows = small(staged_rows(slab_rows)),
                  .staged_images = small(images_),
                  .depth_taps = divisor(depth.taps),
                  .weight_pitch = static_cast<int>(weight_pitch()),
                  .shared_bytes = static_cast<int>(planes * bytes + kSpareBytes),
                  .blocks = blocks_};
    std::ranges::transform(along_, tiling.blocks_along, divisor);
    return tiling;
  }

 private:
  // The sliding loop reads up to a vector past the last row.
  static constexpr Size kSpareBytes = kRunLength * sizeof(double);

  // Three blocks should fit on a multiprocessor, but a small one may hold fewer.
  static double room_on(const cuda::Device& device) {
    return real(std::clamp(device.shared_bytes / 3, kUsualSharedBytes, 64 << 10) - kSpareBytes);
  }

  Size filters() const { return groups_ * thread_.filters; }
  Size group_threads() const { return ceil_div(runs_ * rows_ * images_, thread_.runs); }
  Size threads() const { return round_up(groups_ * group_threads(), cuda::kWarpSize); }
  // The spare vector spreads a filter's weights over the banks.
  Size weight_pitch() const { return filters() + (filters() > kRunLength ? kRunLength : 0); }

  Size staged_rows(Size taps) const {
    return c_->axes[1].input_of(rows_ - 1, taps - 1) + c_->axes[1].padding + 1;
  }

  // For so many rows of the window.
  double plane_bytes(Size taps) const {
    const double inputs = real(images_ * staged_rows(taps)) * real(vectors_ * kRunLength);
    return (inputs + real(taps * c_->axes[0].taps * weight_pitch())) * real(score_bytes_);
  }

  const Convolution* c_;
  ThreadTile thread_;
  Size score_bytes_;
  Size groups_;
  Size runs_;
  Size rows_;
  Size images_;
  Size vectors_;
  std::array<Size, 5> along_;
  Size blocks_;
};

}  // namespace

std::optional<Tiling> choose_tiling(const Convolution& convolution, bool sums, Size score_bytes,
                                    std::optional<When> forced, const cuda::Device& device) {
  // Teams share the terms of few outputs, where a tile's thread would take them all.
  const bool has_few_outputs = convolution.outputs() < Size{device.multiprocessors} * kTileThreads;
  if (forced ? forced == When::kNever : has_few_outputs) return std::nullopt;
  if (convolution.terms() == 0 || !has_small_axes(convolution)) return std::nullopt;
  const ThreadTile thread = thread_tile(convolution.filters >= 4, sums, score_bytes);
  std::optional<Block> best;
  double least_cost = infinity<double>();
  const auto consider = [&](Size threads, Size runs, Size rows) {
    const Block block(convolution, thread, score_bytes, threads, runs, rows);
    if (const double cost = block.cost(device); cost < least_cost && block.fits(device)) {
      best = block;
      least_cost = cost;
    }
  };
  for (Size threads = kTileThreads; threads >= kLeastThreads; threads /= 2) {
    consider(threads, thread.runs > 1 ? 32 : 16, kTileThreads * Size{thread.runs});
  }
  // Narrow tiles of several images fill a block, where the sides of one do not divide it.
  for (const Size runs : {8, 4, 2}) consider(kTileThreads, runs, 8);
  return best ? std::optional(best->tiling(sums, device)) : std::nullopt;
}

}  // namespace tropical::conv
