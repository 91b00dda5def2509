// setup.py gives this file its instruction set.
#include "steps.h"

namespace tropical::cpu::pruned {

Steps multiply_block_avx2_pruned(const Product& product) { return steps_of(product); }

}  // namespace tropical::cpu::pruned
