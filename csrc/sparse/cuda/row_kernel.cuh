// Reduces the rows of a sparse product, or the nodes of one level. See sharing.h.
#pragma once

#include "platform/cuda/ptx.cuh"
#include "sparse/cuda/sharing.h"

namespace tropical::sparse {

template <class Arrays>
struct RowLaunch {
  Arrays arrays;
  Layout layout;
  Sharing sharing;
  Size* winning_columns;
  void* partials;  // A state for each batch, node and lane.
  int level;       // At sharing.levels, the items are the rows.
  Size items;
  BasicDivisor<int> slice_blocks;
  BasicDivisor<int> slices;
};

template <class State>
__device__ __forceinline__ State state_of_lane(unsigned team, const State& state, int gap) {
  auto words = bit_cast<cuda::Vector<int, sizeof(State) / sizeof(int)>>(state);
#pragma unroll
  for (int& word : words.entries) word = __shfl_xor_sync(team, word, gap);
  return bit_cast<State>(words);
}

// Marks the result of a malformed row.
template <class Reduction>
__device__ __forceinline__ void spoil(const Reduction& reduction,
                                      typename Reduction::State& state) {
  if constexpr (is_same_v<typename Reduction::Arrays, structured::ProductArrays>) {
    if constexpr (kIsFloat<typename Reduction::Entry>) {
      const auto nan = static_cast<typename Reduction::Left>(__int_as_float(0x7fffffff));
      reduction.add(state, {}, nan, {nan, 0});
    }
  }
}

// A state holds its winner's rank, where the index is the entry.
template <class Reduction>
__device__ __forceinline__ void store_output(const Reduction& reduction, const Place& at,
                                             typename Reduction::State state, bool has_terms,
                                             Size* winning_columns) {
  if constexpr (kHasIndex<typename Reduction::Reducer>) {
    const Size column = Layout::column_of(state.k);
    state.k = Layout::entry_of(state.k);
    reduction.store(at, state, has_terms);
    if (winning_columns == nullptr) return;
    const bool has_winner = structured::number_at(reduction.arrays.to.indices, at[kOutput]) >= 0;
    winning_columns[at[kOutput]] = has_winner ? column : kNoWinner;
  } else {
    reduction.store(at, state, has_terms);
  }
}

template <class Reduction, bool Transposed, int Lanes>
__global__ void __launch_bounds__(kRowThreads)
    reduce_rows(const __grid_constant__ RowLaunch<typename Reduction::Arrays> launch) {
  using State = typename Reduction::State;
  const auto& [arrays, layout, sharing, winning_columns, partials, level, items, slice_blocks,
               slices] = launch;
  const Pattern& pattern = layout.pattern;
  const auto [slice_of_all, block] = slice_blocks.divide(blockIdx.x);
  const auto [batch, slice] = slices.divide(slice_of_all);
  const Size item = (Size{block} * kRowThreads + threadIdx.x) >> sharing.team_bits();
  if (item >= items) return;

  const bool is_node = level < sharing.levels;
  const int bits = is_node ? sharing.entry_bits(level) : 0;
  const Size row = is_node ? pattern.row_of(batch, item << bits) : item;
  Interval numbers = pattern.entries_of(batch, row);
  bool is_sound = pattern.is_sound(row, numbers);
  if (!is_sound) numbers = {};
  if (is_node) {
    if (!numbers.has(item << bits) || numbers.end < (item + 1) << bits) return;
    numbers = {item << bits, (item + 1) << bits};
  }
  const bool has_terms = numbers.count() > 0;

  const Reduction reduction(arrays);
  const int across = 1 << sharing.across_bits;
  const int members = 1 << sharing.along_bits;
  const int member = threadIdx.x >> sharing.across_bits & (members - 1);
  RowStates<Reduction, Transposed, Lanes> outputs{
      reduction, layout, batch, row, slice * sharing.slice_width() + (threadIdx.x & (across - 1)),
      across};
  outputs.clear();
  const auto ends_at = [&](int depth, int group_bits) {
    return depth == launch.level ? Ends::of_all(numbers) : split_off_groups(numbers, group_bits);
  };
  is_sound &= outputs.template add<4>(ends_at(0, sharing.node_bits), member, members);

  const auto partials_of = [&, batch = batch](int of_level) {
    const Size entries = launch.layout.pattern.entries;
    return static_cast<State*>(launch.partials) +
           (batch * launch.sharing.nodes_below(launch.sharing.levels, entries) +
            launch.sharing.nodes_below(of_level, entries)) *
               launch.layout.width;
  };
  for (int lower = 0; lower < level && numbers.count() > 0; ++lower) {
    const Ends nodes = ends_at(lower + 1, sharing.fan_bits);
    const State* const states = partials_of(lower);
#pragma unroll 4
    for (Size n = member; n < nodes.count; n += members) {
#pragma unroll
      for (int i = 0; i < Lanes; ++i) {
        reduction.reducer.merge(outputs.states[i],
                                states[nodes[n] * layout.width + outputs.lane(i)]);
      }
    }
  }

  const int team_size = across * members;
  const unsigned team = cuda::kWholeWarp >> (cuda::kWarpSize - team_size)
                                                << (cuda::lane_id() & -team_size);
  is_sound = __all_sync(team, is_sound);
  for (int gap = across; gap < team_size; gap *= 2) {
#pragma unroll
    for (State& state : outputs.states)
      reduction.reducer.merge(state, state_of_lane(team, state, gap));
  }
  if (member != 0) return;
#pragma unroll
  for (int i = 0; i < Lanes; ++i) {
    if (!outputs.has(i)) break;
    if (!is_sound) spoil(reduction, outputs.states[i]);
    if (is_node) {
      partials_of(level)[item * layout.width + outputs.lane(i)] = outputs.states[i];
    } else {
      store_output(reduction, outputs.place(i), outputs.states[i], has_terms, winning_columns);
    }
  }
}

}  // namespace tropical::sparse
