// The kernel for fused steps. A block keeps a tile in shared memory. A warp's lanes lie along its
// columns, so they share every lookup and every entry of the small tensors.
#pragma once

#include "network/cuda/tile_arithmetic.cuh"

namespace tropical::cuda {

constexpr int kFusedThreads = 256;
constexpr int kFusedWarps = kFusedThreads / kWarpSize;
constexpr int kFusedBlocks = 3;  // On a multiprocessor. While one waits for its tile, others work.

struct FusedLaunch {
  network::FusedSteps fused;  // Its steps' rows are multiplied by the pitch.
  int lanes;                  // Fewer than a warp's where shared memory is short.
  int tiles_across;           // The columns.
  Size tiles;
  bool stores_words;  // Whether the entries of a word are neighbours in the output too.
  // In shared memory, where the tile comes first.
  int staged_starts[network::FusedSteps::kMostSteps];
  int lines_start;
  int offsets_start;
  int tables_start;

  // It is odd, so that a column's entries lie in different banks.
  TT_INLINE int pitch() const { return lanes + 1; }
};
static_assert(sizeof(FusedLaunch) <= kMostArgumentBytes);

template <class Arithmetic>
class TileBlock {
  using Entry = typename Arithmetic::Entry;
  using Word = typename Arithmetic::Word;
  using Factor = typename Arithmetic::Factor;
  using Step = network::FusedSteps::Step;
  using Group = network::TileTables::Group;
  static constexpr int kPerWord = sizeof(Word) / sizeof(Entry);

 public:
  __device__ TileBlock(const FusedLaunch& launch, char* shared)
      : launch_(launch),
        fused_(launch.fused),
        arithmetic_(fused_.reducer),
        shared_(shared),
        tables_(fused_, shared + launch.tables_start) {
    tables_.fill(fused_, launch.pitch(), threadIdx.x, kFusedThreads);
  }

  __device__ __forceinline__ void run(Size tile) {
    const auto [outer, across] = divide(tile, launch_.tiles_across);
    outer_ = static_cast<int>(outer);
    first_column_ = static_cast<int>(across) * launch_.lanes * kPerWord;
    columns_ = min(fused_.column_count - first_column_, launch_.lanes * kPerWord);
    __syncthreads();
    load();
    if (warp_id() < fused_.count) stage(warp_id());
    if (const int column = kFusedThreads - 1 - threadIdx.x; column < columns_) {
      column_offsets()[column] =
          fused_.columns.locate(first_column_ + column, fused_.outer.locate(outer_))[0];
    }
    await_staging();

    const Group* groups = tables_.groups;
#pragma unroll 1
    for (int number = 0; number < fused_.count; groups += fused_.steps[number++].group_count) {
      if (lane_id() * kPerWord < columns_) {
        switch (fused_.steps[number].padded_terms()) {
          case 2:
            apply<2>(number, groups);
            break;
          case 4:
            apply<4>(number, groups);
            break;
          case 8:
            apply<8>(number, groups);
            break;
          default:
            apply<16>(number, groups);
        }
      }
      __syncthreads();
    }
    kPerWord > 1 && launch_.stores_words ? store<Word>() : store<Entry>();
  }

 private:
  __device__ Word* words() const { return reinterpret_cast<Word*>(shared_); }
  __device__ Size* column_offsets() const {
    return reinterpret_cast<Size*>(shared_ + launch_.offsets_start);
  }
  __device__ Factor* staged(int number) const {
    return reinterpret_cast<Factor*>(shared_ + launch_.staged_starts[number]);
  }
  // Only a repair in log reads a small tensor after staging.
  __device__ const Entry*& lines_of(int number) const {
    return reinterpret_cast<const Entry**>(shared_ + launch_.lines_start)[number];
  }

  __device__ __forceinline__ void load() const {
    constexpr int kRowsAtOnce = 8;
    if (lane_id() * kPerWord >= columns_) return;
    const int rows = fused_.input_row_count;
    const unsigned pitch = fused_.column_count / kPerWord;
    const Word* const from = static_cast<const Word*>(fused_.input) + Size{outer_} * rows * pitch +
                             first_column_ / kPerWord + lane_id();
    Word* const column = words() + lane_id();
    int first = warp_id() * kRowsAtOnce;
#pragma unroll 1
    for (; first + kRowsAtOnce <= rows; first += kFusedWarps * kRowsAtOnce) {
      // The lookups go first, since each would wait for the copy before it.
      int to[kRowsAtOnce];
      unrolled<kRowsAtOnce>([&](int i) { to[i] = tables_.input_rows[first + i]; });
      const Word* word = pinned_pointer(from + Size{first} * pitch);
      unrolled<kRowsAtOnce>([&](int i) { copy(column + to[i], word + Size{pitch} * i); });
    }
#pragma unroll 1
    for (; first < rows; ++first)
      copy(column + tables_.input_rows[first], from + Size{first} * pitch);
  }

