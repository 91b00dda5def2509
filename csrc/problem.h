// A product and its backward pass as plain data. Strides count elements.
#pragma once

#include "dtype.h"
#include "user_terms.h"

namespace tropical {

// Where each matrix of a batch starts. Dimensions run from the innermost outwards, and a broadcast
// one has stride 0.
struct BatchLayout {
  // Every dimension has two or more entries, so no output that fits in memory needs more.
  static constexpr int kMaxRank = 40;

  int rank;
  Size sizes[kMaxRank];
  Size strides[kMaxRank];

  // Adds an outer dimension, merged with the previous one where the strides allow.
  TT_INLINE void append(Size size, Size stride) {
    if (size == 1) return;
    if (rank > 0 && stride == sizes[rank - 1] * strides[rank - 1]) {
      sizes[rank - 1] *= size;
    } else {
      sizes[rank] = size;
      strides[rank++] = stride;
    }
  }

  TT_INLINE Size count() const {
    Size count = 1;
    for (int dim = 0; dim < rank; ++dim) count *= sizes[dim];
    return count;
  }

  TT_INLINE Size offset(Size batch) const {
    if (rank <= 0) return 0;
    Size offset = 0;
    TT_KEEP_ROLLED
    for (int dim = 0; dim < rank - 1; ++dim) {
      const Size outer = batch / sizes[dim];
      offset += (batch - outer * sizes[dim]) * strides[dim];
      batch = outer;
    }
    return offset + batch * strides[rank - 1];
  }
};

// Batch numbers as distinct.offset(i) + repeats.offset(j), where i picks one of a layout's distinct
// matrices and j one of the batches that it is broadcast to.
struct BatchSplit {
  BatchLayout distinct;
  BatchLayout repeats;
};

TT_INLINE BatchSplit split_by_broadcast(const BatchLayout& layout) {
  BatchSplit split{};
  Size step = 1;
  for (int dim = 0; dim < layout.rank; step *= layout.sizes[dim++]) {
    (layout.strides[dim] == 0 ? split.repeats : split.distinct).append(layout.sizes[dim], step);
  }
  return split;
}

// A batch of matrices seen as lines of K entries: the rows of `a`, or the columns of `b`. That
// makes the two operands alike, so one piece of code serves both.
struct Operand {
  void* data;
  Size lines;
  Size line_stride;
  Size k_stride;
  BatchLayout batch;

  template <class T>
  TT_INLINE T* matrix(Size batch_index) const {
    return static_cast<T*>(data) + batch.offset(batch_index);
  }
  TT_INLINE Size offset(Size line, Size k) const { return line * line_stride + k * k_stride; }
};

constexpr Size kNoWinner = -1;
constexpr Size kAddendWon = -2;

// Contiguous winning indices. Their width is a run-time value, to spare instantiations.
struct Indices {
  void* data;  // Null when only values are wanted.
  int bytes;

  // Calls body(typed pointer to the indices).
  template <class Body>
  TT_INLINE auto visit(const Body& body) const {
    if (bytes == 8) return body(static_cast<Size*>(data));
    if (bytes == 4) return body(static_cast<int*>(data));
    return body(static_cast<short*>(data));
  }
};

// Kernels are only handed products in which no size is zero.
struct Product {
  int semiring;
  Dtype dtype;
  Size batches;
  Size k;
  Operand a;
  Operand b;
  // The `c` of addmm, whose lines are rows and whose k are columns; its data may be null. It wins
  // ties, unless the result is "no path", and may be the very memory of `values`.
  Operand addend;
  void* values;  // Contiguous: batches x a.lines x b.lines.
  Indices indices;
  UserTerms user;

  TT_INLINE Size outputs() const { return batches * a.lines * b.lines; }
  TT_INLINE Size position(Size batch, Size row, Size column) const {
    return (batch * a.lines + row) * b.lines + column;
  }

  template <class T>
  TT_INLINE T addend_of(Size position) const {
    const Size row = position / b.lines;
    return addend.matrix<const T>(row / a.lines)[addend.offset(row % a.lines, position % b.lines)];
  }

  // The same product over a range of k.
  TT_INLINE Product with_terms(Size first, Size count) const {
    Product part = *this;
    part.k = count;
    part.a.data = static_cast<char*>(a.data) + a.offset(0, first) * size_of(dtype);
    part.b.data = static_cast<char*>(b.data) + b.offset(0, first) * size_of(dtype);
    return part;
  }
};

// For a choice that a plan makes, unless it is forced.
enum class When : unsigned char { kNever, kAlways };

// The rounding of a float32 sum grows with its length, so a gradient's senders are cut into parts
// of about so many, where memory allows.
constexpr Size kLongestRunningSum = 1 << 13;

// Half of the backward pass: each output sends its gradient to the entry of one operand that took
// part in its winning term.
struct Scatter {
  int semiring;
  Dtype dtype;
  Size k;
  const void* output_gradients;  // Contiguous, like the indices.
  Indices indices;
  Operand gradient;  // Contiguous and uninitialized: the kernels write all of it.
  Operand own;       // The operand that it is the gradient of.
  Operand other;     // The operand on the other side of the product.
  bool own_is_left;
  bool deterministic;
  BatchSplit batches;  // Split by the matrix of `gradient` that they add to.
  UserTerms user;

  // The outputs that send to one line of the gradient.
  TT_INLINE Size senders() const { return batches.repeats.count() * other.lines; }
  TT_INLINE Size entries() const { return batches.distinct.count() * gradient.lines * k; }
  TT_INLINE Size outputs() const { return gradient.batch.count() * gradient.lines * other.lines; }
  TT_INLINE Size position(Size batch, Size line, Size other_line) const {
    return own_is_left ? (batch * gradient.lines + line) * other.lines + other_line
                       : (batch * other.lines + other_line) * gradient.lines + line;
  }
};

}  // namespace tropical
