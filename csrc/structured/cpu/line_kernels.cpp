// The line kernel of each dtype and semiring. See platform/cpu/isa.h.
#include "structured/cpu/line_kernel.h"

namespace tropical::cpu {

template <Isa>
LineKernel* built_in_line_kernel(const structured::ProductArrays& product) {
  LineKernel* kernel = nullptr;
  visit_type(EntryTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
    visit_reducer<T>(product.semiring, product.to.indices.data != nullptr,
                     [&]<class Reducer>(Reducer) { kernel = fold_lines<Reducer>; });
  });
  return kernel;
}

template LineKernel* built_in_line_kernel<Isa::TT_ISA>(const structured::ProductArrays&);

}  // namespace tropical::cpu
