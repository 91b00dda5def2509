// The backward kernel of a sparse product, and the sums of weights where it has no winners.
#include "sparse/cuda/rows.cuh"
#include "sparse/cuda/sparse.h"
#include "sparse/entry_lanes.h"
#include "structured/cuda/boxes.cuh"

namespace tropical::cuda {
namespace {

constexpr int kScatterThreads = 256;

struct RowScatter {
  sparse::Scatter scatter;
  Divisor lanes;
  Divisor rows;
};

// A thread takes one output. S is the type of the amounts.
template <class S>
__global__ void __launch_bounds__(kScatterThreads)
    scatter_through_entries(const __grid_constant__ RowScatter launch) {
  const auto& [scatter, lanes, rows] = launch;
  const auto [line, lane] = lanes.divide(Size{blockIdx.x} * kScatterThreads + threadIdx.x);
  const auto [batch, row] = rows.divide(line);
  if (batch >= scatter.layout.batches) return;
  scatter.send<S>(batch, row, lane, scatter.arrays.a.amounts != nullptr,
                  scatter.arrays.b.amounts != nullptr);
}

template <bool Transposed>
void sum_by_rows(const structured::WeightArrays& weights, const sparse::Layout& layout,
                 std::optional<When> split, const Device& device, const Allocate& allocate,
                 void* stream) {
  structured::visit_reduction<!Transposed>(
      weights, [&]<class Reduction>(std::type_identity<Reduction>, const std::string& name) {
        launch_rows<Reduction, Transposed, false>(weights, layout, nullptr, name, split, device,
                                                  allocate, stream);
      });
}

}  // namespace

void run(const sparse::Scatter& scatter, void* stream) {
  const sparse::Layout& layout = scatter.layout;
  launch_kernel(scatter.arrays.amounts_are_double ? scatter_through_entries<double>
                                                  : scatter_through_entries<float>,
                {ceil_div(layout.batches * layout.pattern.rows * layout.width, kScatterThreads)},
                kScatterThreads, stream,
                {scatter, Divisor(layout.width), Divisor(layout.pattern.rows)});
}

void run(const sparse::WeightSums& sums, std::optional<When> split, const Device& device,
         const Allocate& allocate, void* stream) {
  const auto& [arrays, layout, onto] = sums;
  if (onto == structured::Onto::kOutputs) {
    sum_by_rows<false>(arrays, layout, split, device, allocate, stream);
  } else if (onto == structured::Onto::kRight) {
    sum_by_rows<true>(arrays.mirrored(), layout, split, device, allocate, stream);
  } else {
    sum_over_boxes<false>(arrays, sparse::EntryLanes(layout), device, allocate, stream);
  }
}

}  // namespace tropical::cuda
