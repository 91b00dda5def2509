// The backward kernel for lines that fit in shared memory. A block owns a group of the gradient's
// lines and adds up their entries there, laid out as in the gradient, which it then writes once.
// Where lines are short, each thread has a private copy of its line, and needs no atomics.
#pragma once

#include "line_reader.cuh"

namespace tropical::cuda {

struct GroupPlace {
  Size first_matrix;
  Size first_line;
  int matrices;  // Those of the group's that exist.
  int lines;
};

template <class Target, class Sum>
__device__ __forceinline__ void write_sums(const ScatterLaunch& launch, const GroupPlace& place,
                                           const Sum* sums, int copies, Target* target) {
  const Operand& gradient = launch.scatter.gradient;
  const Group& group = launch.plan.group;
  const int k = static_cast<int>(launch.scatter.k);
  const int size = group.matrices * group.lines * k;
  const auto total = [&](int i) {
    Sum sum = sums[i];
#pragma unroll 1
    for (int copy = 1; copy < copies; ++copy) sum += sums[copy * size + i];
    return narrow<Target>(sum);
  };
  target += place.first_matrix * gradient.lines * k + gradient.offset(place.first_line, 0);
  if (launch.scatter.own_is_left || group.lines == gradient.lines) {
#pragma unroll 4
    for (int i = threadIdx.x; i < place.matrices * place.lines * k; i += group.threads) {
      target[i] = total(i);
    }
  } else if (const int line = threadIdx.x & (group.lines - 1); line < place.lines) {
    const int line_bits = __ffs(group.lines) - 1;
    const Size step = (group.threads >> line_bits) * gradient.lines;
    target += (threadIdx.x >> line_bits) * gradient.lines + line;
#pragma unroll 4
    for (int i = threadIdx.x; i < size; i += group.threads, target += step) *target = total(i);
  }
}

template <class Scoring, bool Private>
__global__ void __launch_bounds__(kMostGroupThreads)
    scatter_in_shared(const __grid_constant__ ScatterLaunch launch) {
  using T = typename Scoring::Entry;
  using Sum = Widened<T>;
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const Scatter& scatter = launch.scatter;
  const Group& group = launch.plan.group;
  for (int i = threadIdx.x; i < group.shared_bytes / kVectorBytes; i += group.threads) {
    reinterpret_cast<int4*>(shared)[i] = {};
  }
  __syncthreads();

  const auto [down, across] = launch.groups_in_matrix.divide(blockIdx.x);
  GroupPlace place{down * group.matrices, across * group.lines};
  place.matrices = lesser<Size>(group.matrices, launch.matrices - place.first_matrix);
  place.lines = lesser<Size>(group.lines, scatter.gradient.lines - place.first_line);

  // Neighbouring threads read neighbouring outputs: along a row for `a`, across columns for `b`.
  const bool left = scatter.own_is_left;
  const int team = 1 << group.team_bits;
  const auto [rest, slot] = launch.group_lines.divide(threadIdx.x >> (left ? group.team_bits : 0));
  const int line = static_cast<int>(slot);
  const int member = (left ? threadIdx.x : static_cast<int>(rest)) & (team - 1);
  const int matrix = static_cast<int>(rest) >> (left ? 0 : group.team_bits);
  Sum* const sums = reinterpret_cast<Sum*>(shared);
  if (matrix < place.matrices && line < place.lines) {
    const int k = static_cast<int>(scatter.k);
    Sum* const own_matrix =
        sums + ((Private ? member * group.matrices : 0) + matrix) * group.lines * k;
    LineReader<Scoring, Private>{launch,
                                 scatter.batches.distinct.offset(place.first_matrix + matrix),
                                 place.first_line + line,
                                 member,
                                 {own_matrix + line * (left ? k : 1), left ? 1 : group.lines}}
        .read();
  }
  __syncthreads();

  const int copies = Private ? team : 1;
  if (launch.partials == nullptr) {
    write_sums(launch, place, sums, copies, static_cast<T*>(scatter.gradient.data));
  } else {
    write_sums(launch, place, sums, copies,
               static_cast<Sum*>(launch.partials) + blockIdx.y * launch.entries);
  }
}

}  // namespace tropical::cuda
