// The processor's limit: independent adds and maxima that never leave the registers.
#include "../csrc/cpu/simd.h"

extern "C" void compute_terms(long long terms) {
  using namespace tropical::cpu;
  using S = Simd<float>;
  constexpr int kChains = kTileRows * kTileVectors;
  S::Vector best[kChains] = {};
  S::Vector x = S::broadcast(1);  // NOLINT(misc-const-correctness): the asm writes it.
  const S::Vector y = S::broadcast(2);
  for (long long done = 0; done < terms; done += kChains * S::kLanes) {
#pragma GCC unroll 32
    for (S::Vector& chain : best) {
      // Emits nothing, but keeps the compiler from computing the sum once or dropping the result.
#ifdef __x86_64__
      asm volatile("" : "+v"(x), "+v"(chain));
#else
      asm volatile("" : "+w"(x), "+w"(chain));
#endif
      chain = S::larger(x + y, chain);
    }
  }
}
