// Rough running times in microseconds, good enough to tell which kernel suits a product.
//
// The constants were fitted to the times of 1,500 random shapes on an H100. Work is counted in
// nanoseconds of one multiprocessor.
#pragma once

#include <cmath>

#include "scratch.h"

namespace tropical::cuda {

double estimate_direct(const Product& product, const Card& card, const Plan& plan);
double estimate_staged(const Product& product, const Card& card, const Plan& plan);
double estimate_tiled(const Product& product, const Card& card, const Plan& plan);

// The blocks of the tiled kernel that run at once on a multiprocessor, as far as they count for
// speed.
Size resident_blocks(const Product& product, const Card& card, TileShape shape);

struct Cost {
  double values;
  double with_indices;

  double in(const Product& product) const {
    return product.indices.data == nullptr ? values : with_indices;
  }
};

inline Size batch_stride(const Operand& operand) {
  return operand.batch.rank > 0 ? operand.batch.strides[0] : 0;
}

// The cost of a term, where that of float32 is 1.
inline double term_weight(Dtype dtype) {
  if (size_of(dtype) == sizeof(double)) return is_float(dtype) ? 2.7 : 5;
  return dtype == Dtype::kFloat32 || dtype == Dtype::kBool ? 1 : 2.4;
}

inline double time_to_move(double bytes, const Card& card) {
  constexpr double kBytesPerMicrosecond = 21'000;  // For each multiprocessor.
  return bytes / (card.multiprocessors * kBytesPerMicrosecond);
}

// Arithmetic and memory traffic mostly overlap.
inline double time_of_launch(double work, double bytes, const Card& card) {
  constexpr double kLatency = 5;
  return kLatency + std::hypot(work / 1000 / card.multiprocessors, time_to_move(bytes, card));
}

// The part of `bytes` that one pass moves.
inline double in_pass(double bytes, const Product& product, const Plan& plan) {
  return bytes * real(plan.pass_k) / real(product.k);
}

// `pass` is the time of one pass, before its splits are merged.
inline double time_of_passes(double pass, const Product& product, const Card& card,
                             const Plan& plan) {
  constexpr double kMergeLatency = 4.5;
  if (plan.splits() > 1)
    pass += kMergeLatency + time_to_move(real(plan.splits()) * bytes_per_split(product), card);
  return pass * real(ceil_div(product.k, plan.pass_k));
}

}  // namespace tropical::cuda
