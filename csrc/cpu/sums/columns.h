// An array of structs that keeps each of their words in an array of its own, for loops to
// vectorize.
#pragma once

#include <bit>
#include <utility>

#include "../../scalar.h"

namespace tropical::cpu {

template <class T, int Length>
class Columns {
  using Word = Either<(alignof(T) <= sizeof(unsigned)), unsigned, unsigned long long>;
  static constexpr size_t kWords = sizeof(T) / sizeof(Word);
  struct Words {
    Word of[kWords];
  };

 public:
  TT_INLINE T operator[](int i) const { return get(i, std::make_index_sequence<kWords>()); }
  TT_INLINE void set(int i, const T& value) {
    set(i, std::bit_cast<Words>(value), std::make_index_sequence<kWords>());
  }

 private:
  template <size_t... Place>
  TT_INLINE T get(int i, std::index_sequence<Place...> /*places*/) const {
    return std::bit_cast<T>(Words{{columns_[Place][i]...}});
  }
  template <size_t... Place>
  TT_INLINE void set(int i, const Words& words, std::index_sequence<Place...> /*places*/) {
    ((columns_[Place][i] = words.of[Place]), ...);
  }

  alignas(64) Word columns_[kWords][Length];
};

}  // namespace tropical::cpu
