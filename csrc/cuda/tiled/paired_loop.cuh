// The inner loop for 16-bit lanes, with instructions that take both lanes of a word at once. Each
// lane keeps a maximum of its own until a chunk ends. See loops.cuh for the interface.
#pragma once

#include "loops.cuh"

namespace tropical::cuda {

template <class Lane>
struct Pairs;

#define TT_PAIRED(name, instruction)                  \
  static __device__ int name(int x, int y) {          \
    int result;                                       \
    asm(instruction : "=r"(result) : "r"(x), "r"(y)); \
    return result;                                    \
  }

template <>
struct Pairs<Float16> {
  static constexpr int kFirstArchitecture = 800;
  static constexpr unsigned kLowest = 0xfc00fc00;
  TT_PAIRED(add, "add.rn.f16x2 %0, %1, %2;")
  TT_PAIRED(multiply, "mul.rn.f16x2 %0, %1, %2;")
  TT_PAIRED(minimum, "min.NaN.f16x2 %0, %1, %2;")
  TT_PAIRED(maximum, "max.NaN.f16x2 %0, %1, %2;")
};

// Before sm_90 bfloat16 has only a multiply-add.
template <>
struct Pairs<BFloat16> {
  static constexpr int kFirstArchitecture = 800;
  static constexpr unsigned kLowest = 0xff80ff80;
  TT_PAIRED(add, "{ .reg .b32 one; mov.b32 one, 0x3f803f80; fma.rn.bf16x2 %0, %1, one, %2; }")
  TT_PAIRED(multiply,
            "{ .reg .b32 none; mov.b32 none, 0x80008000; fma.rn.bf16x2 %0, %1, %2, none; }")
  TT_PAIRED(minimum, "min.NaN.bf16x2 %0, %1, %2;")
  TT_PAIRED(maximum, "max.NaN.bf16x2 %0, %1, %2;")
};

// The assembler fuses an add with the maximum that follows it.
template <>
struct Pairs<short> {
  static constexpr int kFirstArchitecture = 900;
  static constexpr unsigned kLowest = 0x80008000;
  TT_PAIRED(add, "add.s16x2 %0, %1, %2;")
  TT_PAIRED(minimum, "min.s16x2 %0, %1, %2;")
  TT_PAIRED(maximum, "max.s16x2 %0, %1, %2;")
};

#undef TT_PAIRED

template <class Words>
TT_INLINE constexpr bool has_paired_loop() {
#ifdef __CUDA_ARCH__
  if constexpr (Words::kLanes == 2) {
    return __CUDA_ARCH__ >= Pairs<typename Words::Lane>::kFirstArchitecture &&
           (kIsFloat<typename Words::Lane> || !kSame<typename Words::Operation, Times>);
  }
#endif
  return false;
}

// Always right for floats. For integers, right while no sum overflows a lane.
template <class Words>
struct PairedLoop {
  using Score = typename Words::Score;
  using Entry = typename Words::Entry;
  using Both = Pairs<typename Words::Lane>;
  static constexpr int kUnrolledWords = worth_unrolling<Words>(32);

  Score carry;

  static __device__ int start() { return Both::kLowest; }
  static __device__ int fold(int best, int x, int y, int u, int v, int /*number*/) {
    return Both::maximum(Both::maximum(best, terms(x, y)), terms(u, v));
  }
  __device__ int settle(int best) const {
    best = Both::maximum(best, __byte_perm(best, 0, 0x1032));
    // Terms that saturate are equal.
    if constexpr (sizeof(Entry) == 1)
      best = Both::minimum(best, (highest<Entry>() - carry) * 0x10001);
    return best;
  }
  static __device__ bool improved(int best, int earlier) {
    if constexpr (kIsFloat<Entry>) return beats(Words::bare(best, 1), Words::bare(earlier, 1));
    return best != earlier;
  }
  __device__ Score score(int best) const { return Words::bare(settle(best), 1); }

 private:
  static __device__ int terms(int x, int y) {
    if constexpr (kSame<typename Words::Operation, Plus>) {
      return Both::add(x, y);
    } else if constexpr (kSame<typename Words::Operation, Times>) {
      return Both::multiply(x, y);
    } else {
      return Both::minimum(x, y);
    }
  }
};

}  // namespace tropical::cuda
