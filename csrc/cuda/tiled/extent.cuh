// What packing learns of an operand's range, and whether that lets a quick loop be exact. Integers
// need it to rule out overflow, and float64 to rule out NaN.
#pragma once

#include "words.cuh"

namespace tropical::cuda {

template <class Words>
constexpr bool kNeedsExtents = needs_extents(kDtypeOf<typename Words::Entry>) &&
                               (kSame<typename Words::Entry, double> || Words::kHasStandIn ||
                                (kSame<typename Words::Operation, Times> && Words::kLanes == 1));

// Flipping these bits turns the order of signed numbers into that of unsigned ones, or its reverse.
constexpr unsigned long long kAscending = 1ULL << 63;
constexpr unsigned long long kDescending = ~kAscending;

template <class Words>
class ExtentFinder {
  using Score = typename Words::Score;
  using Number = Either<kIsFloat<Score>, int, Score>;

 public:
  __device__ void see(Score score) {
    if constexpr (kIsFloat<Score>) {
      special_ |= score != score;
      include((score == infinity<Score>()) - (score == -infinity<Score>()));
    } else if constexpr (Words::kHasStandIn) {
      const bool is_zero = score == lowest<typename Words::Entry>();
      special_ |= is_zero | (score == Words::stand_in());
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

  // Most warps bring no news, and a read costs far less than an atomic on a shared address.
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
      if constexpr (kSame<typename Words::Operation, Plus>) {
        return !special_ && a_most_ - b_least_ < 2 && b_most_ - a_least_ < 2;
      } else {
        const bool finite = (a_least_ | a_most_ | b_least_ | b_most_) == 0;
        return !special_ && (finite || kSame<typename Words::Operation, Lesser>);
      }
    } else if constexpr (Words::kHasStandIn) {
      const bool fits =
          a_least_ + b_least_ >= lowest<Lane>() && a_most_ + b_most_ + carry <= highest<Lane>();
      const bool stand_in_loses =
          lesser(a_least_, b_least_) > Words::stand_in() &&
          greater(a_most_, b_most_) + Words::stand_in() < a_least_ + b_least_;
      return fits && (!special_ || stand_in_loses);
    } else {
      return greater(-a_least_, a_most_) * greater(-b_least_, b_most_) <= highest<Lane>();
    }
  }

  // A sum below this has the stand-in in it. The loops cut sums off at the dtype's highest.
  __device__ Score least_sum(Score carry) const {
    return lesser<__int128>(a_least_ + b_least_, highest<typename Words::Entry>() - carry);
  }

 private:
  __int128 a_least_;
  __int128 a_most_;
  __int128 b_least_;
  __int128 b_most_;
  bool special_;
};

}  // namespace tropical::cuda
