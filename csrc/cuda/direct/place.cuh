// Where a thread of the direct kernel is at work.
#pragma once

#include "patches.h"

namespace tropical::cuda {

template <class T>
struct Place {
  // The first output of the patch, and its member's first term.
  const T* x;
  const T* y;
  const T* addend;
  Size position;
  Places left;  // What the team still has to do, this patch included.

  __device__ explicit Place(const DirectLaunch& launch) {
    const DirectPlan& plan = launch.plan;
    const Product& product = launch.pass.product;
    const Size number = plan.teams.item();
    const int in_run = number & ((1 << plan.run_bits) - 1);
    const auto [rest, inner] = launch.inner.divide(number >> plan.run_bits);
    const auto [slowest, outer] = launch.outer.divide(rest);
    const bool by_columns = plan.order == Order::kByColumns;
    const Size batch =
        plan.order == Order::kByBatches ? (slowest << plan.run_bits) + in_run : slowest;
    const Size row = by_columns ? inner : outer;
    const Size column = by_columns ? (outer << plan.run_bits) + in_run : inner;

    const Size k = launch.pass.split_start() + plan.teams.member();
    const T* a = product.a.matrix<const T>(batch) + product.a.offset(row, k);
    const T* b = product.b.matrix<const T>(batch) + product.b.offset(column, k);
    addend = product.addend.data == nullptr
                 ? nullptr
                 : product.addend.matrix<const T>(batch) + product.addend.offset(row, column);
    position = product.position(batch, row, column);

    const bool exists = batch < plan.batch_teams && column < plan.column_teams;
    const int batches = exists ? launch.batches.of(batch) : 0;
    const int rows = launch.rows.of(row);
    const int columns = launch.columns.of(column);
    left = arrange(plan.long_side, batches, rows, columns);
    x = plan.long_side == Axis::kColumns ? b : a;
    y = plan.long_side == Axis::kColumns ? a : b;
  }

  __device__ bool has_patch() const { return min(min(left.along, left.across), left.beyond) > 0; }

  __device__ void advance(const DirectLaunch& launch) {
    x += launch.round.x;
    y += launch.round.y;
    addend += launch.round.addend;
    position += launch.round.output;
    left.along -= launch.in_round.along;
    left.across -= launch.in_round.across;
    left.beyond -= launch.in_round.beyond;
  }
};

}  // namespace tropical::cuda
