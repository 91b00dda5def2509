// The pruned product for every processor.
#include "steps.h"

namespace tropical::cpu::pruned {

Steps steps_for_baseline(const Product& product) { return steps_of(product); }

}  // namespace tropical::cpu::pruned
