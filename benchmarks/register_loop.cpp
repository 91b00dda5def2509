// The processor's limit: independent adds and maxima that never leave the registers.
#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace {

// The chains take three quarters of the registers.
#if defined(__AVX512F__)
using Vector = __m512;
constexpr int kChains = 24;
Vector larger(Vector x, Vector y) { return _mm512_max_ps(x, y); }
#elif defined(__AVX2__)
using Vector = __m256;
constexpr int kChains = 12;
Vector larger(Vector x, Vector y) { return _mm256_max_ps(x, y); }
#elif defined(__SSE2__)
using Vector = __m128;
constexpr int kChains = 12;
Vector larger(Vector x, Vector y) { return _mm_max_ps(x, y); }
#else
using Vector __attribute__((vector_size(16))) = float;
constexpr int kChains = 24;
Vector larger(Vector x, Vector y) { return x > y ? x : y; }
#endif
constexpr long long kLanes = sizeof(Vector) / sizeof(float);

}  // namespace

extern "C" void compute_terms(long long terms) {
  Vector best[kChains] = {};
  Vector x = Vector{} + 1;  // NOLINT(misc-const-correctness): the asm writes it.
  const Vector y = Vector{} + 2;
  for (long long done = 0; done < terms; done += kChains * kLanes) {
#pragma GCC unroll 32
    for (Vector& chain : best) {
      // Emits nothing, but keeps the compiler from computing the sum once or dropping the result.
#ifdef __x86_64__
      asm volatile("" : "+v"(x), "+v"(chain));
#else
      asm volatile("" : "+w"(x), "+w"(chain));
#endif
      chain = larger(x + y, chain);
    }
  }
}
