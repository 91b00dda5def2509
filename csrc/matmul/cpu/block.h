// One thread's share of a product, and the scratch memory it works in.
#pragma once

#include "matmul/product.h"
#include "platform/cpu/isa.h"

namespace tropical::cpu {

enum class Kernel : unsigned char { kPacked, kAlongK, kAlongOutputs };
enum class Axis : unsigned char { kBatches, kRows, kColumns };

struct Range {
  Size first;
  Size count;
};

struct Block {
  Range batches;
  Range rows;
  Range columns;
};

// One side of a product, cut into parts that differ by at most one unit.
class Partition {
 public:
  // `longest_part` is a multiple of `unit`.
  Partition(Size length, Size unit, Size longest_part)
      : length_(length),
        unit_(unit),
        units_(ceil_div(length, unit)),
        parts_(ceil_div(length, longest_part)) {}

  Size parts() const { return parts_; }
  Size longest() const { return min(ceil_div(units_, parts_) * unit_, length_); }
  bool can_refine() const { return parts_ < units_; }
  void refine() { ++parts_; }

  Range part(Size number) const {
    if (parts_ == 1) return {0, length_};
    const Size units = units_ / parts_;
    const Size longer_parts = units_ % parts_;
    const Size first = (number * units + min(number, longer_parts)) * unit_;
    return {first, min((units + (number < longer_parts ? 1 : 0)) * unit_, length_ - first)};
  }

 private:
  Size length_;
  Size unit_;
  Size units_;
  Size parts_;
};

// A kernel, and the axis along which its outputs fill vectors.
struct Method {
  Kernel kernel;
  Axis lanes;
};

// Kernels count k in 32 bits, so a longer one is always split.
constexpr Size kMaxDepth = Size{1} << 30;
// The most lanes of a vector in the narrow kernels (along k and along outputs), with AVX-512.
constexpr Size kMaxLanes = 16;
// Those kernels work on this many entries and outputs at a time, which stay in the cache.
constexpr Size kPatchEntries = 4096;
constexpr Size kMaxBlockBatches = 1024;
constexpr Size kMaxStagedLines = 64;   // Of one operand, in a block of the kernel along k.
constexpr Size kMaxPrefetches = 2048;  // Cache lines.

// The packed kernel. Every instruction set's register tile divides kRowUnit and kStripColumns.
constexpr Size kRowUnit = 12;
constexpr Size kColumnUnit = 32;
// A slab of a block's rows stays in L2, and one register tile's columns in L1.
constexpr Size kMaxBlockRows = 22 * kRowUnit;
constexpr Size kMaxBlockColumns = 16 * kColumnUnit;
constexpr Size kSlabDepth = 256;
// Columns are packed this many at a time, to read whole cache lines in runs.
constexpr Size kStripColumns = 4 * kColumnUnit;
// The padding keeps the lines of a register tile in different cache sets.
constexpr Size kLinePitch = kSlabDepth + 16;
constexpr Size kResultPitch = kStripColumns + 16;

// sizeof(Packed<T>), a score in the packed kernel.
TT_INLINE constexpr Size packed_size_of(Dtype dtype) {
  return max(size_of(dtype), is_float(dtype) || dtype == Dtype::kBool ? 4 : 2);
}

// The start of each thread's scratch memory.
struct Buffers {
  // The padding keeps equal positions of different buffers in different cache sets.
  using Buffer = char[kPatchEntries * sizeof(Size) + 576];

  alignas(64) Buffer staged[2];
  Buffer values;
  Buffer indices;
  Size batch_offsets[2][kMaxBlockBatches];
  const char* prefetches[kMaxPrefetches];
  Buffer states[2];  // One for each number of a State. A log-sum's other two follow the struct.
};

// Byte offsets of what the packed kernel keeps behind the Buffers. Each is a multiple of 64.
struct PackedLayout {
  Size rows = sizeof(Buffers);
  Size strip;
  Size column_lines;
  Size scores;
  Size winners;
  Size bytes;

  TT_INLINE PackedLayout(const Product& product, Size block_rows, Size block_columns) {
    constexpr Size kPanelBytes = 128;
    const Size score = packed_size_of(product.dtype);
    const Size padded_rows = round_up(block_rows, kRowUnit);
    const Size results = padded_rows * ceil_div(block_columns, kStripColumns) * kResultPitch;
    const bool indexed = product.wants_indices();
    strip = rows + padded_rows * kLinePitch * score;
    column_lines = strip + kStripColumns * kLinePitch * score;
    scores = column_lines + (indexed ? kPanelBytes * kLinePitch : 0);
    winners = scores + results * score;
    bytes = winners + (indexed ? results * Size{sizeof(int)} : 0);
  }
};

using BlockKernel = void(const Product& product, Method method, const Block& block, char* scratch);

// A BlockKernel, in dense_kernels.cpp.
template <Isa>
void multiply_block(const Product& product, Method method, const Block& block, char* scratch);

}  // namespace tropical::cpu
