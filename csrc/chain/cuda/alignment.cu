// The kernels of chain/alignment.h.
//
// A warp owns a strip of states, four to a lane, with their alphas and arcs in registers. Paths
// only move to higher states, so a strip needs nothing but the last two alphas of the strip before
// it. It gets those a chunk of steps at a time. The strips thus form a pipeline across the device,
// and no step waits for a barrier.
#include "chain/cuda/kernels.cuh"

namespace tropical::cuda {
namespace {

using chain::kChunkSteps;
using chain::kLongestMove;

constexpr int kOwnStates = 4;
constexpr int kStripStates = kOwnStates * kWarpSize;
static_assert(kChunkSteps * kLongestMove == kWarpSize, "each lane hands on one alpha of a chunk");

// Each half of the alpha shares a word with the number of the strip that is to read it. A word is
// written whole, so its reader needs no fence.
struct alignas(kVectorBytes) Handover {
  unsigned long long halves[2];

  static __device__ Handover of(double alpha, unsigned reader) {
    const auto bits = bit_cast<unsigned long long>(alpha);
    return {{bits << 32 | reader, bits >> 32 << 32 | reader}};
  }
  __device__ bool is_for(unsigned reader) const {
    return static_cast<unsigned>(halves[0]) == reader && static_cast<unsigned>(halves[1]) == reader;
  }
  __device__ double alpha() const {
    return bit_cast<double>(halves[0] >> 32 | halves[1] >> 32 << 32);
  }

  static __device__ Handover load(const Handover* place) {
    Handover own;
    asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(own.halves[0]), "=l"(own.halves[1])
                 : "l"(place));
    return own;
  }
  __device__ void store(Handover* place) const {
    asm volatile("st.relaxed.gpu.global.v2.u64 [%2], {%0, %1};" ::"l"(halves[0]), "l"(halves[1]),
                 "l"(place));
  }
};

struct Strips : chain::Alignment {
  Size chunks;
  unsigned* moves;  // count x chunks x pitch
  double* last;     // count x pitch
  // count x chunks x lanes, and zeros at first. A strip overwrites what it has read.
  Handover* handovers;
  // Blocks take their strips in the order in which they start, so none waits for one that has not.
  unsigned* started;
};

template <class T, int LongestMove>
class Strip {
 public:
  __device__ Strip(const Strips& problem, Size sequence, unsigned number)
      : problem_(problem),
        sequence_(sequence),
        length_(problem.length(sequence)),
        number_(number),
        first_state_(Size{number} * kStripStates + lane_id() * kOwnStates) {
    const chain::StateScores& all = problem.emissions;
    unrolled<kOwnStates>([&](int i) {
      const Size offset = problem.emission_offset(sequence, first_state_ + i);
      is_allowed_[i] = offset >= 0;
      emissions_[i] = all.scores.as<T>() + all.row(sequence, 1) + offset;
      alphas_[i] = problem.first_alpha(sequence, first_state_ + i);
      unrolled<LongestMove + 1>([&](int move) {
        move_scores_[i][move] = problem.move_score(sequence, first_state_ + i, move);
      });
    });
  }

