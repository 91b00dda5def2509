// How to run a product on a GPU: a pure function of its sizes and strides. With it come the layout
// of its scratch memory, and the estimates of time by which a plan is chosen.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "matmul/cuda/direct.h"
#include "matmul/cuda/pruned/lists.h"
#include "matmul/cuda/staged.h"
#include "matmul/cuda/tiled/tile.h"
#include "matmul/split.h"
#include "platform/host.h"

namespace tropical::cuda {

constexpr Size kLongestPass = Size{1} << 30;

// The middle three are the direct kernel with each Patch, in that order.
enum class Kernel : unsigned char { kTiled, kStrip, kSquare, kStack, kStaged };
// kHopper lets a tile leave the exact loop where its entries allow. Every device can run it.
enum class Loop : unsigned char { kPortable, kHopper };

struct Overrides {
  std::optional<Kernel> kernel;
  std::optional<When> split;
  // Each of these implies the tiled kernel, unless another is forced.
  std::optional<Loop> loop;
  std::optional<TileShape> tile;
  std::optional<When> packing;
  // Unless this is forced, forcing any of the others switches pruning off.
  std::optional<When> pruning;
};

struct OperandPlan {
  bool pack;
  Access access;  // After packing.
};

struct TiledPlan {
  TileShape tile;
  Loop loop;
  OperandPlan a;
  OperandPlan b;
  bool vector_search;
  int fringe;     // kWidestFringe, or 0 for the kernel without one.
  unsigned tail;  // The tiles that run in quarters: see Tail.

  Size tiles_along(const Operand& operand) const {
    return pieces_of(operand.lines, tile_side(tile), fringe);
  }
  Size tiles(const Product& product) const {
    return product.batches * tiles_along(product.a) * tiles_along(product.b);
  }
};

struct PrunedPlan {
  pruning::Ladder ladder;
  double affordable_candidates;
  bool can_stage;  // Whether the device has TMA, and room for its slabs.
};

struct Plan {
  Kernel kernel;
  // K is taken in passes of this length, one after another, so that a pass's k fits an int and its
  // packed operands fit the scratch memory.
  Size pass_k;
  // Within a pass, splits of this length run side by side and are then merged.
  Size split_k;
  TiledPlan tiled;
  DirectPlan direct;
  StagedPlan staged;
  bool prunes;  // Before the tiled kernel, in each pass.
  PrunedPlan pruned;
  double microseconds;  // An estimate, for choosing among plans.

  Size splits() const { return ceil_div(pass_k, split_k); }
};

Plan choose_plan(const Product& product, const Device& device, const Overrides& overrides);
// For a device that is short of memory: a dense plan whose scratch memory fits in `most_bytes`.
Plan choose_plan_within(const Product& product, const Device& device, Size most_bytes);
// Nothing, unless the direct or the staged kernel suits the product, in one pass.
std::optional<Plan> choose_log_plan(const Product& product, const Device& device,
                                    const Overrides& overrides);

// The best plan for each kernel.
Plan plan_tiled(const Product& product, const Device& device, const Overrides& overrides,
                Size longest_pass = kLongestPass);
// `dense` itself, where pruning cannot pay.
Plan plan_pruned(const Product& product, const Device& device, const Overrides& overrides,
                 const Plan& dense);
// Nothing, if a row of `a` and a matrix of `b` do not fit in shared memory together.
std::optional<Plan> plan_staged(const Product& product, const Device& device);
Plan plan_direct(const Product& product, const Device& device, Kernel kernel,
                 std::optional<When> split);

inline Operand without_broadcast(Operand operand) {
  operand.batch = operand.batch.distinct();
  return operand;
}

inline Operand transposed(const Operand& operand, Size k) {
  return {operand.data, k, operand.k_stride, operand.line_stride, operand.batch};
}

// Whether every line is contiguous, and starts on a vector.
inline bool lies_in_vectors(const Operand& operand, Dtype dtype) {
  const auto aligned = [&](Size stride) { return stride * size_of(dtype) % kVectorBytes == 0; };
  for (int dim = 0; dim < operand.batch.rank; ++dim) {
    if (!aligned(operand.batch.stride(dim))) return false;
  }
  return operand.k_stride == 1 && aligned(operand.line_stride) &&
         reinterpret_cast<std::uintptr_t>(operand.data) % kVectorBytes == 0;
}

// The length of a packed line of k entries, in words.
inline Size packed_pitch(Dtype dtype, Size k) {
  return round_up(ceil_div(k, lanes_in_word(dtype)), kVectorBytes / widened_size(dtype));
}

// The length, in whole units, that cuts a pass into about `splits` splits. Their partial results
// may take half of the scratch memory.
inline Size split_length(const Product& product, Size pass_k, Size splits, Size unit,
                         std::optional<When> forced) {
  const double affordable = product_bytes(product) / 2 / bytes_per_split(product);
  splits = splits_unless(forced, static_cast<Size>(min(real(splits), affordable)));
  return round_up(ceil_div(pass_k, max<Size>(splits, 1)), unit);
}

// Hands out the offsets of parts of one buffer.
struct ScratchOffsets {
  Size bytes = 0;

