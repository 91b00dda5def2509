// A register tile of the packed kernel: its shape, and where its operands and results lie.
#pragma once

#include "block.h"
#include "simd.h"

namespace tropical::cpu {
namespace {

// Three quarters of the registers hold scores.
constexpr Size kTileVectors = 2;
constexpr Size kTileRows = kRegisters * 3 / 4 / kTileVectors;
template <class S>
constexpr Size kTileColumns = kTileVectors * kLanes<S>;
template <class S>
constexpr Size kTileSize = kTileRows * kTileColumns<S>;
template <class S>
constexpr Size kChunk = greater<Size>(16, kLanes<S>);

template <class S>
struct TileWork {
  const S* rows;          // From pack_rows.
  const S* panel;         // From pack_columns.
  const S* column_lines;  // The panel's transpose.
  Range k;
  S* scores;     // The best so far, in rows kResultPitch apart.
  int* winners;  // Their k. May be null.
};

// Where an output's row, column and result lie.
struct Place {
  Size row;
  Size column;
  Size result;
};

TT_INLINE constexpr Place place_of(Size row, Size column) {
  return {row * kLinePitch, column * kLinePitch, row * kResultPitch + column};
}

}  // namespace
}  // namespace tropical::cpu
