// The Viterbi operator, for any backend.
#pragma once

#include <tuple>

#include "allocation.h"
#include "boxing.h"
#include "sequences.h"

namespace tropical::ops {

template <void (*Decode)(const Decoding&, const SequenceTensors&)>
std::tuple<Tensor, Tensor> viterbi(const Tensor& emissions, const Tensor& transitions,
                                   const OptionalTensor& initial, const OptionalTensor& final,
                                   const OptionalTensor& lengths) {
  const SequenceTensors tensors{emissions, transitions, initial, final, lengths};
  const Sequences sequences = as_sequences(tensors);
  const Tensor scores = allocate(emissions, {sequences.count}, emissions.scalar_type());
  const Tensor paths = allocate(emissions, {sequences.count, sequences.steps}, ScalarType::Long);
  if (sequences.count > 0) {
    Decode({sequences, scores.mutable_data_ptr(), static_cast<Size*>(paths.mutable_data_ptr())},
           tensors);
  }
  return {scores, paths};
}

}  // namespace tropical::ops
