// The kernels for every processor: SSE2 on x86-64, NEON on Arm.
#include "block_product.h"

void tropical::cpu::multiply_block_baseline(const Product& product, void* normalizers,
                                            Method method, const Block& block, char* scratch) {
  multiply_block(product, normalizers, method, block, scratch);
}
