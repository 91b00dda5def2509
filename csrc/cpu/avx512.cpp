// setup.py gives this file its instruction set.
#include "block_product.h"

void tropical::cpu::multiply_block_avx512(const Product& product, Method method, const Block& block,
                                          char* scratch) {
  multiply_block(product, method, block, scratch);
}
