// One thread's share of a product, and the scratch memory it works in.
#pragma once

#include "../problem.h"

namespace tropical::cpu {

// Every instruction set's register tile divides these.
constexpr Size kRowUnit = 12;
constexpr Size kColumnUnit = 32;

// A slab of a block's rows stays in L2, and one register tile's columns in L1.
constexpr Size kMaxBlockRows = 22 * kRowUnit;
constexpr Size kMaxBlockColumns = 16 * kColumnUnit;
constexpr Size kSlabDepth = 256;
// Columns are packed this many at a time, to read whole cache lines in runs.
constexpr Size kStripColumns = 4 * kColumnUnit;
// The microkernel tracks which chunk of this many terms won.
constexpr Size kChunk = 16;
// The padding keeps the lines of a register tile in different cache sets.
constexpr Size kLinePitch = kSlabDepth + kChunk;

struct Range {
  Size first;
  Size count;
};

struct Block {
  Size batch;
  Range rows;
  Range columns;
};

// Byte offsets of the buffers for a block. Each is a multiple of 64.
struct ScratchLayout {
  Size rows = 0;
  Size strip;
  Size column_lines;
  Size scores;
  Size winners;
  Size bytes;

  TT_INLINE ScratchLayout(const Product& product, Size block_rows, Size block_columns) {
    const Size entry = size_of(product.dtype);
    const Size padded_rows = round_up(block_rows, kRowUnit);
    const Size padded_columns = round_up(block_columns, kColumnUnit);
    const bool indexed = product.indices.data != nullptr;
    strip = rows + padded_rows * kLinePitch * entry;
    column_lines = strip + lesser(padded_columns, kStripColumns) * kLinePitch * entry;
    scores = column_lines + (indexed ? kColumnUnit * kLinePitch * entry : 0);
    winners = scores + padded_rows * padded_columns * entry;
    bytes = winners + (indexed ? padded_rows * padded_columns * Size{sizeof(Size)} : 0);
  }
};

// The same source, block_product.h, compiled once for each instruction set.
using BlockKernel = void(const Product& product, const Block& block, char* scratch);
BlockKernel multiply_block_baseline;
BlockKernel multiply_block_avx2;
BlockKernel multiply_block_avx512;

}  // namespace tropical::cpu
