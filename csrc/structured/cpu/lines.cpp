#include "structured/cpu/lines.h"

#include "platform/cpu/threads.h"
#include "structured/choice.h"

namespace tropical::cpu {

LineKernel* line_kernel(const structured::ProductArrays& product, bool lines_are_left, Isa isa) {
  return or_users(for_isa(isa, [&]<Isa I> { return built_in_line_kernel<I>(product); }),
                  product.user.mirrored_if(!lines_are_left), isa,
                  "fold_lines<" + structured::user_reducer_name(product) + ">");
}

}  // namespace tropical::cpu
