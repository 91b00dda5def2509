// The words that the tiled kernel reads. float32 entries are words as they stand. Every other dtype
// is packed first, as scores in lanes of a word: two of 16 bits, 32 of one bit, or one.
#pragma once

#include "matmul/cuda/tiled/tile.h"
#include "reducers/best_with_index.h"

namespace tropical::cuda {

// Entries that are read in place are negated by the instruction that uses them, at no cost. That
// makes `Negates` a compile-time matter.
template <class EntryScoring, bool Negates = false>
struct Words {
  using Scoring = EntryScoring;
  using Operation = typename Scoring::Operation;
  using Entry = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Word = WordOf<Entry>;
  // int8 is widened: no instruction takes four of them.
  using Lane = conditional_t<is_same_v<Entry, signed char>, short, Entry>;
  static constexpr int kLanes = lanes_in_word(kDtypeOf<Entry>);
  static constexpr bool kInPlace = is_same_v<Entry, float>;
  static constexpr bool kBits = is_same_v<Entry, Bool>;

  // In integer sums the semiring's zero is swapped with a sentinel that can be added to itself
  // without overflow, so that the quick loops need no special case for it. An entry that equals the
  // sentinel is slow. So it lies an arbitrary step from half the range, a common "no edge".
  static constexpr bool kHasSentinel = is_same_v<Operation, Plus> && !kIsFloat<Entry>;
  static __device__ Score sentinel() { return lowest<Lane>() / 2 + 27; }

  static __device__ Lane to_lane(Score score) { return narrow<Lane>(exchange_zero(score)); }

  static __device__ Word join(const Lane* lanes) {
    if constexpr (kLanes == 1) {
      return lanes[0];
    } else {
      unsigned word = 0;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        using Bits = Unsigned<sizeof(Lane)>;
        word |= unsigned{bit_cast<Bits>(lanes[lane])} << lane * (32 / kLanes);
      }
      return word;
    }
  }

  // Leaves the sentinel as it is.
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
    if constexpr (kHasSentinel) {
      if (score == lowest<Entry>()) return sentinel();
      if (score == sentinel()) return lowest<Entry>();
    }
    return score;
  }
};

// Whether a quick loop is exact depends on the operands' ranges, which packing measures. Integers
// need them to rule out overflow, and float64 to rule out NaN.
template <class Words>
constexpr bool kNeedsExtents =
    needs_extents(kDtypeOf<typename Words::Entry>) &&
    (is_same_v<typename Words::Entry, double> || Words::kHasSentinel ||
     (is_same_v<typename Words::Operation, Times> && Words::kLanes == 1));

// Flipping these bits turns the order of signed numbers into that of unsigned ones, or its reverse.
constexpr unsigned long long kAscending = 1ULL << 63;
constexpr unsigned long long kDescending = ~kAscending;

template <class Words>
class ExtentFinder {
  using Score = typename Words::Score;
  using Number = conditional_t<kIsFloat<Score>, int, Score>;

 public:
  __device__ void see(Score score) {
    if constexpr (kIsFloat<Score>) {
      special_ |= score != score;
      include((score == infinity<Score>()) - (score == -infinity<Score>()));
    } else if constexpr (Words::kHasSentinel) {
      const bool is_zero = score == lowest<typename Words::Entry>();
      special_ |= is_zero | (score == Words::sentinel());
      if (!is_zero) include(score);
    } else {
      include(score);
    }
  }

  // The whole warp must call this.
  __device__ void report(Extent& extent) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      least_ = min(least_, __shfl_xor_sync(kWholeWarp, least_, distance));
      most_ = max(most_, __shfl_xor_sync(kWholeWarp, most_, distance));
    }
    special_ = __any_sync(kWholeWarp, special_);
    if (threadIdx.x % kWarpSize != 0) return;
    raise(extent.least, Size{least_} ^ kDescending);
    raise(extent.most, Size{most_} ^ kAscending);
    raise(extent.special, special_);
  }

 private:
  __device__ void include(Number number) {
    least_ = min(least_, number);
    most_ = max(most_, number);
  }

  // Most warps change nothing, and a read costs far less than an atomic on a shared address.
  static __device__ void raise(unsigned long long& target, unsigned long long value) {
    if (value > __ldcg(&target)) atomicMax(&target, value);
  }

  Number least_ = highest<Number>();
  Number most_ = lowest<Number>();
  bool special_ = false;
};

template <class Words>
class Extents {
  using Score = typename Words::Score;
  using Lane = typename Words::Lane;

 public:
  __device__ explicit Extents(const Extent* both)
      : a_least_(static_cast<Size>(both[0].least ^ kDescending)),
        a_most_(static_cast<Size>(both[0].most ^ kAscending)),
        b_least_(static_cast<Size>(both[1].least ^ kDescending)),
        b_most_(static_cast<Size>(both[1].most ^ kAscending)),
        special_((both[0].special | both[1].special) != 0) {}

  __device__ bool allow_quick_loop(Score carry) const {
    if constexpr (kIsFloat<Score>) {
      if constexpr (is_same_v<typename Words::Operation, Plus>) {
        return !special_ && a_most_ - b_least_ < 2 && b_most_ - a_least_ < 2;
      } else {
        const bool finite = (a_least_ | a_most_ | b_least_ | b_most_) == 0;
        return !special_ && (finite || is_same_v<typename Words::Operation, Min>);
      }
    } else if constexpr (Words::kHasSentinel) {
      const bool fits = a_most_ + b_most_ + carry + shortfall() <= highest<Lane>() &&
                        max<__int128>(a_most_, 0) + shortfall() <= highest<Lane>() &&
                        (!special_ || shortfall() == 0);
      const bool sentinel_loses = min(a_least_, b_least_) > Words::sentinel() &&
                                  max(a_most_, b_most_) + Words::sentinel() < a_least_ + b_least_;
      return fits && (!special_ || sentinel_loses);
    } else {
      return max(-a_least_, a_most_) * max(-b_least_, b_most_) <= highest<Lane>();
    }
  }

  // What the quick loop adds to every sum, so that the lowest does not wrap.
  __device__ Score bias() const { return shortfall(); }

  // A biased sum below this includes the sentinel, or saturates to the zero. The loops cut sums off
  // at the dtype's highest.
  __device__ Score least_sum(Score carry, Score bias) const {
    const __int128 least = max<__int128>(a_least_ + b_least_, lowest<Lane>()) + bias;
    return min<__int128>(least, highest<typename Words::Entry>() - carry);
  }

 private:
  __device__ __int128 shortfall() const {
    return max<__int128>(lowest<Lane>() - a_least_ - b_least_, 0);
  }

  __int128 a_least_;
  __int128 a_most_;
  __int128 b_least_;
  __int128 b_most_;
  bool special_;
};

}  // namespace tropical::cuda