  Size take(Size size, Size alignment = kVectorBytes) {
    const Size offset = bytes;
    bytes += round_up(size, alignment);
    return offset;
  }
};

struct ScratchLayout : ScratchOffsets {
  Size packed_a = 0;
  Size packed_b = 0;
  Size extents = 0;
  Size partials = 0;

  ScratchLayout(const Product& product, const Plan& plan) {
    if (plan.kernel == Kernel::kTiled) {
      const Size line_bytes =
          packed_pitch(product.dtype, plan.pass_k) * widened_size(product.dtype);
      if (plan.tiled.a.pack) packed_a = take(distinct_lines(product.a) * line_bytes);
      if (plan.tiled.b.pack) packed_b = take(distinct_lines(product.b) * line_bytes);
      if (needs_extents(product.dtype)) extents = take(2 * sizeof(Extent));
    }
    partials = take(Splits::scratch_bytes(product, plan.splits()));
  }
};

// The blocks of the tiled kernel that run at once on a multiprocessor, as far as they add speed.
Size resident_blocks(const Product& product, const Device& device, TileShape shape);

// The estimates of time are only good enough to tell which kernel suits a product. Their constants
// were fitted to 1,500 random shapes on an H100. Times are in microseconds, and work is in
// nanoseconds of one multiprocessor.
struct Cost {
  double values;
  double with_indices;

  double in(const Product& product) const {
    return product.wants_indices() ? with_indices : values;
  }
};

inline Size batch_stride(const Operand& operand) {
  return operand.batch.rank > 0 ? operand.batch.stride(0) : 0;
}

// The cost of a term, where that of float32 is 1.
inline double term_weight(Dtype dtype) {
  if (size_of(dtype) == sizeof(double)) return is_float(dtype) ? 2.7 : 5;
  return dtype == Dtype::kFloat32 || dtype == Dtype::kBool ? 1 : 2.4;
}

inline double time_to_move(double bytes, const Device& device) {
  constexpr double kBytesPerMicrosecond = 21'000;  // For each multiprocessor.
  return bytes / (device.multiprocessors * kBytesPerMicrosecond);
}

// Arithmetic and memory traffic mostly overlap.
inline double time_of_launch(double work, double bytes, const Device& device) {
  constexpr double kLatency = 5;
  return kLatency + std::hypot(work / 1000 / device.multiprocessors, time_to_move(bytes, device));
}

// The part of `bytes` that one pass moves.
inline double in_pass(double bytes, const Product& product, const Plan& plan) {
  return bytes * real(plan.pass_k) / real(product.k);
}

// `pass` is the time of one pass, before its splits are merged.
inline double time_of_passes(double pass, const Product& product, const Device& device,
                             const Plan& plan) {
  constexpr double kMergeLatency = 4.5;
  if (plan.splits() > 1)
    pass += kMergeLatency + time_to_move(real(plan.splits()) * bytes_per_split(product), device);
  return pass * real(ceil_div(product.k, plan.pass_k));
}

}  // namespace tropical::cuda
