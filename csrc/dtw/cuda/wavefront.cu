// A warp takes one strip, and all strips run in one launch. Each follows two tiles behind its
// neighbour, whose edge it reads from global memory, so one pair spreads over many multiprocessors.
#include "dtw/cells.h"
#include "dtw/cuda/wavefront.h"
#include "platform/cuda/launch.cuh"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {
namespace {

using dtw::kStripRows;
using dtw::kTileDiagonals;
using dtw::Span;
using dtw::Strip;
using Word = unsigned long long;

static_assert(kStripRows == kWarpSize && kTileDiagonals == kWarpSize);
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

// An edge starts as this NaN, which no strip writes. So each entry is its own flag, and needs no
// fence.
constexpr Word kPending = ~Word{0};

struct Launch {
  dtw::Job job;
  Word* tickets;  // Starts at kPending. Null if each pair is one strip.
  Word* edges;    // A row for each two neighbouring strips.
};

// A strip waits only for one with a lower number. Blocks draw their numbers as they start, so that
// one is running or done, in whatever order the device schedules them.
template <bool Backward>
__device__ __forceinline__ bool claim_strip(const Launch& launch, Strip& strip) {
  __shared__ Word ticket;
  if (threadIdx.x == 0) ticket = launch.tickets ? atomicAdd(launch.tickets, 1) + 1 : blockIdx.x;
  __syncthreads();
  const dtw::Job& job = launch.job;
  const Size number = ticket * kWarps + warp_id();
  const Size turn = number / job.batch;
  if (turn >= job.strips()) return false;
  const Size pair = number - turn * job.batch;
  strip = {job.region(pair), pair, (Backward ? job.strips() - 1 - turn : turn) * kStripRows};
  return true;
}

__device__ __forceinline__ unsigned bits_of(Span span) {
  return static_cast<unsigned>((Word{1} << span.end) - (Word{1} << span.begin));
}

// Passes values from lane to lane within a tile, and from strip to strip between tiles.
template <bool Backward>
class Relay {
 public:
  struct Shared {
    double incoming[kTileDiagonals];
    double outgoing[kTileDiagonals];
  };

  __device__ Relay(const Launch& launch, const Strip& strip, Shared& shared)
      : strip_(strip), shared_(shared) {
    const dtw::Job& job = launch.job;
    const Size edge = strip.pair * (job.strips() - 1) + strip.top / kStripRows;
    lower_ = launch.edges + edge * job.columns - (kStripRows - 1) + lane_id();
    upper_ = launch.edges + (edge - 1) * job.columns + lane_id();
  }

  // Each lane fetches the entry for one diagonal, or takes `beyond` if the edge has none.
  __device__ void await_edge(Size start, double beyond) const {
    if ((Backward ? strip_.lower_edge(start) : strip_.upper_edge(start)).holds(lane_id())) {
      const volatile Word* const source = (Backward ? lower_ : upper_) + start;
      Word word;
      while ((word = *source) == kPending) __nanosleep(20);
      beyond = bit_cast<double>(word);
    }
    shared_.incoming[lane_id()] = beyond;
    __syncwarp();
  }

  __device__ double receive(int at, double across) const {
    const double from_edge = shared_.incoming[at];
    const double from_lane =
        Backward ? __shfl_down_sync(kWholeWarp, across, 1) : __shfl_up_sync(kWholeWarp, across, 1);
    return lane_id() == (Backward ? kStripRows - 1 : 0) ? from_edge : from_lane;
  }

  __device__ void send(int at, double across) const {
    if (lane_id() == (Backward ? 0 : kStripRows - 1)) shared_.outgoing[at] = across;
  }

  __device__ void publish_edge(Size start) const {
    __syncwarp();
    if ((Backward ? strip_.upper_edge(start) : strip_.lower_edge(start)).holds(lane_id())) {
      volatile Word* const target = (Backward ? upper_ : lower_) + start;
      *target = min(bit_cast<Word>(shared_.outgoing[lane_id()]), kPending - 1);
    }
  }

