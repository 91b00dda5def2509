// The inner loops. Each keeps an output's best term in one word, and has:
//   start()                     the word before any term
//   fold(best, x, y, u, v, n)   takes in the terms of x with y and of u with v; n numbers the call
//   settle(best)                after a chunk, makes the word fit for improved()
//   improved(best, earlier)     whether the chunk holds the winner so far
//   score(best)                 after the last chunk
//   kUnrolledWords              as many as the instruction cache holds
#pragma once

#include "words.cuh"

namespace tropical::cuda {

// Unrolled loops take most of the build's time. A term that is a minimum waits for the same pipe as
// the maximum, which leaves time to spare for running a loop.
template <class Words>
TT_INLINE constexpr int worth_unrolling(int words) {
  using Operation = typename Words::Operation;
  if constexpr (kSame<Operation, UserOperation>) {
    return Operation::kIsLight ? words : kVectorWidth<typename Words::Word>;
  } else {
    return kSame<Operation, Lesser> ? lesser(words, 8) : words;
  }
}

// Right for all entries, on every card.
template <class Words>
struct ExactLoop {
  using Word = typename Words::Word;
  using Score = typename Words::Score;
  static constexpr int kUnrolledWords =
      worth_unrolling<Words>(Words::kInPlace ? kShortLoop : kVectorWidth<Word>);

  typename Words::Scoring scoring;

  static __device__ Word start() { return bit_cast<Word>(lowest<typename Words::Entry>()); }
  __device__ Word fold(Word best, Word x, Word y, Word u, Word v, int /*number*/) const {
    Score most = score(best);
#pragma unroll
    for (int lane = 0; lane < Words::kLanes; ++lane) {
      most =
          larger(larger(most, Words::term(scoring, x, y, lane)), Words::term(scoring, u, v, lane));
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
  static __device__ Word start() { return lowest<Either<Words::kHasStandIn, Score, Entry>>(); }
  __device__ Word fold(Word best, Word x, Word y, Word u, Word v, int number) const {
    if constexpr (kSame<Entry, int> && kSame<Operation, Plus>) {
      // The fused add-and-maximum and the multiply-add have a pipe each. This keeps both busy.
      if (number % 3 != 0) return __vimax3_s32(best, x * one + y, u * one + v);
      return __viaddmax_s32(u, v, __viaddmax_s32(x, y, best));
    } else if constexpr (sizeof(Word) == 8 && !WithIndices) {
      return keep_larger(keep_larger(best, Operation::apply(x, y)), Operation::apply(u, v));
    } else {
#pragma unroll
      for (int lane = 0; lane < Words::kLanes; ++lane) {
        best = greater(greater(best, Operation::apply(Words::bare(x, lane), Words::bare(y, lane))),
                       Operation::apply(Words::bare(u, lane), Words::bare(v, lane)));
      }
      return best;
    }
  }
  // Terms that saturate are equal.
  __device__ Word settle(Word best) const {
    return Words::kLanes > 1 ? lesser<Score>(best, highest<Entry>() - carry) : best;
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

// 32 terms of or_and in one instruction.
struct BitLoop {
  static constexpr int kUnrolledWords = 32;

  static __device__ int start() { return 0; }
  static __device__ int fold(int best, int x, int y, int u, int v, int /*number*/) {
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

}  // namespace tropical::cuda
