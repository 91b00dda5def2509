// A structured product takes only some of the terms a ⊗ b: those in a window, or on the entries of
// a sparse matrix. These are the arrays of its three jobs, apart from the structure that picks
// them.
#pragma once

#include "contract/reduction.h"
#include "core/semiring.h"

namespace tropical::structured {

struct ProductArrays {
  int semiring;
  Dtype dtype;
  UserTerms user;
  double zero;  // The value of an output that has no terms.
  const void* a;
  const void* b;
  const void* addend;  // May be null.
  Destination to;

  TT_INLINE bool sums() const { return semiring == kLog || user.sums; }
};

// The arrays of contract/log_reductions.h's sums of weights. All are contiguous.
struct WeightArrays {
  Dtype dtype;
  UserTerms user;
  const void* a;
  const void* b;
  const void* normalizers;
  const void* x;
  const void* y;
  const void* z;
  void* result;

  // With a and b exchanged.
  TT_INLINE WeightArrays mirrored() const {
    return {dtype, user.mirrored_if(true), b, a, normalizers, y, x, z, result};
  }
};

// What a sum of weights has an entry for.
enum class Onto : unsigned char { kLeft, kRight, kOutputs };

// One operand's half of the backward pass: each output adds its amount to the entry of that operand
// in its winning term.
struct Gradient {
  const void* amounts;  // Floats or doubles. Null if this half is not wanted.
  void* sums;           // They start at zero.
  bool sums_are_double;

  template <class S>
  TT_INLINE S amount(Size offset) const {
    return static_cast<const S*>(amounts)[offset];
  }

  // Threads of the CPU must not share an entry.
  template <class S>
  TT_INLINE void add(Size offset, S amount) const {
    sums_are_double ? add_to(static_cast<double*>(sums) + offset, static_cast<double>(amount))
                    : add_to(static_cast<float*>(sums) + offset, static_cast<float>(amount));
  }

 private:
  template <class S>
  static TT_INLINE void add_to(S* sum, S amount) {
#ifdef __CUDA_ARCH__
    atomicAdd(sum, amount);
#else
    *sum += amount;
#endif
  }
};

struct ScatterArrays {
  bool amounts_are_double;
  Indices indices;  // They come from the caller, and may hold anything.
  Gradient a;
  Gradient b;
};

TT_INLINE Size number_at(const Indices& numbers, Size offset) {
  return numbers.visit([&](const auto* typed) { return static_cast<Size>(typed[offset]); });
}

// Where a term lies in the arrays of contract/reduction.h, and its k as one more.
constexpr int kIndex = kY + 1;
using Place = Offsets<kIndex + 1>;

TT_INLINE Place place_of(Size a, Size b, Size output, Size addend, Size k) {
  return {{a, b, output, addend, a, b, k}};
}

// Room for the State of any reduction, since the host does not know that of a user.
TT_INLINE Size most_state_bytes(Dtype dtype) { return Size{4} * widened_size(dtype); }

// The numbers from `begin` up to `end`.
struct Interval {
  Size begin;
  Size end;

  TT_INLINE Size count() const { return max<Size>(end - begin, 0); }
  TT_INLINE bool has(Size number) const { return begin <= number && number < end; }
};

}  // namespace tropical::structured
