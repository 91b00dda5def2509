// See matmul/log_gradients.h and platform/cpu/isa.h. Each lane of a vector takes one segment.
#include "matmul/cpu/log_gradient_kernel.h"

#include "platform/cpu/vector_exp_log.h"

namespace tropical::cpu {
namespace {

template <class S, int Terms>
class SegmentLanes {
 public:
  // Lanes past the last segment repeat it.
  SegmentLanes(const LogGradients& job, Size first, Size count)
      : job_(job), first_(first), count_(count) {
    for (Size lane = 0; lane < kLanes<S>; ++lane) {
      const auto [matrix, segment] = divide(first + min(lane, count - 1), job.segments());
      first_rows_[lane] = matrix * job.rows + segment * job.segment_rows();
      last_rows_[lane] = min(first_rows_[lane] + job.segment_rows(), (matrix + 1) * job.rows) - 1;
      const S* b = static_cast<const S*>(job.b) + matrix * job.k * job.columns;
      for (int k = 0; k < Terms; ++k) {
        for (int column = 0; column < job.columns; ++column)
          b_[column][k][lane] = k < job.k ? *b++ : 0;
      }
    }
    __builtin_memset(of_b_, 0, job.columns * sizeof of_b_[0]);
  }

  void run() {
    for (int row = 0; row < job_.segment_rows(); ++row) take_row(row);
    for (Size lane = 0; lane < count_; ++lane) {
      for (int k = 0; k < job_.k; ++k) {
        const Size first = ((first_ + lane) * job_.k + k) * job_.columns;
        for (int j = 0; j < job_.columns; ++j)
          static_cast<S*>(job_.of_b)[first + j] = of_b_[j][k][lane];
      }
    }
  }

 private:
  TT_INLINE void take_row(int number) {
    alignas(64) S entries[Terms][kLanes<S>];
    alignas(64) S gradients[kLongestNarrowSide][kLanes<S>];
    const int length = job_.k;
    const int columns = job_.columns;
    for (Size lane = 0; lane < kLanes<S>; ++lane) {
      // A segment that has ended repeats its last row, with no gradient.
      const Size row = min(first_rows_[lane] + number, last_rows_[lane]);
      const bool exists = row == first_rows_[lane] + number;
      const S* const a = static_cast<const S*>(job_.a) + row * length;
      const S* const of_outputs = static_cast<const S*>(job_.of_outputs) + row * columns;
      for (int k = 0; k < Terms; ++k) entries[k][lane] = k < length ? a[k] : -infinity<S>();
      for (int j = 0; j < columns; ++j) gradients[j][lane] = exists ? of_outputs[j] : 0;
    }

    Vector<S> x[Terms];
    Vector<S> of_x[Terms] = {};
    for (int k = 0; k < Terms; ++k) x[k] = load<S>(entries[k]);
    for (int column = 0; column < columns; ++column) {
      Vector<S> y[Terms];
      Vector<S> shares[Terms];
      for (int k = 0; k < Terms; ++k) y[k] = load<S>(b_[column][k]);
      share_gradient(x, y, load<S>(gradients[column]), shares);
      for (int k = 0; k < Terms; ++k) {
        of_x[k] += shares[k];
        store(of_b_[column][k], load<S>(of_b_[column][k]) + shares[k]);
      }
    }

    for (int k = 0; k < Terms; ++k) store(entries[k], of_x[k]);
    for (Size lane = 0; lane < count_; ++lane) {
      const Size row = first_rows_[lane] + number;
      if (row > last_rows_[lane]) continue;
      for (int k = 0; k < length; ++k)
        static_cast<S*>(job_.of_a)[row * length + k] = entries[k][lane];
    }
  }

  const LogGradients& job_;
  Size first_;
  Size count_;
  Size first_rows_[kLanes<S>];
  Size last_rows_[kLanes<S>];
  alignas(64) S b_[kLongestNarrowSide][Terms][kLanes<S>];
  alignas(64) S of_b_[kLongestNarrowSide][Terms][kLanes<S>];
};

}  // namespace

template <Isa>
void find_log_gradients(const LogGradients& job, Size first_segment, Size end_segment) {
  visit_padded_terms(job, [&]<class Padded>(Padded) {
    using S = typename Padded::Entry;
    for (Size first = first_segment; first < end_segment; first += kLanes<S>) {
      SegmentLanes<S, Padded::kCount>(job, first, min(kLanes<S>, end_segment - first)).run();
    }
  });
}

template void find_log_gradients<Isa::TT_ISA>(const LogGradients&, Size, Size);

}  // namespace tropical::cpu
