// Estimates, in cycles, how long each method takes on one core. Only their ratios matter, and only
// roughly: where two estimates are close, so are the times.
#pragma once

#include "../semiring.h"
#include "plan.h"

namespace tropical::cpu {

class Costs {
 public:
  Costs(const Product& product, int vector_bytes)
      : product_(product),
        vector_bytes_(vector_bytes),
        lanes_(vector_bytes / greater(size_of(product.dtype), 4)),
        indexed_(product.indices.data != nullptr),
        is_log_(product.semiring == kLog) {}

  double of(const Plan& plan) const {
    if (plan.method.kernel == Kernel::kPacked) return packed(plan);
    return plan.method.kernel == Kernel::kAlongK ? along_k(plan) : along_outputs(plan);
  }

 private:
  // To copy one entry of an operand into runs that it does not have. `adjacent` of them lie side by
  // side in the other direction.
  double staging(Size adjacent) const {
    return adjacent * size_of(product_.dtype) >= 16 ? 0.45 : 1.0;
  }

  // To fetch the gaps between entries along with them, as in a batch that is innermost.
  double scattered(const Operand& operand) const {
    const Size along_lines = operand.lines > 1 ? operand.line_stride : kMaxDepth;
    const Size along_k = product_.k > 1 ? operand.k_stride : kMaxDepth;
    const Size gap = lesser(along_lines, along_k);
    return gap == kMaxDepth
               ? 0
               : real(lesser<Size>(greater<Size>(gap - 1, 0) * size_of(product_.dtype), 64)) / 10;
  }

  double reading_along_k(const Operand& operand, Size lanes) const {
    if (operand.k_stride == 1 && product_.k >= lanes) return 0;
    const double padding = real(greater(lanes, product_.k)) / real(product_.k);
    return staging(operand.line_stride == 1 ? operand.lines : 1) * padding + scattered(operand);
  }

  double reading_along_lines(const Operand& operand, Size lanes) const {
    if (operand.line_stride == 1 && operand.lines >= lanes) return 0;
    const double padding = real(greater(lanes, operand.lines)) / real(operand.lines);
    return staging(operand.k_stride == 1 ? product_.k : 1) * padding + scattered(operand);
  }

  double reading_along_batches(const Operand& operand) const {
    if (operand.batch.strides[0] == 1 && operand.batch.sizes[0] >= lanes_) return 0.15;
    const bool dense = operand.k_stride == 1 || operand.line_stride == 1;
    const double padding = real(greater(lanes_, product_.batches)) / real(product_.batches);
    // Large matrices are read in pieces, and not as one stream.
    const double pieces = dense && operand.lines * product_.k > 128 ? 0.6 : 0;
    return staging(dense ? operand.lines * product_.k : 1) * padding + pieces;
  }

  double entries(const Operand& operand, const Cut& other_side) const {
    return real(product_.batches) * real(operand.lines) * real(product_.k) *
           real(other_side.parts());
  }

  // To write all results, from runs of `length` outputs that lie `stride` apart.
  double writing(Size length, Size stride) const {
    const double runs = real(product_.outputs()) / real(length);
    const double vectors = runs * real(ceil_div(length, lanes_));
    const double moves = stride == 1 && length >= lanes_
                             ? 0
                             : staging(length < 4 ? 1 : stride) + (stride > 32 ? 0.4 : 0);
    return (2 * runs + vectors + moves * real(product_.outputs())) * (indexed_ ? 2.5 : 1);
  }

  double writing(const Plan& plan) const {
    const Size columns = product_.b.lines;
    if (plan.method.lanes == Axis::kBatches)
      return writing(plan.batches.longest(), product_.a.lines * columns);
    return plan.method.lanes == Axis::kRows ? writing(plan.rows.longest(), columns)
                                            : writing(plan.columns.longest(), 1);
  }

  double packed(const Plan& plan) const {
    const Size lanes = vector_bytes_ / packed_size_of(product_.dtype);
    const Size depth = product_.dtype == Dtype::kBool ? ceil_div(product_.k, 32) : product_.k;
    const Size rows = round_up(product_.a.lines, vector_bytes_ == 64 ? kRowUnit : kRowUnit / 2);
    const Size columns = round_up(product_.b.lines, 2 * lanes);
    const double padded = real(product_.batches) * real(rows) * real(columns);
    const double slabs = real(ceil_div(depth, kSlabDepth));
    const double folding =
        padded / real(lanes) * (real(depth) * (indexed_ ? 0.85 : 0.7) + 7 * slabs);
    const double searching =
        indexed_ ? padded * lesser(6 + 2 * slabs, 16.0) +
                       real(product_.batches * columns) * real(round_up(depth, 16)) * 0.4
                 : 0;
    const double packing =
        entries(product_.a, plan.columns) * (2.5 / real(lanes) + reading_along_k(product_.a, 16)) +
        entries(product_.b, plan.rows) *
            (2.5 / real(lanes) + reading_along_lines(product_.b, 2 * lanes));
    return folding + searching + packing + writing(plan) + 600 * real(plan.blocks());
  }

  // To add one vector of terms to their sums.
  double log_of_vector() const {
    return (vector_bytes_ == 16 ? 48 : 38) * (product_.dtype == Dtype::kFloat64 ? 1.4 : 1);
  }

  double along_k(const Plan& plan) const {
    const double vectors = real(ceil_div(product_.k, lanes_));
    const double per_output = is_log_    ? 140 + log_of_vector() * vectors
                              : indexed_ ? 35 + 2.1 * vectors + lesser(vectors, 32.0)
                                         : 18 + 1.8 * vectors;
    return real(product_.outputs()) * per_output + 20 * real(product_.batches) +
           entries(product_.a, plan.columns) * reading_along_k(product_.a, lanes_) +
           entries(product_.b, plan.rows) * reading_along_k(product_.b, lanes_) + writing(plan) +
           300 * real(plan.blocks());
  }

  double along_outputs(const Plan& plan) const {
    const Operand& a = product_.a;
    const Operand& b = product_.b;
    Size length = plan.batches.longest();
    double reading = 0;
    if (plan.method.lanes == Axis::kBatches) {
      reading = entries(a, plan.columns) * reading_along_batches(a) +
                entries(b, plan.rows) * reading_along_batches(b);
    } else if (plan.method.lanes == Axis::kRows) {
      length = plan.rows.longest();
      reading = entries(a, plan.columns) * reading_along_lines(a, lanes_) +
                entries(b, plan.rows) * scattered(b);
    } else {
      length = plan.columns.longest();
      reading = entries(b, plan.rows) * reading_along_lines(b, lanes_) +
                entries(a, plan.columns) * scattered(a);
    }
    const double runs = real(product_.outputs()) / real(length);
    const Size together = is_log_ || length <= lanes_ ? 1 : 2;
    const double vectors = runs * real(together * ceil_div(length, together * lanes_));
    const double per_term = is_log_ ? log_of_vector() : indexed_ ? 3 : 1.8;
    return vectors * (real(product_.k) * per_term + 3) + 6 * runs + reading + writing(plan) +
           300 * real(plan.blocks());
  }

  const Product& product_;
  Size vector_bytes_;
  Size lanes_;
  bool indexed_;
  bool is_log_;
};

}  // namespace tropical::cpu
