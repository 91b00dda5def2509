#include "alpha_loop.h"

namespace tropical::cpu {

void fill_alphas_baseline(const Sequences& sequences, Size sequence, WideMatrix& matrix,
                          double* alphas) {
  fill_alphas(sequences, sequence, matrix, alphas);
}

}  // namespace tropical::cpu
