// See matmul/log_gradients.h. A block stages several whole matrices, or some segments of one. For
// each column its threads leave their rows' shares in shared memory, and then add them by segments.
#include "matmul/cuda/multiply.h"
#include "platform/cuda/launch.cuh"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kSharePitch = kThreads + 8;

struct GradientsLaunch {
  LogGradients job;
  int segments;           // Of one block.
  int segments_in_round;  // Their rows have a thread each.
  Divisor blocks_in_matrix;
  SmallDivisor segment_rows;
  SmallDivisor terms;
  Size segments_in_matrix;
  bool has_whole_matrices;

  int shared_bytes() const {
    const int entry = size_of(job.dtype);
    const int rows = segments * job.segment_rows();
    const int of_b = job.k * job.columns;
    return staged_bytes(rows * job.k * entry) + staged_bytes(rows * job.columns * entry) +
           staged_bytes((has_whole_matrices ? segments : 1) * of_b * entry) +
           (segments * of_b + 2 * job.k * kSharePitch) * entry;
  }
};

struct Senders {
  int first;
  int count;

  template <class S>
  __device__ S sum(const S* shares) const {
    constexpr int kAtOnce = 8;
    const S* next = shares + first;
    S total = 0;
    int rest = count;
#pragma unroll 1
    for (; rest >= kAtOnce; rest -= kAtOnce, next += kAtOnce)
      unrolled<kAtOnce>([&](int i) { total += next[i]; });
    if (rest > 0)
      unrolled<kAtOnce - 1>([&](int i) {
        if (i < rest) total += next[i];
      });
    return total;
  }
};

template <class S>
__device__ __forceinline__ void copy_out(S* target, const S* source, unsigned count) {
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < count; i += kThreads) target[i] = source[i];
}

// Unless the terms are Padded, K is known, and so are the places of its entries.
template <class S, int Terms, bool Padded>
__global__ void __launch_bounds__(kThreads)
    find_log_gradients(const __grid_constant__ GradientsLaunch launch) {
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const LogGradients& job = launch.job;
  const int length = Padded ? job.k : Terms;
  const int columns = job.columns;
  const int segment_rows = launch.segment_rows.value();
  const int in_b = length * columns;
  const auto [group, band] = launch.blocks_in_matrix.divide(blockIdx.x);
  const Size matrix = launch.has_whole_matrices ? group * launch.segments : group;
  const Size first_segment = band * launch.segments;
  const Size first_row = matrix * job.rows + first_segment * segment_rows;
  const Size end_row = (launch.has_whole_matrices ? job.matrices : matrix + 1) * job.rows;
  const int rows = min<Size>(launch.segments * segment_rows, end_row - first_row);
  const int segments = launch.segment_rows.divide(rows + segment_rows - 1).quotient;

  unsigned char* room = shared;
  const auto staged = [&](const void* data, Size first, int count) {
    return const_cast<S*>(stage<kThreads>(room, static_cast<const S*>(data) + first, count));
  };
  S* const a = staged(job.a, first_row * length, rows * length);
  const S* const of_outputs = staged(job.of_outputs, first_row * columns, rows * columns);
  const S* const b =
      staged(job.b, matrix * in_b, (launch.has_whole_matrices ? segments : 1) * in_b);
  S* const of_b = reinterpret_cast<S*>(room);
  S* const all_shares = of_b + segments * in_b;
  await_staging();

  int buffer = 0;  // Two take turns, which spares a barrier.
#pragma unroll 1
  for (int done = 0; done < segments; done += launch.segments_in_round) {
    const int rows_done = done * segment_rows;
    const int rows_now = min(launch.segments_in_round * segment_rows, rows - rows_done);
    const int lines = min(launch.segments_in_round, segments - done) * length;
    const int row = rows_done + min<int>(threadIdx.x, rows_now - 1);
    const S* const own_b =
        b + (launch.has_whole_matrices ? launch.segment_rows.divide(row).quotient * in_b : 0);
    // The shares that add up to a line of b's gradient.
    const auto senders_of = [&](int line) {
      const auto [segment, k] = launch.terms.divide(line);
      const int first = segment * segment_rows;
      return Senders{k * kSharePitch + first, min(segment_rows, rows_now - first)};
    };
    const Senders own_senders = senders_of(threadIdx.x);
    S x[Terms];
    S of_x[Terms] = {};
    unrolled<Terms>([&](int k) { x[k] = k < length ? a[row * length + k] : -infinity<S>(); });
#pragma unroll 1
    for (int column = 0; column < columns; ++column, buffer = length * kSharePitch - buffer) {
      S y[Terms];
      S shares[Terms];
      unrolled<Terms>([&](int k) { y[k] = k < length ? own_b[k * columns + column] : 0; });
      share_gradient(x, y, of_outputs[row * columns + column], shares);
      unrolled<Terms>([&](int k) {
        of_x[k] += shares[k];
        if (k < length) all_shares[buffer + k * kSharePitch + threadIdx.x] = shares[k];
      });
      __syncthreads();
      S* const sums = of_b + done * in_b + column;
      if (threadIdx.x < lines) sums[threadIdx.x * columns] = own_senders.sum(all_shares + buffer);
#pragma unroll 1
      for (int line = threadIdx.x + kThreads; line < lines; line += kThreads) {
        sums[line * columns] = senders_of(line).sum(all_shares + buffer);
      }
    }
    unrolled<Terms>([&](int k) {
      if (k < length && threadIdx.x < rows_now) a[row * length + k] = of_x[k];
    });
  }
  __syncthreads();
  copy_out(static_cast<S*>(job.of_a) + first_row * length, a, rows * length);
  copy_out(static_cast<S*>(job.of_b) + (matrix * launch.segments_in_matrix + first_segment) * in_b,
           of_b, segments * in_b);
}

}  // namespace

