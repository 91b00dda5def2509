// Streams the two panels of a tile through shared memory, a slab of terms at a time.
#pragma once

#include "contract/factors.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

constexpr int kPanelSlab = 16;

// Where a block's tile of Rows x Columns results lies.
template <int Rows, int Columns>
struct TileCorner {
  Size batch;
  Size row;
  Size column;

  __device__ explicit TileCorner(const contract::PanelShape& shape) {
    const auto down = static_cast<unsigned>(ceil_div(shape.rows, Rows));
    const auto across = static_cast<unsigned>(ceil_div(shape.columns, Columns));
    batch = blockIdx.x / across / down;
    row = Size{blockIdx.x / across % down} * Rows;
    column = Size{blockIdx.x % across} * Columns;
  }
};

// Copies one side of a tile, into rows that lie Pitch apart. Lines past the edge repeat the last.
template <class Real, int Threads, int Lines, int Pitch = Lines>
class PanelReader {
  static constexpr int kWidth = kVectorWidth<Real>;
  static constexpr int kLanes = Lines / kWidth;
  static constexpr int kTermsAtOnce = Threads / kLanes;

 public:
  __device__ PanelReader(const Real* first_term, Size pitch, Size first_line)
      : source_(first_term + threadIdx.x / kLanes * pitch +
                min<Size>(first_line + threadIdx.x % kLanes * kWidth, pitch - kWidth)),
        step_(kTermsAtOnce * pitch) {}

  // Starts copying the next slab. Where it has fewer terms, each word of the rest is `padding`.
  __device__ void start_slab(Real* slab, int terms, int padding = 0) {
    Real* const target = slab + threadIdx.x / kLanes * Pitch + threadIdx.x % kLanes * kWidth;
#pragma unroll
    for (int term = 0; term < kPanelSlab; term += kTermsAtOnce, source_ += step_) {
      if (terms >= kPanelSlab || term + static_cast<int>(threadIdx.x / kLanes) < terms) {
        start_copy<kWidth>(target + term * Pitch, source_);
      } else {
        *reinterpret_cast<int4*>(target + term * Pitch) = {padding, padding, padding, padding};
      }
    }
  }

  __device__ void skip_slabs(int slabs) { source_ += step_ * (kPanelSlab / kTermsAtOnce) * slabs; }

 private:
  const Real* source_;
  Size step_;
};

}  // namespace tropical::cuda