 private:
  const Strip& strip_;
  Shared& shared_;
  Word* upper_;
  Word* lower_;
};

// Global memory is read and written along rows, and the wavefront takes a row in each lane. The
// odd pitch keeps both on different banks. `inside` has a bit for each diagonal of the lane's row.
template <class S>
struct Tile {
  S entries[kStripRows][kTileDiagonals + 1];

  template <class T>
  __device__ __forceinline__ void read(const T* data, const dtw::Array& array, const Strip& strip,
                                       Size start, unsigned inside) {
    const T* source = data + array.offset(strip.pair, strip.top, start + lane_id());
    T loaded[kStripRows];
    unrolled<kStripRows>([&](int row) {
      const bool is_inside = (__shfl_sync(kWholeWarp, inside, row) >> lane_id() & 1) != 0;
      loaded[row] = is_inside ? load_read_only(source) : T{};
      source += array.row_stride - array.column_stride;
    });
    if (const Size ahead = start + 2 * kTileDiagonals - 1 - lane_id();
        strip.region.holds(strip.top + lane_id(), ahead)) {
      prefetch_into_l2(data + array.offset(strip.pair, strip.top + lane_id(), ahead));
    }
    unrolled<kStripRows>([&](int row) { entries[row][lane_id()] = widen(loaded[row]); });
  }

  __device__ __forceinline__ void write(const dtw::Array& array, const Strip& strip, Size start,
                                        unsigned inside) const {
    array.visit([&]<class T>(T* data) {
      T* target = data + array.offset(strip.pair, strip.top, start + lane_id());
#pragma unroll 8
      for (int row = 0; row < kStripRows; ++row) {
        const T entry = narrow<T>(static_cast<Widened<T>>(entries[row][lane_id()]));
        if ((__shfl_sync(kWholeWarp, inside, row) >> lane_id() & 1) != 0) *target = entry;
        target += array.row_stride - array.column_stride;
      }
    });
  }
};

// Walks through a lane's steps, diagonal by diagonal.
template <class Step>
class Slots {
 public:
  __device__ Slots(const dtw::Job& job, const Strip& strip, Size diagonal)
      : pitch_(job.pitch(strip.top)),
        first_(static_cast<Step*>(job.steps) + job.first_slot(strip.pair, strip.top) + lane_id()),
        end_(first_ + job.columns * pitch_),
        next_(first_ + job.wrapped(diagonal) * pitch_) {}

  __device__ Step* next() {
    Step* const slot = next_;
    next_ += pitch_;
    if (next_ == end_) next_ = first_;
    return slot;
  }

