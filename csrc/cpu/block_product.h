// One block of outputs, term by term.
#pragma once

#include "../dispatch.h"
#include "block.h"

namespace tropical::cpu {
namespace {

template <class Scoring>
void multiply_output(const Product& product, Scoring scoring, Size batch, Size row, Size column) {
  using T = typename Scoring::Entry;
  const T* const a = product.a.matrix<const T>(batch);
  const T* const b = product.b.matrix<const T>(batch);
  auto best = lowest<T>();
  Size winner = 0;
  if (product.addend.data != nullptr) {
    const T* const addend = product.addend.matrix<const T>(batch);
    best = scoring.to_score(addend[product.addend.offset(row, column)]);
    winner = kAddendWon;
  }
  for (Size k = 0; k < product.k; ++k) {
    const auto term = scoring.term(scoring.to_score(a[product.a.offset(row, k)]),
                                   scoring.to_score(b[product.b.offset(column, k)]));
    if (beats(term, best)) {
      best = term;
      winner = k;
    }
  }
  const Size position = product.position(batch, row, column);
  static_cast<T*>(product.values)[position] = scoring.from_score(best);
  if (product.indices.data == nullptr) return;
  product.indices.visit(
      [&](auto* indices) { indices[position] = scoring.has_winner(best) ? winner : kNoWinner; });
}

inline void multiply_block(const Product& product, const Block& block, char* /*scratch*/) {
  dispatch(product, [&](auto scoring) {
    for (Size i = 0; i < block.rows.count; ++i) {
      for (Size j = 0; j < block.columns.count; ++j) {
        multiply_output(product, scoring, block.batch, block.rows.first + i,
                        block.columns.first + j);
      }
    }
  });
}

}  // namespace
}  // namespace tropical::cpu
