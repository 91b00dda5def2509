// The Viterbi algorithm on the CPU.
#pragma once

#include "../sequences.h"
#include "kernels.h"

namespace tropical::cpu {

// For how many sequences `decode` needs room in `alphas`.
Size sequences_at_once(const Sequences& sequences, const Host& host);

void decode(const Decoding& decoding, void* alphas, int instruction_set, const Host& host);

}  // namespace tropical::cpu