 private:
  int pitch_;
  Step* first_;
  Step* end_;
  Step* next_;
};

// S holds the costs.
template <class S, bool Soft>
__global__ void __launch_bounds__(kThreads, 4) distances(const Launch launch) {
  using Recursion = dtw::Recursion<Scoring<Plus, double>, S>;
  using Step = conditional_t<Soft, dtw::Weights<S>, unsigned char>;
  __shared__ Tile<S> tiles[kWarps];
  __shared__ Relay<false>::Shared relayed[kWarps];
  const dtw::Job& job = launch.job;
  Strip strip;
  if (!claim_strip<false>(launch, strip)) return;
  if (strip.top >= strip.region.rows) {
    if (strip.top == 0 && lane_id() == 0) job.output.write(strip.pair, dtw::no_distance());
    return;
  }

  Tile<S>& costs = tiles[warp_id()];
  const Relay<false> relay(launch, strip, relayed[warp_id()]);
  const Recursion recursion(job.temperature);
  dtw::Lane<double> lane = Recursion::start();
  for (Size start = strip.first_diagonal(); start <= strip.last_diagonal();
       start += kTileDiagonals) {
    const unsigned inside = bits_of(strip.diagonals_of(lane_id(), start));
    job.input.visit([&]<class T>(T* data) {
      if constexpr (is_same_v<Widened<T>, S>) costs.read(data, job.input, strip, start, inside);
    });
    relay.await_edge(start, Recursion::beyond(strip, start + lane_id()));

    const unsigned kept = job.steps == nullptr ? 0 : inside;
    const int diagonals = strip.diagonals_from(start);
    Slots<Step> slots(job, strip, start);
#pragma unroll 4
    for (int at = 0; at < diagonals; ++at) {
      const double above = relay.receive(at, lane.across);
      const double cost = costs.entries[lane_id()][at];
      const bool is_inside = (inside >> at & 1) != 0;
      Step step;
      if constexpr (Soft) {
        step = recursion.soft(lane, above, cost, is_inside);
      } else {
        step = Recursion::hard(lane, above, cost, is_inside);
      }
      Step* const slot = slots.next();
      if ((kept >> at & 1) != 0) *slot = step;
      relay.send(at, lane.across);
    }
    relay.publish_edge(start);
  }
  if (strip.is_last() && lane_id() == strip.height() - 1) {
    job.output.write(strip.pair, 0 - lane.along);
  }
}

// Products with the matrix of visits, and the gradient above temperature 0. S holds the Weights.
template <class S, bool Transposed>
__global__ void __launch_bounds__(kThreads, 4) visits(const Launch launch) {
  using Weights = dtw::Weights<S>;
  constexpr int kGroup = 128 / sizeof(Weights);  // The diagonals whose loads are in flight at once.
  __shared__ Tile<double> tiles[kWarps];
  __shared__ typename Relay<Transposed>::Shared relayed[kWarps];
  const dtw::Job& job = launch.job;
  Strip strip;
  if (!claim_strip<Transposed>(launch, strip) || strip.top >= strip.region.rows) return;

  Tile<double>& amounts = tiles[warp_id()];
  const Relay<Transposed> relay(launch, strip, relayed[warp_id()]);
  const bool is_gradient = Transposed && job.task == dtw::Task::kGradient;
  const double factor = is_gradient ? job.input.read(job.input.offset(strip.pair, 0, 0)) : 1;
  dtw::Lane<double> lane{};
  for (Size turn = 0; turn < strip.tiles(); ++turn) {
    const Size start = strip.start_of(Transposed ? strip.tiles() - 1 - turn : turn);
    const unsigned inside = bits_of(strip.diagonals_of(lane_id(), start));
    const int diagonals = strip.diagonals_from(start);
    if (const Size ahead = start + (Transposed ? -kTileDiagonals : kTileDiagonals) + lane_id();
        ahead >= max<Size>(strip.first_diagonal(), 0) && ahead <= strip.last_diagonal()) {
      const auto* const line =
          static_cast<const Weights*>(job.steps) + job.slot(strip.pair, strip.top, 0, ahead);
      for (int at = 0; at < strip.height(); at += kGroup) prefetch_into_l2(line + at);
    }
    if (is_gradient) {
      unrolled<kTileDiagonals>([&](int at) { amounts.entries[lane_id()][at] = 0; });
      if (turn == 0 && strip.is_last() && lane_id() == strip.height() - 1) {
        amounts.entries[lane_id()][diagonals - 1] = 1;
      }
    } else {
      amounts.read(static_cast<const double*>(job.input.data), job.input, strip, start, inside);
    }
    relay.await_edge(start, 0);

    const int groups = (diagonals + kGroup - 1) / kGroup;
    for (int done = 0; done < groups; ++done) {
      const int first = (Transposed ? groups - 1 - done : done) * kGroup;
      Slots<const Weights> slots(job, strip, start + first);
      Weights weights[kGroup];
      unrolled<kGroup>([&](int at) {
        const Weights* const slot = slots.next();
        weights[at] = (inside >> first >> at & 1) != 0 ? *slot : Weights::unreachable();
      });
      unrolled<kGroup>([&](int count) {
        const int within = Transposed ? kGroup - 1 - count : count;
        const int at = first + within;
        double& entry = amounts.entries[lane_id()][at];
        const double received = relay.receive(at, lane.across);
        entry = dtw::scaled(dtw::visit_cell<Transposed>(lane, received, entry, weights[within]),
                            factor);
        relay.send(at, lane.across);
      });
    }
    relay.publish_edge(start);
    amounts.write(job.output, strip, start, inside);
    __syncwarp();
  }
}

// The gradient at temperature 0, into zeros. A warp follows one path back. It loads a tile of steps
// at a time, since a load for each would wait for memory. No step leads out of the region.
__global__ void __launch_bounds__(kThreads) best_paths(const dtw::Job job) {
  const Size pair = Size{blockIdx.x} * kWarps + warp_id();
  if (pair >= job.batch) return;
  const dtw::Region region = job.region(pair);
  const double factor = job.input.read(job.input.offset(pair, 0, 0));
  // Stands in for cells outside the region. Behind branches, the loads would wait for each other.
  const auto* const any_slot =
      static_cast<const unsigned char*>(job.steps) + job.first_slot(pair, 0);
  for (Size row = region.rows - 1, column = region.columns - 1; region.holds(row, column);) {
    int lane = row % kStripRows;
    const Strip strip{region, pair, row - lane};
    const Size start = max<Size>(column + lane - (kTileDiagonals - 1), 0);
    int at = column + lane - start;

    const unsigned inside = bits_of(strip.diagonals_of(lane_id(), start));
    Slots<const unsigned char> slots(job, strip, start);
    Word steps = 0;  // Two bits for each diagonal.
    unrolled<kTileDiagonals>([&](int diagonal) {
      const unsigned char* const slot = slots.next();
      const bool is_inside = (inside >> diagonal & 1) != 0;
      const int loaded = load_read_only(is_inside ? slot : any_slot);
      const int step = (loaded | (is_inside ? 0 : dtw::kUnreachable)) & 3;
      steps |= static_cast<Word>(step) << 2 * diagonal;
    });

    unsigned visited = 0;
    int step;
    do {
      step = __shfl_sync(kWholeWarp, steps, lane) >> 2 * at & 3;
      if (step == dtw::kUnreachable) break;
      if (lane == lane_id()) visited |= 1U << at;
      lane -= step == dtw::kLeft ? 0 : 1;
      at -= step == dtw::kDiagonal ? 2 : 1;
    } while (lane >= 0 && at >= 0);

    const Size origin = job.output.offset(pair, strip.top + lane_id(), start - lane_id());
    for (; visited != 0; visited &= visited - 1) {
      job.output.write(origin + __ffs(visited) - 1, factor);
    }
    if (step == dtw::kUnreachable) return;
    row = strip.top + lane;
    column = start + at - lane;
  }
}

template <class S>
auto kernel_for(const dtw::Job& job) {
  if (job.task == dtw::Task::kDistances) {
    return job.temperature > 0 ? distances<S, true> : distances<S, false>;
  }
  return job.task == dtw::Task::kVisits ? visits<S, false> : visits<S, true>;
}

}  // namespace

void run(const dtw::Job& job, const Allocate& allocate, void* stream) {
  if (job.starts_from_zeros()) {
    fill_with_zeros(job.output.data,
                    job.batch * job.output.batch_stride * size_of(job.output.dtype), stream);
  }
  if (job.task == dtw::Task::kGradient && job.temperature == 0) {
    return launch_kernel(best_paths, {ceil_div(job.batch, kWarps)}, kThreads, stream, job);
  }

  Launch launch{job};
  if (job.strips() > 1) {
    const Size bytes = (1 + job.batch * (job.strips() - 1) * job.columns) * sizeof(Word);
    launch.tickets = static_cast<Word*>(allocate(bytes));
    launch.edges = launch.tickets + 1;
    check(cudaMemsetAsync(launch.tickets, 0xff, bytes, static_cast<cudaStream_t>(stream)));
  }
  launch_kernel(job.is_double ? kernel_for<double>(job) : kernel_for<float>(job),
                {ceil_div(job.batch * job.strips(), kWarps)}, kThreads, stream, launch);
}

}  // namespace tropical::cuda
