#include "conv/cuda/tiling_plan.h"

#include <algorithm>
#include <cstdlib>

namespace tropical::conv {
namespace {

Size tune(const char* name, Size otherwise) {    // TUNE
  const char* value = std::getenv(name);         // TUNE
  return value ? std::atoll(value) : otherwise;  // TUNE
}  // TUNE

constexpr Size kMostSharedBytes = 48 << 10;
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

// With blocks of at most so many threads. Empty if not even one row of the window fits.
std::optional<Tiling> tiling_for(const Convolution& c, bool sums, Size score_bytes,
                                 int most_threads) {
  const auto& [columns, rows, depth] = c.axes;
  Tiling tiling{
      .thread = thread_tile(c.filters >= 4, sums, score_bytes),
      .slides = !sums && columns.stride == 1 && columns.dilation == 1,
      .is_padded = columns.is_padded() || rows.is_padded() || depth.is_padded(),
      .terms = static_cast<int>(c.terms()),
      .rows_between_votes = static_cast<int>(2 * ceil_div(tune("TT_VOTE", 12), columns.taps))};
  tiling.stores_vectors =
      tiling.slides && c.output_strides.along[0] == 1 && columns.outputs % kRunLength == 0;
  const Size all_groups = ceil_div(c.filters, tiling.thread.filters);
  const Size groups =
      balanced(all_groups, min<Size>(tune("TT_GROUPS", 4), most_threads / cuda::kWarpSize));
  const Size filters = groups * tiling.thread.filters;
  // The spare vector spreads a filter's weights over the banks.
  const Size weight_pitch = filters + (filters > kRunLength ? kRunLength : 0);
  const Size room = most_threads / groups * tiling.thread.runs;
  const Size widest = max(tiling.thread.runs > 1 ? tune("TT_WIDE", 32) : 16, room / rows.outputs);
  const Size runs = balanced(ceil_div(columns.outputs, kRunLength), min(widest, room));
  const Size tile_rows = balanced(rows.outputs, room / runs);
  const Size images = balanced(c.images, room / (runs * tile_rows));
  const Size group_threads = ceil_div(runs * tile_rows * images, tiling.thread.runs);

  const Size last_input =
      columns.input_of(runs * kRunLength - 1, columns.taps - 1) + columns.padding;
  const Size vectors = last_input / kRunLength + 1;
  const auto staged_rows = [&](Size taps) {
    return rows.input_of(tile_rows - 1, taps - 1) + rows.padding + 1;
  };
  const auto plane_bytes = [&](Size taps) {
    return (real(images * staged_rows(taps)) * real(vectors * kRunLength) +
            real(taps * columns.taps * weight_pitch)) *
           real(score_bytes);
  };
  // The sliding loop reads up to a vector past the last row.
  constexpr Size kSpareBytes = kRunLength * sizeof(double);
  constexpr double kRoom = kMostSharedBytes - kSpareBytes;
  if (plane_bytes(1) > kRoom) return std::nullopt;
  Size slab_rows = rows.taps;
  if (plane_bytes(slab_rows) > kRoom) {
    const double spare_rows = (kRoom - plane_bytes(1)) / (plane_bytes(2) - plane_bytes(1));
    slab_rows = balanced(rows.taps, 1 + static_cast<Size>(spare_rows));
  }
  const auto bytes = static_cast<Size>(plane_bytes(slab_rows));
  const Size planes = balanced(c.channels * depth.taps,
                               slab_rows < rows.taps ? 1 : (tune("TT_SLAB", 47) << 10) / bytes);

  if (!has_small_offsets(c, images, filters)) return std::nullopt;

  tiling.runs = small(runs);
  tiling.rows = small(tile_rows);
  tiling.images = static_cast<int>(images);
  tiling.filters = static_cast<int>(filters);
  tiling.group_threads = small(group_threads);
  tiling.threads = static_cast<int>(round_up(groups * group_threads, cuda::kWarpSize));
  tiling.slab_planes = static_cast<int>(planes);
  tiling.slab_rows = static_cast<int>(slab_rows);
  tiling.staged_vectors = small(vectors);
  tiling.staged_rows = small(staged_rows(slab_rows));
  tiling.staged_images = small(images);
  tiling.slab_terms = small(planes * slab_rows * columns.taps);
  tiling.weight_pitch = static_cast<int>(weight_pitch);
  tiling.depth_taps = divisor(depth.taps);
  tiling.shared_bytes = static_cast<int>(planes * bytes + kSpareBytes);
  const Size along[] = {ceil_div(c.filters, filters), ceil_div(columns.outputs, runs * kRunLength),
                        ceil_div(rows.outputs, tile_rows), depth.outputs, c.groups};
  tiling.blocks = ceil_div(c.images, images);
  for (int i = 0; i < 5; ++i) {
    tiling.blocks *= along[i];
    if (tiling.blocks > cuda::kMaxBlocks) return std::nullopt;
    tiling.blocks_along[i] = divisor(along[i]);
  }
  return tiling;
}

}  // namespace

std::optional<Tiling> choose_tiling(const Convolution& convolution, bool sums, Size score_bytes,
                                    std::optional<When> forced, const cuda::Device& device) {
  // Teams share the terms of few outputs, where a tile's thread would take them all.
  const bool has_few_outputs = convolution.outputs() < Size{device.multiprocessors} * kTileThreads;
  if (forced ? forced == When::kNever : has_few_outputs) return std::nullopt;
  if (convolution.terms() == 0 || !has_small_axes(convolution)) return std::nullopt;
  std::optional<Tiling> tiling;
  for (int threads = tune("TT_THREADS", kTileThreads); threads >= kLeastThreads; threads /= 2) {
    tiling = tiling_for(convolution, sums, score_bytes, threads);
    if (tiling && tiling->blocks >= Size{2} * device.multiprocessors) break;
  }
  return tiling;
}

}  // namespace tropical::conv
