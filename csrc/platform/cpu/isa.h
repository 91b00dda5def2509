// The instruction sets that the CPU kernels are built for.
//
// CMakeLists.txt compiles a file of such kernels once for each, with TT_ISA as its enumerator. The
// file instantiates one function template for that value, and exports nothing else.
#pragma once

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tropical::cpu {

// A processor that runs one also runs those before it. The baseline is SSE2, or NEON on Arm.
enum class Isa : unsigned char { kBaseline, kAvx2, kAvx512 };

constexpr const char* kIsaNames[] = {"baseline", "avx2", "avx512"};

constexpr const char* name_of(Isa isa) { return kIsaNames[static_cast<int>(isa)]; }
constexpr int vector_bytes_of(Isa isa) { return 16 << static_cast<int>(isa); }

inline Isa fastest_isa() {
#ifdef __x86_64__
  // Not every compiler's __builtin_cpu_supports knows F16C.
  unsigned features[4] = {};
  __get_cpuid(1, &features[0], &features[1], &features[2], &features[3]);
  if ((features[2] & bit_F16C) != 0 && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("fma")) {
    const bool has_avx512 =
        __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    return has_avx512 ? Isa::kAvx512 : Isa::kAvx2;
  }
#endif
  return Isa::kBaseline;
}

// Returns pick<isa>().
template <class Pick>
auto for_isa([[maybe_unused]] Isa isa, const Pick& pick) {
#ifdef __x86_64__
  if (isa == Isa::kAvx512) return pick.template operator()<Isa::kAvx512>();
  if (isa == Isa::kAvx2) return pick.template operator()<Isa::kAvx2>();
#endif
  return pick.template operator()<Isa::kBaseline>();
}

}  // namespace tropical::cpu
