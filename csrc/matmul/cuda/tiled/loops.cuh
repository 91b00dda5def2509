// The inner loops. Each keeps an output's best term in one word, and has:
//   start()                     the word before any term
//   reduce(best, x, y, u, v, n) takes in the terms of x with y and of u with v; n numbers the call
//   settle(best)                after a chunk, makes the word fit for improved()
//   improved(best, earlier)     whether the chunk holds the winner so far
//   score(best)                 after the last chunk
//   kUnrolledWords              as many as the instruction cache holds
#pragma once

#include "matmul/cuda/tiled/words.cuh"

namespace tropical::cuda {

// Unrolled loops take most of the build's time. A term that is a minimum competes with the maximum
// for one pipe, so the overhead of a rolled loop is free there.
template <class Words>
TT_INLINE constexpr int worth_unrolling(int words) {
  using Operation = typename Words::Operation;
  if constexpr (is_same_v<Operation, UserOperation>) {
    return Operation::kIsLight ? words : kVectorWidth<typename Words::Word>;
  } else {
    return is_same_v<Operation, Min> ? min(words, 8) : words;
  }
}

// Right for all entries, on every device.
template <class Words>
struct ExactLoop {
  using Word = typename Words::Word;
  using Score = typename Words::Score;
  static constexpr int kUnrolledWords =
      worth_unrolling<Words>(Words::kInPlace ? kShortLoop : kVectorWidth<Word>);

  typename Words::Scoring scoring;

  static __device__ Word start() { return bit_cast<Word>(lowest<typename Words::Entry>()); }
  __device__ Word reduce(Word best, Word x, Word y, Word u, Word v, int /*number*/) const {
    Score most = score(best);
#pragma unroll
    for (int lane = 0; lane < Words::kLanes; ++lane) {
      most = maximum(maximum(most, Words::term(scoring, x, y, lane)),
                     Words::term(scoring, u, v, lane));
    }
    return bit_cast<Word>(most);
  }
  static __device__ Word settle(Word best) { return best; }
  static __device__ bool improved(Word best, Word earlier) {
    return beats(score(best), score(earlier));
  }
  static __device__ Score score(Word best) { return bit_cast<Score>(best); }
};

// The bare operation and maximum. Right while no term is NaN or overflows a Score.
template <class Words, bool WithIndices>
struct PlainLoop {
  using Word = typename Words::Word;
  using Score = typename Words::Score;
  using Entry = typename Words::Entry;
  using Operation = typename Words::Operation;
  static constexpr int kUnrolledWords =
      worth_unrolling<Words>(sizeof(Entry) == sizeof(int) ? 32 : 8);

  Score carry;
  int one;  // Unknown to the compiler, so that a sum written as x * one + y stays a multiply-add.

  // A sum still lacks its carry, so it may lie below the dtype's range.
  static __device__ Word start() {
    return lowest<conditional_t<Words::kHasSentinel, Score, Entry>>();
  }
  __device__ Word reduce(Word best, Word x, Word y, Word u, Word v, int number) const {
    if constexpr (is_same_v<Entry, int> && is_same_v<Operation, Plus>) {
      // The fused add-and-maximum and the multiply-add have a pipe each. This keeps both busy.
      if (number % 3 != 0) return __vimax3_s32(best, x * one + y, u * one + v);
      return __viaddmax_s32(u, v, __viaddmax_s32(x, y, best));
    } else if constexpr (sizeof(Word) == 8 && !WithIndices) {
      return keep_larger(keep_larger(best, Operation::apply(x, y)), Operation::apply(u, v));
    } else {
#pragma unroll
      for (int lane = 0; lane < Words::kLanes; ++lane) {
        best = max(max(best, Operation::apply(Words::bare(x, lane), Words::bare(y, lane))),
                   Operation::apply(Words::bare(u, lane), Words::bare(v, lane)));
      }
      return best;
    }
  }
  // Terms that saturate are equal.
  __device__ Word settle(Word best) const {
    return Words::kLanes > 1 ? min<Score>(best, highest<Entry>() - carry) : best;
  }
  static __device__ bool improved(Word best, Word earlier) { return best > earlier; }
  __device__ Score score(Word best) const { return settle(best); }

 private:
  // Two selects read twice the registers that these predicated moves do. The gain depends on the
  // assembler updating each pair of registers in place, which it fails to do beside indices.
  __device__ Word keep_larger(Word best, Word term) const {
    const bool better = term > best;
    const auto kept = [&](int half, int later) {
      asm("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p mad.lo.s32 %0, %2, %3, 0; }"
          : "+r"(half)
          : "r"(static_cast<int>(better)), "r"(later), "r"(one));
      return half;
    };
    const auto earlier = bit_cast<double>(best);
    const auto later = bit_cast<double>(term);
    const int low = kept(__double2loint(earlier), __double2loint(later));
    const int high = kept(__double2hiint(earlier), __double2hiint(later));
    return bit_cast<Word>(__hiloint2double(high, low));
  }
};

// For a user's semiring that adds by a function, in which no term may count twice.
template <class Words>
struct SumLoop : ExactLoop<Words> {
  using Word = typename Words::Word;