  __device__ void run() {
    __shared__ Vector<double> incoming[kChunkSteps];
    __shared__ Vector<double> outgoing[kChunkSteps];
    const Size chunks = Strips::chunks_of(length_);
    const bool hands_on = number_ + 1 < problem_.pitch / kStripStates;
    Handover* place = problem_.handovers + sequence_ * problem_.chunks * kWarpSize + lane_id();
    unsigned* words = problem_.moves + sequence_ * problem_.chunks * problem_.pitch + first_state_;
    Handover handover = Handover::of(lowest<double>(), 0);
    T upcoming[kChunkSteps][kOwnStates];
    fetch(0, upcoming);
    for (Size chunk = 0; chunk < chunks; ++chunk, place += kWarpSize, words += problem_.pitch) {
      while (!handover.is_for(number_)) handover = Handover::load(place);
      incoming[lane_id() / 2].entries[lane_id() % 2] = handover.alpha();
      __syncwarp();
      T emissions[kChunkSteps][kOwnStates];
      unrolled<kChunkSteps>([&](int step) {
        unrolled<kOwnStates>([&](int i) { emissions[step][i] = upcoming[step][i]; });
      });
      if (number_ > 0 && chunk + 1 < chunks) handover = Handover::load(place + kWarpSize);
      fetch(chunk + 1, upcoming);

      const int steps = steps_of(chunk);
      Vector<unsigned> moves{};
      unrolled<kChunkSteps>([&](int step) {
        if (step >= steps) return;
        if (lane_id() == kWarpSize - 1) outgoing[step] = {alphas_[2], alphas_[3]};
        advance(incoming[step], emissions[step], 1U << (chain::kBitsPerMove * step), moves);
      });
      __syncwarp();
      if (hands_on) {
        Handover::of(outgoing[lane_id() / 2].entries[lane_id() % 2], number_ + 1).store(place);
      }
      *reinterpret_cast<Vector<unsigned>*>(words) = moves;
    }
    unrolled<kOwnStates>(
        [&](int i) { problem_.last[sequence_ * problem_.pitch + first_state_ + i] = alphas_[i]; });
  }

 private:
  __device__ int steps_of(Size chunk) const {
    return static_cast<int>(min<Size>(length_ - 1 - chunk * kChunkSteps, kChunkSteps));
  }

  // They stay in their dtype, because widening them here would wait for the loads.
  __device__ void fetch(Size chunk, T (&emissions)[kChunkSteps][kOwnStates]) {
    const int steps = steps_of(chunk);
    unrolled<kOwnStates>([&](int i) {
      const int wanted = is_allowed_[i] ? steps : 0;
      unrolled<kChunkSteps>([&](int step) {
        emissions[step][i] = step < wanted ? load_read_only(emissions_[i]) : lowest<T>();
        emissions_[i] += problem_.emissions.step_stride;
      });
    });
  }

  __device__ void advance(Vector<double> of_strip_before, const T (&emissions)[kOwnStates],
                          unsigned unit, Vector<unsigned>& moves) {
    double before[LongestMove + kOwnStates];
    unrolled<LongestMove>([&](int i) {
      const double of_lane = __shfl_up_sync(kWholeWarp, alphas_[kOwnStates - LongestMove + i], 1);
      before[i] =
          lane_id() == 0 ? of_strip_before.entries[kLongestMove - LongestMove + i] : of_lane;
    });
    unrolled<kOwnStates>([&](int i) { before[LongestMove + i] = alphas_[i]; });
    unrolled<kOwnStates>([&](int i) {
      double best = before[i] + move_scores_[i][LongestMove];
      unsigned word = unit * LongestMove;
#pragma unroll
      for (int move = LongestMove - 1; move >= 0; --move) {
        const double rival = before[i + LongestMove - move] + move_scores_[i][move];
        const bool wins = beats(rival, best);
        best = wins ? rival : best;
        word = wins ? unit * move : word;
      }
      alphas_[i] = best + emissions[i];
      moves.entries[i] |= word;
    });
  }