void run(const LogGradients& job, const Device& device, void* stream) {
  constexpr int kBlocksPerSm = 8;
  constexpr int kWantedBytes = 20 << 10;
  constexpr int kMostSharedBytes = 48 << 10;
  GradientsLaunch launch{.job = job,
                         .segments = kThreads / job.segment_rows(),
                         .segments_in_round = kThreads / job.segment_rows(),
                         .segment_rows = SmallDivisor(job.segment_rows()),
                         .terms = SmallDivisor(job.k),
                         .segments_in_matrix = job.segments(),
                         .has_whole_matrices = job.segments() == 1};
  // A block's start takes as many instructions as a round, so it takes several if there is room.
  const Size spare_segments =
      job.matrices * job.segments() / (Size{device.multiprocessors} * kBlocksPerSm);
  const Size most_segments =
      launch.has_whole_matrices ? spare_segments : min(spare_segments, job.segments());
  while (launch.segments < most_segments && launch.shared_bytes() < kWantedBytes)
    launch.segments += launch.segments_in_round;
  while (launch.shared_bytes() > kMostSharedBytes) launch.segments = launch.segments * 3 / 4;
  launch.blocks_in_matrix = Divisor(ceil_div(job.segments(), launch.segments));
  const Size blocks = launch.has_whole_matrices ? ceil_div(job.matrices, launch.segments)
                                                : job.matrices * launch.blocks_in_matrix.value();
  visit_padded_terms(job, [&]<class Terms>(Terms) {
    using S = typename Terms::Entry;
    // float64 is bound by its exponentials either way.
    const auto kernel = job.k == Terms::kCount
                            ? find_log_gradients<S, Terms::kCount, is_same_v<S, double>>
                            : find_log_gradients<S, Terms::kCount, true>;
    launch_kernel(kernel, {blocks}, kThreads, stream, launch, launch.shared_bytes());
  });
}

}  // namespace tropical::cuda