  static __device__ __forceinline__ void copy(Word* to, const Word* from) {
    if constexpr (sizeof(Word) >= sizeof(int)) {
      using Bits = conditional_t<sizeof(Word) == kVectorBytes, int4, Unsigned<sizeof(Word)>>;
      start_copy<1>(reinterpret_cast<Bits*>(to), reinterpret_cast<const Bits*>(from));
    } else {
      *to = *from;
    }
  }

  __device__ __forceinline__ void stage(int number) const {
    const Step& step = fused_.steps[number];
    const Entry* const lines = static_cast<const Entry*>(step.small) + step.outer.locate(outer_)[0];
    if (lane_id() == 0) lines_of(number) = lines;
    const int pitch = step.padded_terms() + Arithmetic::kExtraFactors;
    for (int line = lane_id(); line < step.lines; line += kWarpSize) {
      arithmetic_.stage(lines + line * step.terms, step.terms, staged(number) + line * pitch);
    }
  }

  template <int K>
  __device__ __forceinline__ void apply(int number, const Group* groups) const {
    constexpr int kPitch = K + Arithmetic::kExtraFactors;
    const Step& step = fused_.steps[number];
    const int terms = step.terms;
    const int new_rows = step.new_rows;
    const Entry* const lines = lines_of(number);
    const bool has_indices = step.indices != nullptr;
    int term_rows[K];
    unrolled<K>([&](int k) { term_rows[k] = step.row_of_term[k]; });
#pragma unroll 1
    for (int group = warp_id(); group < step.group_count; group += kFusedWarps) {
      const auto [row, first_line] = groups[group];
      Word* const first = words() + row + lane_id();
      Word own[K];
      unrolled<K>([&](int k) { own[k] = first[term_rows[k]]; });
      const auto x = arithmetic_.group(own, number == 0);
      const Factor* const factors = staged(number) + first_line * kPitch;
      unsigned char* indices =
          step.indices +
          (Size{outer_} * step.group_count + group) * new_rows * fused_.column_count +
          first_column_ + lane_id() * kPerWord;
#pragma unroll(Arithmetic::kExtraFactors == 0 && sizeof(Word) == 4 ? (K <= 8 ? 4 : 2) : 1)
      for (int n = 0; n < new_rows; ++n, indices += fused_.column_count) {
        const auto result = arithmetic_.template reduce<K>(x, factors + n * kPitch,
                                                           lines + (first_line + n) * terms, terms);
        first[step.row_of_new[n]] = result.word;
        if (Arithmetic::kWritesIndices && has_indices) {
          *reinterpret_cast<Unsigned<kPerWord>*>(indices) =
              result.indices[0] + 256 * result.indices[1];
        }
      }
    }
  }

  // A warp stores a patch at a time. A thread stays in its column, and goes down the rows.
  template <class Unit>
  __device__ __forceinline__ void store() const {
    constexpr int kPerUnit = sizeof(Unit) / sizeof(Entry);
    const int row_bits = __ffs(fused_.patch_rows) - 1;
    const int across = kWarpSize >> row_bits;
    // The warps go across the tile's patches first, and any that are left share the rows.
    const int warp_bits = min(row_bits + (kPerWord > kPerUnit ? 1 : 0), floor_log2(kFusedWarps));
    const int first_row = (warp_id() >> warp_bits << row_bits) + lane_id() / across;
    const int step_bits = floor_log2(kFusedWarps) - warp_bits + row_bits;
    const int turns = ((fused_.output_row_count - 1 - first_row) >> step_bits) + 1;
    for (int unit = (warp_id() & ((1 << warp_bits) - 1)) * across + (lane_id() & (across - 1));
         unit * kPerUnit < columns_; unit += across << warp_bits) {
      char* const to = pinned_pointer(static_cast<char*>(fused_.output) +
                                      column_offsets()[unit * kPerUnit] * sizeof(Entry));
      const char* const from = shared_ + unit * sizeof(Unit);
#pragma unroll 4
      for (int turn = 0; turn < turns; ++turn) {
        const int row = first_row + (turn << step_bits);
        *reinterpret_cast<Unit*>(to + tables_.output_bytes[row]) = Arithmetic::finish(
            *reinterpret_cast<const Unit*>(from + tables_.output_rows[row] * sizeof(Word)));
      }
    }
  }

  const FusedLaunch& launch_;
  const network::FusedSteps& fused_;
  Arithmetic arithmetic_;
  char* shared_;
  network::TileTables tables_;
  int outer_;
  int first_column_;
  int columns_;
};

template <class Arithmetic>
__global__ void __launch_bounds__(kFusedThreads,
                                  sizeof(typename Arithmetic::Word) > 4 ? 2 : kFusedBlocks)
    fused_steps(const __grid_constant__ FusedLaunch launch) {
  extern __shared__ __align__(kVectorBytes) char tile_memory[];
  TileBlock<Arithmetic> block(launch, tile_memory);
#pragma unroll 1
  for (Size tile = blockIdx.x; tile < launch.tiles; tile += gridDim.x) block.run(tile);
}

}  // namespace tropical::cuda
