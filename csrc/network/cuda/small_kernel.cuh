// The kernel for small jobs. A launch holds one wave, which any number of blocks share, or several,
// which one block takes in turn. A barrier between those costs far less than a launch.
#pragma once

#include "network/small_jobs.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

constexpr int kSmallThreads = 512;
constexpr int kSmallWarps = kSmallThreads / kWarpSize;

struct SmallLaunch {
  static constexpr int kMostJobs = 26;
  static constexpr int kMostAxes = 86;

  network::ChosenReducer reducer;
  int count;
  int axis_count;
  network::SmallJob jobs[kMostJobs];
  network::SmallAxis axes[kMostAxes];
};
static_assert(sizeof(SmallLaunch) <= kMostArgumentBytes);

TT_INLINE int warps_for(const network::SmallJob& job) {
  return ((job.results << job.team_bits) + kWarpSize - 1) / kWarpSize;
}

// The Site of small_jobs.h. Loads avoid the read-only cache, because the block may have written
// what they read.
class SmallThread {
  using Job = network::SmallJob;

 public:
  __device__ SmallThread(const Job& job, const network::SmallAxis* axes, int thread)
      : job_(job),
        term_axes_(axes + job.result_rank),
        result_(thread >> job.team_bits),
        member_(thread & ((1 << job.team_bits) - 1)),
        start_(network::locate(axes, job.result_rank, result_)) {}

  template <class Body>
  __device__ __forceinline__ void for_each_term(const Body& body) const {
    const int rank = job_.term_rank;
    const int terms = job_.terms;
    const int step = 1 << job_.team_bits;
#pragma unroll 1
    for (int k = member_; k < terms; k += step) body(network::locate(term_axes_, rank, k), k);
  }

  template <class T>
  __device__ __forceinline__ T load(Job::Array array, const network::SmallOffsets& at,
                                    int plane) const {
    return address<T>(array, plane)[at.of[Job::strides_of(array)]];
  }

  template <class T>
  __device__ __forceinline__ void store(Job::Array array, int plane, T entry) const {
    if (member_ == 0) *address<T>(array, plane) = entry;
  }

  __device__ void store_index(int k) const {
    if (job_.indices != nullptr) job_.indices[result_] = k;
  }

  template <class State, class Merge>
  __device__ __forceinline__ State merged(State state, const Merge& merge) const {
    const int size = 1 << job_.team_bits;
    const unsigned team = kWholeWarp >> (kWarpSize - size) << (lane_id() & -size);
    for (int gap = 1; gap < size; gap *= 2) {
      merge(state, word_by_word(state, [&](int word) { return __shfl_xor_sync(team, word, gap); }));
    }
    return state;
  }

 private:
  template <class T>
  __device__ __forceinline__ T* address(Job::Array array, int plane) const {
    return static_cast<T*>(job_.arrays[array]) + start_.of[Job::strides_of(array)] +
           plane * job_.plane_strides[array];
  }

  const Job& job_;
  const network::SmallAxis* term_axes_;
  int result_;
  int member_;
  network::SmallOffsets start_;
};

template <class Arithmetic>
__global__ void __launch_bounds__(kSmallThreads)
    small_jobs(const __grid_constant__ SmallLaunch given) {
  const SmallLaunch& launch = in_shared_memory(given);
  const int warp = blockIdx.x * kSmallWarps + warp_id();
  int next = warp;  // Of the wave's warps of work, less those of its jobs so far.
#pragma unroll 1
  for (int number = 0; number < launch.count; ++number) {
    const network::SmallJob& job = launch.jobs[number];
#pragma unroll 1
    for (; next < warps_for(job); next += gridDim.x * kSmallWarps) {
      const int thread = next * kWarpSize + lane_id();
      if (thread >> job.team_bits >= job.results) continue;
      Arithmetic::run(launch.reducer, job, SmallThread(job, launch.axes + job.first_axis, thread));
    }
    next -= warps_for(job);
    if (job.ends_wave) {
      __syncthreads();
      next = warp;
    }
  }
}

}  // namespace tropical::cuda
