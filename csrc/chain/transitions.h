// The arcs between the states of successive steps, and their scores. Strides count elements.
#pragma once

#include "core/dtype.h"

namespace tropical::chain {

// An array of float32 or float64. Its width is a run-time value, to spare instantiations.
struct Floats {
  const void* data;
  bool is_wide;

  template <class T>
  TT_INLINE const T* as() const {
    return static_cast<const T*>(data);
  }
  TT_INLINE double operator[](Size offset) const {
    return is_wide ? as<double>()[offset] : as<float>()[offset];
  }
  TT_INLINE const void* address(Size offset) const {
    return as<char>() + offset * (is_wide ? 8 : 4);
  }
};

struct Arc {
  int from;
  Size entry;  // Where its score lies, from the start of its matrix.
};

// The arcs into one state, by rising source.
struct Arcs {
  int count;
  Arc first;
  Size stride;
  const Size* sources;  // Null unless they are listed. Then each entry's number lies `listed` on.
  Size listed;
  int states;

  // A list comes from the caller, so nothing in it is trusted to be in range.
  TT_INLINE Arc operator[](int k) const {
    if (sources == nullptr) return {first.from + k, first.entry + k * stride};
    return {static_cast<int>(within(sources[k], states - 1)),
            within(sources[listed + k], listed - 1) * stride};
  }

  // Calls body(these arcs), compiled once for lists and once without. Behind a test of their own,
  // a GPU would load each arc's score only once the one before has come.
  template <class Body>
  TT_INLINE auto hoisting_test(const Body& body) const {
    return sources == nullptr ? body(Arcs{count, first, stride, nullptr}) : body(*this);
  }

  static TT_INLINE Size within(Size x, Size last) { return max<Size>(min(x, last), 0); }
};

enum class Pattern : unsigned char { kDense, kBanded, kListed };

// A band is a strided matrix too, of which only some diagonals exist.
struct Transitions {
  Floats scores;
  Pattern pattern;
  int states;
  Size sharers;  // So many consecutive sequences form a family, which has the same matrices.
  Size family_stride;
  Size step_stride;
  Size origin;       // Where the score from state 0 to state 0 would lie.
  Size from_stride;  // For listed arcs, both strides are that of their scores.
  Size to_stride;
  int lowest_offset;  // An arc's offset is its target less its source.
  int highest_offset;
  // Each has states + 1 starts, then the arcs' other ends, and then the numbers of their scores.
  const Size* lists_by_target;
  const Size* lists_by_source;
  Size listed;

  TT_INLINE bool varies_in_time() const { return step_stride != 0; }
  TT_INLINE int diagonals() const { return max(highest_offset - lowest_offset + 1, 0); }

  // The matrix that leads to a step.
  TT_INLINE Size matrix(Size family, Size step) const {
    return family * family_stride + (step - 1) * step_stride;
  }

  TT_INLINE Size entry(int from, int to) const {
    return origin + from * from_stride + to * to_stride;
  }

  TT_INLINE Arcs into(int to) const {
    if (pattern == Pattern::kListed) {
      const Size begin = Arcs::within(lists_by_target[to], listed);
      const Size end = Arcs::within(lists_by_target[to + 1], listed);
      return {static_cast<int>(max<Size>(end - begin, 0)), {},     to_stride,
              lists_by_target + states + 1 + begin,        listed, states};
    }
    const int first = max(to - highest_offset, 0);
    const int last = min(to - lowest_offset, states - 1);
    return {max(last - first + 1, 0), {first, entry(first, to)}, from_stride, nullptr, 0, states};
  }

  // The arc's entry, or -1 if there is no such arc.
  TT_INLINE Size find(int from, int to) const {
    if (pattern != Pattern::kListed) {
      return to - from >= lowest_offset && to - from <= highest_offset ? entry(from, to) : -1;
    }
    const Arcs arcs = into(to);
    for (int begin = 0, end = arcs.count; begin < end;) {
      const int middle = begin + (end - begin) / 2;
      const Arc arc = arcs[middle];
      if (arc.from == from) return arc.entry;
      arc.from < from ? begin = middle + 1 : end = middle;
    }
    return -1;
  }

  TT_INLINE double score(Size matrix, int from, int to) const {
    const Size entry = find(from, to);
    return entry < 0 ? lowest<double>() : scores[matrix + entry];
  }

  // With every arc turned round.
  TT_INLINE Transitions reversed() const {
    Transitions turned = *this;
    turned.from_stride = to_stride;
    turned.to_stride = from_stride;
    turned.lowest_offset = -highest_offset;
    turned.highest_offset = -lowest_offset;
    turned.lists_by_target = lists_by_source;
    turned.lists_by_source = lists_by_target;
    return turned;
  }

  // Of a state, on average.
  double arcs() const {
    return pattern == Pattern::kListed ? real(listed) / states : min(diagonals(), states);
  }
};

}  // namespace tropical::chain
