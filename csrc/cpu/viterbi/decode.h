// The Viterbi algorithm on the CPU.
#pragma once

#include "../../sequences.h"
#include "../kernels.h"

namespace tropical::cpu {

void decode(const Decoding& decoding, int instruction_set, const Host& host);

}  // namespace tropical::cpu
