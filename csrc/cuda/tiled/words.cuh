// The words that the tiled kernel reads. float32 entries are words as they stand. Every other dtype
// is packed first, as scores in lanes of a word: two of 16 bits, 32 of one bit, or one.
#pragma once

#include "../winner.cuh"
#include "arguments.h"

namespace tropical::cuda {

// Entries that are read in place are negated by the instruction that uses them, at no cost. That
// makes `Negates` a compile-time matter.
template <class Rules, bool Negates = false>
struct Words {
  using Scoring = Rules;
  using Operation = typename Scoring::Operation;
  using Entry = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Word = WordOf<Entry>;
  // int8 is widened: no instruction takes four of them.
  using Lane = Either<kSame<Entry, signed char>, short, Entry>;
  static constexpr int kLanes = lanes_in_word(kDtypeOf<Entry>);
  static constexpr bool kInPlace = kSame<Entry, float>;
  static constexpr bool kBits = kSame<Entry, Bool>;

  // In integer sums the zero changes places with a stand-in that two of can be added without
  // overflow, so that the quick loops need no rule for it.
  static constexpr bool kHasStandIn = kSame<Operation, Plus> && !kIsFloat<Entry>;
  static __device__ Score stand_in() { return lowest<Lane>() / 2; }

  static __device__ Lane to_lane(Score score) { return narrow<Lane>(exchange_zero(score)); }

  static __device__ Word join(const Lane* lanes) {
    if constexpr (kLanes == 1) {
      return lanes[0];
    } else {
      unsigned word = 0;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        using Bits = Either<kBits, unsigned char, unsigned short>;
        word |= unsigned{bit_cast<Bits>(lanes[lane])} << lane * (32 / kLanes);
      }
      return word;
    }
  }

  // With the stand-in left as it is.
  static __device__ Score bare(Word word, int lane) {
    if constexpr (kLanes == 1) {
      return Negates ? -word : word;
    } else {
      return widen(bit_cast<Lane>(static_cast<short>(word >> 16 * lane)));
    }
  }

  static __device__ Score term(Scoring scoring, Word x, Word y, int lane) {
    return scoring.term(exchange_zero(bare(x, lane)), exchange_zero(bare(y, lane)));
  }

  // `attains`, in one instruction where all NaN terms have the same bits.
  static __device__ bool accounts_for(float term, float best) {
    if constexpr (!kHasOwnLoops<Operation>) return attains(term, best);
    const unsigned relevant = best == 0 ? 0x7fffffff : 0xffffffff;
    return ((__float_as_uint(term) ^ __float_as_uint(best)) & relevant) == 0;
  }

  // If one of the words' terms attains `best`, sets `place` to `first_place` plus the first such
  // lane.
  static __device__ void search(Scoring scoring, Word x, Word y, Score best, int first_place,
                                int& place) {
    if constexpr (kBits) {
      if ((x & y) != 0) place = first_place + __ffs(x & y) - 1;
    } else if constexpr (kInPlace) {
      assign_if(accounts_for(term(scoring, x, y, 0), best), place, first_place);
    } else {
#pragma unroll
      for (int lane = kLanes - 1; lane >= 0; --lane) {
        if (attains(term(scoring, x, y, lane), best)) place = first_place + lane;
      }
    }
  }

 private:
  static __device__ Score exchange_zero(Score score) {
    if constexpr (kHasStandIn) {
      if (score == lowest<Entry>()) return stand_in();
      if (score == stand_in()) return lowest<Entry>();
    }
    return score;
  }
};

}  // namespace tropical::cuda
