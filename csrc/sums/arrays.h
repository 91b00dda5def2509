// The arrays that a sum reads and writes.
#pragma once

#include "log_sum.h"
#include "space.h"

namespace tropical::sums {

// Floats whose width is a run-time value, for what is touched once and not for every term.
template <class S>
struct Floats {
  void* data;
  Dtype dtype;

  TT_INLINE S operator[](Size offset) const {
    if (dtype == Dtype::kFloat16) return widen(static_cast<const Float16*>(data)[offset]);
    if (dtype == Dtype::kBFloat16) return widen(static_cast<const BFloat16*>(data)[offset]);
    return static_cast<const S*>(data)[offset];
  }

  TT_INLINE void store(Size offset, S value) const {
    if (dtype == Dtype::kFloat16) {
      static_cast<Float16*>(data)[offset] = narrow<Float16>(static_cast<float>(value));
    } else if (dtype == Dtype::kBFloat16) {
      static_cast<BFloat16*>(data)[offset] = narrow<BFloat16>(static_cast<float>(value));
    } else {
      static_cast<S*>(data)[offset] = value;
    }
  }
};

template <class T>
TT_INLINE T entry_or(const T* data, Size offset, T absent) {
  return data == nullptr ? absent : data[offset];
}

// Where the log product's results go.
template <class S>
struct Outputs {
  Floats<S> values;
  Normalizer<S>* normalizers;  // May be null.
  Floats<S> c;                 // May be null, or the very memory of the values.
  bool c_multiplies;           // Otherwise it is one more term.

  TT_INLINE void store(const Offsets& at, LogSum<S> sum) const {
    const bool has_c = c.data != nullptr;
    const S entry = has_c ? c[at[kC]] : 0;
    if (has_c && !c_multiplies) sum.add({entry, 0});
    if (normalizers != nullptr) normalizers[at[kOutput]] = sum.normalizer();
    values.store(at[kOutput], sum.normalizer().value() + (c_multiplies ? entry : 0));
  }
};

// The outputs that a real matrix product cannot serve.
struct Repairs {
  unsigned char* needed;  // By kOutput. If null, all of them.
  int* any;

  TT_INLINE bool has(const Offsets& at) const {
    return needed == nullptr || needed[at[kOutput]] != 0;
  }
  TT_INLINE bool is_empty() const { return needed != nullptr && *any == 0; }

  TT_INLINE void mark(const Offsets& at, bool is_needed) const {
    needed[at[kOutput]] = is_needed ? 1 : 0;
    if (is_needed) set_any(1);
  }

  TT_INLINE void set_any(int value) const {
#ifdef __CUDA_ARCH__
    *any = value;
#else
    if (__atomic_load_n(any, __ATOMIC_RELAXED) != value)
      __atomic_store_n(any, value, __ATOMIC_RELAXED);
#endif
  }
};

}  // namespace tropical::sums
