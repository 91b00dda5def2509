// Adds the addend to an output, and writes its value and index.
#pragma once

#include "pass.h"
#include "winner.cuh"

namespace tropical::cuda {

template <class Scoring>
class Results {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Operation = typename Scoring::Operation;

 public:
  // Offsets count from the output at `position`.
  __device__ Results(const Pass& pass, Size position)
      : pass_(pass), origin_(blockIdx.y * pass.product.outputs() + position) {}

  __device__ Results moved_by(Size offset) const {
    Results moved = *this;
    moved.origin_ += offset;
    return moved;
  }

  __device__ bool has_addend() const { return pass_.product.addend.data != nullptr; }

  __device__ const T* addend_at(Size batch, Size row, Size column) const {
    const Operand& addend = pass_.product.addend;
    return addend.template matrix<const T>(batch) + addend.offset(row, column);
  }

  __device__ Winner<Score> with_addend(Winner<Score> winner, T addend) const {
    const Score score = scoring().to_score(addend);
    if constexpr (kSums<Operation>) {
      return {Operation::add(winner.score, score), 0};
    } else {
      return beats(winner.score, score) ? winner : Winner<Score>{score, kAddendWon};
    }
  }

  // for_each(store) calls store(offset, winner, whether it exists) for each output.
  template <bool WithIndices, class ForEach>
  __device__ void store_each(const ForEach& for_each) const {
    if constexpr (kSums<Operation> && !kSame<T, Score>) {
      if (pass_.stays_wide) {
        return for_each([&](Size offset, Winner<Score> sum, bool exists) {
          if (exists) static_cast<Score*>(pass_.product.values)[origin_ + offset] = sum.score;
        });
      }
    }
    T* const values = static_cast<T*>(pass_.product.values) + origin_;
    for_each([&](Size offset, Winner<Score> winner, bool exists) {
      T* const value = values + offset;
      if (exists) *value = scoring().from_score(winner.score);
    });
    if constexpr (WithIndices) {
      pass_.product.indices.visit([&]<class Index>(Index* indices) {
        const auto first_k = static_cast<Index>(pass_.first_k + pass_.split_start());
        for_each([&](Size offset, Winner<Score> winner, bool exists) {
          const bool addend_won = winner.k == kAddendWon;
          Index index = addend_won ? kAddendWon : first_k + winner.k;
          if (!Scoring::has_winner(winner.score)) index = kNoWinner;
          Index* const target = indices + origin_ + offset;
          // An earlier pass may have written the index.
          if (exists & !(addend_won & (pass_.first_k > 0))) *target = index;
        });
      });
    }
  }

  template <bool WithIndices>
  __device__ void store(Size offset, Winner<Score> winner) const {
    store_each<WithIndices>([&](const auto& store) { store(offset, winner, true); });
  }

  // With its index, if the product has any.
  __device__ void store_as_wanted(Winner<Score> winner) const {
    pass_.product.indices.data == nullptr ? store<false>(0, winner) : store<true>(0, winner);
  }

 private:
  __device__ Scoring scoring() const { return {pass_.minimizes}; }

  const Pass& pass_;
  Size origin_;
};

}  // namespace tropical::cuda