  const Strips& problem_;
  Size sequence_;
  Size length_;
  unsigned number_;
  Size first_state_;
  bool is_allowed_[kOwnStates];
  const T* emissions_[kOwnStates];  // Of the next step to be fetched.
  double alphas_[kOwnStates];
  double move_scores_[kOwnStates][LongestMove + 1];
};

template <class T, int LongestMove>
__global__ void __launch_bounds__(kWarpSize) find_moves(const __grid_constant__ Strips problem) {
  const auto strips = static_cast<unsigned>(problem.pitch / kStripStates);
  unsigned task = blockIdx.x;
  if (strips > 1)
    task = __shfl_sync(kWholeWarp, lane_id() == 0 ? atomicAdd(problem.started, 1) : 0, 0);
  if (problem.length(task / strips) == 0) return;
  Strip<T, LongestMove>(problem, task / strips, task % strips).run();
}

// A warp loads all the moves that its path could take in several chunks, and then follows it.
__global__ void __launch_bounds__(kWarpSize) follow_moves(const __grid_constant__ Strips problem) {
  constexpr int kChunks = 4;
  constexpr int kWindow = kChunks * kChunkSteps * kLongestMove;
  static_assert(kWindow <= kStripStates, "a window must not leave its row");
  __shared__ unsigned window[kChunks][kWindow];
  const Size sequence = blockIdx.x;
  if (problem.skips(sequence)) return;
  int state = problem.end_path(WholeWarp{}, sequence, problem.last + sequence * problem.pitch);
  if (state == kNoWinner) return;
  const Size length = problem.length(sequence);
  const unsigned* const words = problem.moves + sequence * problem.chunks * problem.pitch;
  Size* const path = problem.paths + sequence * problem.steps;
  for (Size last = Strips::chunks_of(length) - 1; last >= 0; last -= kChunks) {
    const int lowest_state = max(state - kWindow + 1, 0);
    unsigned loaded[kChunks][kWindow / kWarpSize];
    unrolled<kChunks>([&](int back) {
      unrolled<kWindow / kWarpSize>([&](int i) {
        const Size chunk = max<Size>(last - back, 0);
        loaded[back][i] = words[chunk * problem.pitch + lowest_state + i * kWarpSize + lane_id()];
      });
    });
    __syncwarp();
    unrolled<kChunks>([&](int back) {
      unrolled<kWindow / kWarpSize>(
          [&](int i) { window[back][i * kWarpSize + lane_id()] = loaded[back][i]; });
    });
    __syncwarp();
    int place = state - lowest_state;
    for (int back = 0; back < min<Size>(kChunks, last + 1); ++back) {
      const Size first = (last - back) * kChunkSteps + 1;
      int own = 0;
      // Steps past the length have moves of 0.
#pragma unroll
      for (int step = kChunkSteps - 1; step >= 0; --step) {
        if (lane_id() == step) own = place;
        // Only the last move of a window can leave it.
        const bool leaves = back == kChunks - 1 && step == 0;
        const int floor = leaves ? -lowest_state : 0;
        place = max(place - Strips::move_in(window[back][place], step), floor);
      }
      if (lane_id() < kChunkSteps && first + lane_id() < length) {
        path[first + lane_id()] = lowest_state + own;
      }
    }
    state = lowest_state + place;
  }
  if (lane_id() == 0) path[0] = state;
}

}  // namespace

void align(const chain::Decoding& decoding, const ChainLauncher& launcher) {
  Strips problem{{decoding, round_up(decoding.states, kStripStates)},
                 Strips::chunks_of(decoding.steps)};
  const Size strips = problem.pitch / kStripStates;
  problem.moves = launcher.take<unsigned>(problem.count, problem.chunks, problem.pitch);
  problem.last = launcher.take<double>(problem.count, problem.pitch);
  if (strips > 1) {
    const Size handovers = problem.count * problem.chunks * kWarpSize;
    problem.handovers = launcher.take<Handover>(handovers + 1);
    problem.started = reinterpret_cast<unsigned*>(problem.handovers + handovers);
    fill_with_zeros(problem.handovers, (handovers + 1) * sizeof(Handover), launcher.stream);
  }
  const bool skips = problem.transitions.highest_offset == 2;
  const auto kernel = problem.emissions.scores.is_wide
                          ? (skips ? find_moves<double, 2> : find_moves<double, 1>)
                          : (skips ? find_moves<float, 2> : find_moves<float, 1>);
  launch_kernel(kernel, {problem.count * strips}, kWarpSize, launcher.stream, problem);
  launch_kernel(follow_moves, {problem.count}, kWarpSize, launcher.stream, problem);
}

}  // namespace tropical::cuda
