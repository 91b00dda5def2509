// Turns a batch that shares one operand into a single taller product, without moving any data.
//
// Only the innermost batch dimension can join the rows: any other would reorder the outputs.
#pragma once

#include <initializer_list>
#include <numeric>
#include <utility>

#include "matmul/product.h"

namespace tropical {
namespace folding {

// How many neighbouring batches use the same matrix.
inline Size shared_run(const Operand& operand) {
  const BatchLayout& batch = operand.batch;
  return batch.rank > 0 && batch.stride(0) == 0 ? batch.size(0) : 1;
}

// How many neighbouring batches have evenly spaced lines.
inline Size stacked_run(const Operand& operand) {
  const BatchLayout& batch = operand.batch;
  const bool even = operand.lines == 1 || batch.stride(0) == operand.lines * operand.line_stride;
  return batch.rank > 0 && even ? batch.size(0) : 1;
}

inline void drop_innermost(BatchLayout& batch, Size run) {
  BatchLayout rest{};
  rest.append(batch.size(0) / run, batch.stride(0) * run);
  for (int dim = 1; dim < batch.rank; ++dim) rest.append(batch.size(dim), batch.stride(dim));
  batch = rest;
}

// Makes the longest possible run of batches one batch, and returns its length.
inline Size fold(std::initializer_list<Operand*> stacked, std::initializer_list<Operand*> shared) {
  Size run = 0;
  for (const Operand* operand : stacked) run = std::gcd(run, stacked_run(*operand));
  for (const Operand* operand : shared) run = std::gcd(run, shared_run(*operand));
  if (run <= 1) return 1;
  for (Operand* operand : stacked) {
    operand->line_stride = operand->batch.stride(0) / operand->lines;
    operand->lines *= run;
    drop_innermost(operand->batch, run);
  }
  for (Operand* operand : shared) drop_innermost(operand->batch, run);
  return run;
}

inline Product with_batches_as_rows(Product product) {
  product.batches /= product.addend.data ? fold({&product.a, &product.addend}, {&product.b})
                                         : fold({&product.a}, {&product.b});
  return product;
}

// A single column lies in memory as a single row does.
inline Product with_column_as_row(Product product) {
  std::swap(product.a, product.b);
  std::swap(product.addend.line_stride, product.addend.k_stride);
  product.addend.lines = 1;
  product.user = product.user.mirrored_if(true);
  return product;
}

}  // namespace folding

inline Product folded(const Product& product) {
  if (product.batches == 1) return product;  // Spares a tiny call the copies.
  const Product taller = folding::with_batches_as_rows(product);
  if (taller.batches < product.batches || product.b.lines > 1) return taller;
  const Product mirrored = folding::with_batches_as_rows(folding::with_column_as_row(product));
  return mirrored.batches < product.batches ? mirrored : product;
}

// Never mirrored, because the left operand takes the gradient of a tie.
inline Scatter folded(Scatter scatter) {
  if (!scatter.own_is_left) {
    folding::fold({&scatter.other}, {&scatter.gradient, &scatter.own});
  } else if (folding::shared_run(scatter.gradient) == 1) {  // Lines of a gradient must not alias.
    folding::fold({&scatter.gradient, &scatter.own}, {&scatter.other});
  }
  scatter.batches = split_by_broadcast(scatter.gradient.batch);
  return scatter;
}

}  // namespace tropical
