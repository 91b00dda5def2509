// setup.py gives this file its instruction set.
#include "steps.h"

namespace tropical::cpu::pruned {

Steps steps_for_avx2(const Product& product) { return steps_of(product); }

}  // namespace tropical::cpu::pruned
