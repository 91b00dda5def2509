// Checks the tensors of a batch of sequences, and describes them as plain data.
#pragma once

#include <optional>

#include "../sequences.h"
#include "operands.h"

namespace tropical::ops {

using OptionalTensor = std::optional<Tensor>;

// torch_tropical/_sequences.py brings a user's arguments into this form. A size may be 1 wherever
// emissions fixes it, and the number of families divides the batch.
struct SequenceTensors {
  Tensor emissions;        // batch x time x states
  Tensor transitions;      // families x (time - 1) x states x states
  OptionalTensor initial;  // batch x states
  OptionalTensor final;    // batch x states
  OptionalTensor lengths;  // batch, int64
};

Sequences as_sequences(const SequenceTensors& tensors);

}  // namespace tropical::ops
