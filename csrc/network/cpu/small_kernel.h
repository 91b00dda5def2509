// The kernel for small jobs in log, with a result in each lane.
#pragma once

#include "network/cpu/tiles.h"
#include "platform/cpu/vector_exp_log.h"

namespace tropical::cpu {
namespace {

// The Site of small_jobs.h. Lanes past the last result repeat it.
template <class Number>
class SmallLanes {
  using Job = network::SmallJob;
  using Offsets = network::SmallOffsets;
  static constexpr int kCount = kLanes<Number>;

 public:
  TT_INLINE SmallLanes(const Job& job, const network::SmallAxis* axes, int first, int end)
      : job_(job), term_axes_(axes + job.result_rank), results_(min(end - first, kCount)) {
    Odometer results(axes, job.result_rank, first);
    for (int lane = 0; lane < kCount; ++lane) {
      for (int i = 0; i < 4; ++i) {
        const int offset = starts_[i][lane] = results.at.of[i];
        is_constant_[i] &= offset == starts_[i][0];
        is_contiguous_[i] &= offset == starts_[i][0] + lane;
      }
      if (lane + 1 < results_) results.advance();
    }
  }

  template <class Body>
  TT_INLINE void for_each_term(const Body& body) const {
    Odometer terms(term_axes_, job_.term_rank, 0);
    for (int k = 0; k < job_.terms; ++k, terms.advance()) body(terms.at, k);
  }

  template <class V>
  TT_INLINE V load(Job::Array array, const Offsets& at, int plane) const {
    const int i = Job::strides_of(array);
    const Number* const first = plane_of(array, plane) + at.of[i];
    if (is_contiguous_[i]) return cpu::load<Number>(first + starts_[i][0]);
    if (is_constant_[i]) return broadcast(first[starts_[i][0]]);
    V lanes{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kCount; ++lane) lanes[lane] = first[starts_[i][lane]];
    return lanes;
  }

  TT_INLINE void store(Job::Array array, int plane, Vector<Number> lanes) const {
    const int i = Job::strides_of(array);
    if (is_contiguous_[i]) return cpu::store(plane_of(array, plane) + starts_[i][0], lanes);
    for (int lane = 0; lane < results_; ++lane)
      plane_of(array, plane)[starts_[i][lane]] = lanes[lane];
  }

  template <class State, class Merge>
  static TT_INLINE State merged(State state, const Merge& /*merge*/) {
    return state;
  }

 private:
  // Goes through the points of some axes without dividing.
  class Odometer {
   public:
    TT_INLINE Odometer(const network::SmallAxis* axes, int rank, unsigned point)
        : at(point == 0 ? Offsets{} : network::locate(axes, rank, point)),
          axes_(axes),
          rank_(rank) {
      for (int axis = 0; axis < rank; ++axis) {
        places_[axis] = point == 0 ? 0 : static_cast<int>(point % axes[axis].size);
        if (point > 0) point /= axes[axis].size;
      }
    }

    TT_INLINE void advance() {
      for (int axis = 0; axis < rank_; ++axis) {
        const auto& [size, stride] = axes_[axis];
        const int steps = ++places_[axis] < size ? 1 : 1 - size;
        for (int i = 0; i < 4; ++i) at.of[i] += steps * stride.of[i];
        if (steps == 1) return;
        places_[axis] = 0;
      }
    }

    Offsets at;

   private:
    const network::SmallAxis* axes_;
    int rank_;
    int places_[Job::kMostAxes];
  };

  TT_INLINE Number* plane_of(Job::Array array, int plane) const {
    return static_cast<Number*>(job_.arrays[array]) + Size{plane} * job_.plane_strides[array];
  }

  const Job& job_;
  const network::SmallAxis* term_axes_;
  int results_;
  int starts_[4][kCount];
  bool is_constant_[4] = {true, true, true, true};
  bool is_contiguous_[4] = {true, true, true, true};
};

// A SmallKernel.
template <class Number>
void run_small_log(const network::SmallJobs& all, const network::SmallJob& job, int first,
                   int end) {
  for (; first < end; first += kLanes<Number>) {
    network::SmallLog<Vector<Number>>::run(
        all.reducer, job, SmallLanes<Number>(job, all.axes + job.first_axis, first, end));
  }
}

}  // namespace
}  // namespace tropical::cpu
