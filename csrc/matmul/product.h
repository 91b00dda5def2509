// A product and its backward pass as plain data. Strides count elements.
#pragma once

#include "core/index_space.h"
#include "core/scoring.h"
#include "reducers/best_with_index.h"

namespace tropical {

// Where each matrix of a batch starts. A broadcast dimension has stride 0.
struct BatchLayout : IndexSpace<1> {
  TT_INLINE Size size(int dim) const { return axes[dim].size; }
  TT_INLINE Size stride(int dim) const { return axes[dim].stride[0]; }
  TT_INLINE void append(Size size, Size stride) { IndexSpace::append(size, {stride}); }
  TT_INLINE Size offset(Size batch) const { return locate(batch)[0]; }

  // Without the dimensions that are broadcast.
  TT_INLINE BatchLayout distinct() const {
    BatchLayout result{};
    for (int dim = 0; dim < rank; ++dim) {
      if (stride(dim) != 0) result.append(size(dim), stride(dim));
    }
    return result;
  }

  // The layout of a copy in which the distinct matrices lie `step` apart.
  TT_INLINE BatchLayout packed(Size step) const {
    BatchLayout result{};
    for (int dim = 0; dim < rank; ++dim) {
      result.append(size(dim), stride(dim) == 0 ? 0 : step);
      if (stride(dim) != 0) step *= size(dim);
    }
    return result;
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
  for (int dim = 0; dim < layout.rank; step *= layout.size(dim++)) {
    (layout.stride(dim) == 0 ? split.repeats : split.distinct).append(layout.size(dim), step);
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
  void* unrounded;  // Laid out like the values: see Destination. In log, the normalizers.

  TT_INLINE bool wants_indices() const { return indices.data != nullptr; }
  // Whether it adds its terms up, and so has no winning one.
  TT_INLINE bool sums() const { return semiring == kLog || user.sums; }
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

// The rounding of a float32 sum grows with its length, so the outputs that add to one line of a
// gradient are split into parts of about this many, where memory allows.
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

template <class Visitor>
void dispatch(const Product& product, const Visitor& visit) {
  dispatch(product.dtype, product.semiring, visit);
}

template <class Visitor>
void dispatch(const Scatter& scatter, const Visitor& visit) {
  visit_type(FloatTypes{}, static_cast<int>(scatter.dtype),
             [&]<class T>(T) { visit_scoring<T>(scatter.semiring, visit); });
}

// Plans ask often, and this is quicker than building batch.distinct().
inline Size distinct_matrices(const Operand& operand) {
  Size count = 1;
  for (int dim = 0; dim < operand.batch.rank; ++dim) {
    if (operand.batch.stride(dim) != 0) count *= operand.batch.size(dim);
  }
  return count;
}

inline Size distinct_lines(const Operand& operand) {
  return distinct_matrices(operand) * operand.lines;
}

// Expanded and overlapping entries count once. Floating point cannot overflow, whatever the sizes.
inline double operand_bytes(const Product& product, const Operand& operand) {
  const double entries = real(distinct_lines(operand)) * real(product.k);
  Size last = operand.offset(operand.lines - 1, product.k - 1);
  for (int dim = 0; dim < operand.batch.rank; ++dim) {
    last += (operand.batch.size(dim) - 1) * operand.batch.stride(dim);
  }
  return min(entries, real(last + 1)) * size_of(product.dtype);
}

inline double result_bytes(const Product& product) {
  const int index_bytes = product.wants_indices() ? product.indices.bytes : 0;
  return real(product.outputs()) * (size_of(product.dtype) + index_bytes);
}

// The size of the operands and the results, which scratch memory must not exceed.
inline double product_bytes(const Product& product) {
  return operand_bytes(product, product.a) + operand_bytes(product, product.b) +
         result_bytes(product);
}

}  // namespace tropical
