// setup.py gives this file its instruction set.
#include "block_product.h"

void tropical::cpu::multiply_block_avx2(const Product& product, void* normalizers, Method method,
                                        const Block& block, char* scratch) {
  multiply_block(product, normalizers, method, block, scratch);
}
