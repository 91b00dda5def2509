// The pruned product for every processor.
#include "steps.h"

namespace tropical::cpu::pruned {

Steps multiply_block_baseline_pruned(const Product& product) { return steps_of(product); }

}  // namespace tropical::cpu::pruned
