// The epilogue of every matrix product kernel: it takes in the addend, and stores the outputs.
#pragma once

#include "matmul/cuda/pass.h"
#include "platform/cuda/device.h"
#include "reducers/all.h"

namespace tropical::cuda {

template <class Reducer>
class Epilogue {
  using Entry = typename Reducer::Entry;
  using State = typename Reducer::State;

 public:
  // Offsets count from the output at `position`.
  __device__ Epilogue(const Pass& pass, Size position)
      : pass_(pass), origin_(blockIdx.y * pass.product.outputs() + position) {}

  __device__ Reducer reducer() const { return {{pass_.minimizes}}; }

  __device__ Epilogue moved_by(Size offset) const {
    Epilogue moved = *this;
    moved.origin_ += offset;
    return moved;
  }

  __device__ bool has_addend() const { return pass_.product.addend.data != nullptr; }

  __device__ void include(State& state, Entry addend) const {
    Reducer::include(state, reducer().read(addend));
  }

  // As in reducers/reducer.h.
  template <class ForEach>
  __device__ void store_each(const ForEach& for_each) const {
    const Product& product = pass_.product;
    tropical::store_each(reducer(),
                         {product.values, product.indices, product.unrounded, pass_.first_k},
                         origin_, for_each);
  }

  __device__ void store(Size offset, const State& state) const {
    store_each([&](const auto& store) { store(offset, state, true); });
  }

 private:
  const Pass& pass_;
  Size origin_;
};

// Null if the product has no addend.
template <class T>
__device__ __forceinline__ const T* addend_at(const Product& product, Size batch, Size row,
                                              Size column) {
  const Operand& addend = product.addend;
  return addend.data == nullptr ? nullptr
                                : addend.matrix<const T>(batch) + addend.offset(row, column);
}

// For a kernel that finds a winner whether or not its index is wanted.
template <class Scoring, bool WithIndex>
__device__ __forceinline__ void store_winner(const Pass& pass, Size position,
                                             Winner<typename Scoring::Score> winner,
                                             const typename Scoring::Entry* addend) {
  const Epilogue<BestWithIndex<Scoring>> epilogue(pass, position);
  if (addend != nullptr) epilogue.include(winner, *addend);
  if (WithIndex && pass.product.wants_indices()) {
    epilogue.store(0, winner);
  } else {
    Epilogue<Best<Scoring>>(pass, position).store(0, winner.score);
  }
}

}  // namespace tropical::cuda