  static __device__ Word start() { return bit_cast<Word>(Words::Scoring::start()); }
  __device__ Word reduce_lane(Word sum, Word x, Word y, int lane) const {
    const auto term = Words::term(this->scoring, x, y, lane);
    return bit_cast<Word>(Words::Operation::add(this->score(sum), term));
  }
  __device__ Word reduce(Word sum, Word x, Word y, Word u, Word v, int /*number*/) const {
#pragma unroll
    for (int lane = 0; lane < Words::kLanes; ++lane) {
      sum = reduce_lane(reduce_lane(sum, x, y, lane), u, v, lane);
    }
    return sum;
  }
};

// 32 terms of or_and in one instruction.
struct BitLoop {
  static constexpr int kUnrolledWords = 32;

  static __device__ int start() { return 0; }
  static __device__ int reduce(int best, int x, int y, int u, int v, int /*number*/) {
    // Left to itself the compiler builds a tree, which takes half as many instructions again.
    asm("lop3.b32 %0, %0, %1, %2, 0xf8;" : "+r"(best) : "r"(x), "r"(y));
    asm("lop3.b32 %0, %0, %1, %2, 0xf8;" : "+r"(best) : "r"(u), "r"(v));
    return best;
  }
  static __device__ int settle(int best) { return best; }
  // The last chunk to start from nothing has the first witness.
  static __device__ bool improved(int /*best*/, int earlier) { return earlier == 0; }
  static __device__ int score(int best) { return best != 0; }
};

// This loop and the next are for float32 scores of one sign. They compare bit patterns, because
// Hopper has a three-input integer maximum and no such float instruction. They rely on float
// arithmetic returning every NaN as 0x7fffffff.
//
// Right once the best score's sign bit is clear. NaN is the largest pattern, so it propagates.
template <class Words>
struct NonNegativeLoop : ExactLoop<Words> {
  static constexpr int kUnrolledWords = worth_unrolling<Words>(32);

  __device__ float reduce(float best, float x, float y, float u, float v, int /*number*/) const {
    return __int_as_float(
        max(max(__float_as_int(best), __float_as_int(Words::term(this->scoring, x, y, 0))),
            __float_as_int(Words::term(this->scoring, u, v, 0))));
  }
  static __device__ bool improved(float best, float earlier) {
    return __float_as_int(best) != __float_as_int(earlier);
  }
};

// Right while every term's sign bit is set. A term with a clear one clears the result's too, which
// gives the failure away.
template <class Words>
struct NegativeLoop : ExactLoop<Words> {
  static constexpr int kUnrolledWords = worth_unrolling<Words>(32);

  __device__ float reduce(float best, float x, float y, float u, float v, int /*number*/) const {
    return __uint_as_float(
        min(min(__float_as_uint(best), __float_as_uint(Words::term(this->scoring, x, y, 0))),
            __float_as_uint(Words::term(this->scoring, u, v, 0))));
  }
  static __device__ bool improved(float best, float earlier) { return best > earlier; }
};

// Instructions that take both 16-bit lanes of a word at once.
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
           (kIsFloat<typename Words::Lane> || !is_same_v<typename Words::Operation, Times>);
  }
#endif
  return false;
}

// Each lane keeps a maximum of its own until a chunk ends. Always right for floats. For integers,
// right while no sum overflows a lane.
template <class Words>
struct PairedLoop {
  using Score = typename Words::Score;
  using Entry = typename Words::Entry;
  using Both = Pairs<typename Words::Lane>;
  static constexpr int kUnrolledWords = worth_unrolling<Words>(32);

  Score carry;

  static __device__ int start() { return Both::kLowest; }
  static __device__ int reduce(int best, int x, int y, int u, int v, int /*number*/) {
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
    if constexpr (is_same_v<typename Words::Operation, Plus>) {
      return Both::add(x, y);
    } else if constexpr (is_same_v<typename Words::Operation, Times>) {
      return Both::multiply(x, y);
    } else {
      return Both::minimum(x, y);
    }
  }
};

// A quick loop of integer sums that adds the same number to each. All the terms of a thread's row
// share that addition.
template <class Words, class Loop>
struct BiasedLoop : Loop {
  using Word = typename Words::Word;
  static constexpr int kUnrolledWords = min(Loop::kUnrolledWords, 16);

  typename Words::Score bias;

  __device__ Word reduce(Word best, Word x, Word y, Word u, Word v, int number) const {
    return Loop::reduce(best, biased(x), y, biased(u), v, number);
  }

 private:
  __device__ Word biased(Word word) const {
    if constexpr (Words::kLanes == 2) {
      return Pairs<short>::add(word, bias * 0x10001);
    } else {
      Word sum = word + bias;
      // Keeps the compiler from moving the addition into each term.
      if constexpr (sizeof(Word) == sizeof(int)) {
        asm("" : "+r"(sum));
      } else {
        asm("" : "+l"(sum));
      }
      return sum;
    }
  }
};

}  // namespace tropical::cuda
