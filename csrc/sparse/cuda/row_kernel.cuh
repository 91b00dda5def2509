// Reduces the rows of a sparse product, or the nodes of one level. See sharing.h.
#pragma once

#include "platform/cuda/ptx.cuh"
#include "sparse/cuda/sharing.h"
#include "structured/reductions.h"

namespace tropical::sparse {

template <class Arrays>
struct RowLaunch {
  Arrays arrays;
  Layout layout;
  Sharing sharing;
  Size* winning_columns;
  void* partials;  // A state for each batch, node and lane.

  int level;  // At sharing.levels, the items are the rows.
  int items;
  int item_bits;  // The threads that look one item up.
  BasicDivisor<int> slice_blocks;
  BasicDivisor<int> slices;
};

// A row, or a node that lies within one.
struct Item {
  int number;
  int row;
  Numbers entries;
  int is_sound;
};

// Reads the terms of one row's neighbouring lanes, and stores their results.
template <class Reduction, bool Transposed, int Lanes>
struct RowAccess {
  static_assert(Lanes == 1);

  const Reduction& reduction;
  const Layout& layout;
  int batch;
  int row;
  Size lane;

  __device__ Place place(unsigned entry = 0, unsigned column = 0) const {
    return layout.place<Transposed>(batch, row, entry, column, lane);
  }

  __device__ auto reader() const {
    return [this](int entry, int column, auto& left, auto& rights) {
      left = reduction.left(place(entry, column));
      rights[0] = reduction.right(place(entry, column));
    };
  }

  __device__ void store(const auto& states, bool /*has_terms*/) const {
    reduction.store(place(), states[0], 0);
  }
};

// A product's lanes share their left side, and are one aligned vector.
template <class Reducer, int Lanes>
struct RowAccess<structured::Product<Reducer>, false, Lanes> {
  using Entry = typename Reducer::Entry;

  const structured::Product<Reducer>& reduction;
  const Layout& layout;
  int batch;
  int row;
  Size lane;

  __device__ Place place() const { return layout.place(batch, row, 0, 0, lane); }

  __device__ auto reader() const {
    const Entry* const values =
        cuda::pinned_pointer(static_cast<const Entry*>(reduction.arrays.a) + place()[kA]);
    const Entry* const dense =
        cuda::pinned_pointer(static_cast<const Entry*>(reduction.arrays.b) + place()[kB]);
    return [=, this](int entry, int column, auto& left, auto& rights) {
      left = reduction.reducer.read(values[unsigned(entry)]);
      const auto vector = *reinterpret_cast<const cuda::Vector<Entry, Lanes>*>(
          dense + unsigned(column) * layout.dense_pitch);
      cuda::unrolled<Lanes>(
          [&](int i) { rights[i] = {reduction.reducer.read(vector.entries[i]), entry}; });
    };
  }

  __device__ void store(typename Reducer::State (&states)[Lanes], bool has_terms) const {
    const auto& arrays = reduction.arrays;
    cuda::unrolled<Lanes>([&](int i) {
      structured::complete_if_empty(reduction.reducer, arrays, states[i], [&] {
        if constexpr (kHasIndex<Reducer>) return has_terms ? states[i].k : int{kNoWinner};
        return has_terms ? 0 : int{kNoWinner};
      });
    });
    if (const auto* const addend = static_cast<const Entry*>(arrays.addend)) {
      cuda::unrolled<Lanes>([&](int i) {
        const Entry entry = addend[place()[kC] + i * layout.addend_strides[2]];
        reduction.reducer.include(states[i], reduction.reducer.read(entry));
      });
    }
    store_each(reduction.reducer, arrays.to, place()[kOutput], [&](const auto& store) {
      cuda::unrolled<Lanes>([&](int i) { store(i, states[i], true); });
    });
  }
};

// A thread's states for some neighbouring lanes of one item. Past the row's end it repeats the
// last.
template <class Reduction, bool Transposed, int Lanes>
class ItemThread {
  using State = typename Reduction::State;
  using Reducer = typename Reduction::Reducer;
  using Right = typename Reduction::Right;
  static constexpr bool kIsProduct =
      is_same_v<typename Reduction::Arrays, structured::ProductArrays>;
  static constexpr int kNoEntry = kMostEntries;

 public:
  __device__ ItemThread(const RowLaunch<typename Reduction::Arrays>& launch, int batch,
                        Size first_lane, const Item& item)
      : launch_(launch),
        layout_(launch.layout),
        reduction_(launch.arrays),
        batch_(batch),
        first_lane_(min(first_lane, layout_.width - Lanes)),
        has_lanes_(first_lane < layout_.width),
        item_(item) {
    for_each_lane([&](int i) {
      states_[i] = reduction_.reducer.empty();
      if constexpr (kHasIndex<Reducer>) states_[i].k = kNoEntry;
    });
  }

  // The 2^team_bits neighbouring threads call it together.
  __device__ __forceinline__ void reduce(int team_bits) {
    const Sharing& sharing = launch_.sharing;
    const int members = 1 << (team_bits - sharing.across_bits);
    const int member = threadIdx.x >> sharing.across_bits & (members - 1);
    // No group of 2^31 lies inside, so the launch's own level takes all that is left.
    const auto bits_at = [&](int level, int bits) { return level == launch_.level ? 31 : bits; };
    Numbers nodes =
        split_off_groups(item_.entries, bits_at(0, sharing.node_bits), [&](Numbers entries) {
          add_entries(entries.begin + member * kEntriesInFlight, entries.end,
                      members * kEntriesInFlight);
        });
    for (int level = 0; nodes.begin < nodes.end; ++level) {
      cuda::wait_for_prerequisite_grids();
      nodes = split_off_groups(nodes, bits_at(level + 1, sharing.fan_bits), [&](Numbers some) {
        add_nodes(level, some.begin + member, some.end, members);
      });
    }
    if (!item_.is_sound) spoil();

    const int size = 1 << team_bits;
    const unsigned team = cuda::kWholeWarp >> (cuda::kWarpSize - size) << (cuda::lane_id() & -size);
    for (int gap = 1 << sharing.across_bits; gap < size; gap *= 2) {
      const auto shuffle = [&](int word) { return __shfl_xor_sync(team, word, gap); };
      for_each_lane([&](int i) { merge(states_[i], cuda::word_by_word(states_[i], shuffle)); });
    }
    if (member == 0 && has_lanes_) store();
  }

 private:
  template <class Body>
  static __device__ __forceinline__ void for_each_lane(const Body& body) {
    cuda::unrolled<Lanes>(body);
  }

  __device__ RowAccess<Reduction, Transposed, Lanes> access() const {
    return {reduction_, layout_, batch_, item_.row, first_lane_};
  }

  __device__ State* partials_of(int level, int node) const {
    const int* const firsts = launch_.sharing.first_nodes;
    const Size number = Size{batch_} * firsts[launch_.sharing.levels] + firsts[level] + node;
    return static_cast<State*>(launch_.partials) + number * layout_.width + first_lane_;
  }

  // Takes a few neighbouring entries at each step. One whose column is out of range is left out,
  // and spoils the result.
  __device__ __forceinline__ void add_entries(int begin, int end, int step) {
    const auto row = access();
    const auto read = row.reader();
    const auto own = reduction_.own(row.place());
    const Pattern& pattern = layout_.pattern;
    const char* const numbers =
        cuda::pinned_pointer(static_cast<const char*>(pattern.column_numbers.data) +
                             batch_ * pattern.column_numbers_stride * pattern.column_numbers.bytes);
    if constexpr (kHasIndex<Reducer>) {
      // If no term beats the empty state, the first wins.
      if (begin < end && states_[0].k == kNoEntry)
        for_each_lane([&](int i) { states_[i].k = begin; });
    }
#pragma unroll 1
    for (int first = begin; first < end; first += step) {
      const auto entry = [&](int n) { return min(first + n, end - 1); };
      int columns[kEntriesInFlight];
      const auto read_columns = [&](const auto* typed) {
        cuda::unrolled<kEntriesInFlight>([&](int n) {
          const auto column = typed[unsigned(entry(n))];
          columns[n] = column < decltype(column)(pattern.columns) ? int(column) : -1;
        });
      };
      pattern.column_numbers.bytes == sizeof(int)
          ? read_columns(reinterpret_cast<const unsigned*>(numbers))
          : read_columns(reinterpret_cast<const Unsigned<8>*>(numbers));
      typename Reduction::Left lefts[kEntriesInFlight];
      Right rights[kEntriesInFlight][Lanes];
      cuda::unrolled<kEntriesInFlight>([&](int n) {
        item_.is_sound &= columns[n] >= 0;
        read(entry(n), max(columns[n], 0), lefts[n], rights[n]);
      });
      cuda::unrolled<kEntriesInFlight>([&](int n) {
        if (first + n >= end || columns[n] < 0) return;
        if constexpr (kHasIndex<Reducer>) {
          if (columns[n] < highest_column_) return add_out_of_order(lefts[n], rights[n]);
          highest_column_ = columns[n];
        }
        for_each_lane([&](int i) { reduction_.add(states_[i], own, lefts[n], rights[n][i]); });
      });
      for_each_lane([&](int i) { settle(reduction_.reducer, states_[i]); });
    }
  }

  __device__ __forceinline__ void spoil() {
    if constexpr (kIsProduct) {
      if constexpr (kIsFloat<typename Reduction::Entry>) {
        const auto nan = static_cast<typename Reduction::Left>(__int_as_float(0x7fffffff));
        for_each_lane([&](int i) { reduction_.add(states_[i], {}, nan, {nan, kNoEntry}); });
      }
    }
  }

  __device__ __forceinline__ void add_out_of_order(typename Reduction::Left left,
                                                   const Right (&rights)[Lanes]) {
    for_each_lane([&](int i) {
      State single{Reducer::empty().score, rights[i].k};
      reduction_.add(single, {}, left, rights[i]);
      merge(states_[i], single);
    });
  }

  __device__ __forceinline__ void add_nodes(int level, int begin, int end, int step) {
#pragma unroll 2
    for (int node = begin; node < end; node += step) {
      const State* const partials = partials_of(level, node);
      for_each_lane([&](int i) { merge(states_[i], partials[i]); });
    }
  }

  __device__ bool is_entry(int k) const { return unsigned(k) < unsigned(layout_.pattern.entries); }

  // A winner is an entry, so only a tie must look up the columns.
  __device__ __forceinline__ void merge(State& state, const State& other) const {
    if constexpr (kHasIndex<Reducer>) {
      if (beats(state.score, other.score)) return;
      if (!beats(other.score, state.score) && is_entry(state.k)) {
        if (!is_entry(other.k)) return;
        const Size own = layout_.pattern.column(batch_, state.k);
        const Size rival = layout_.pattern.column(batch_, other.k);
        if (own < rival || (own == rival && state.k < other.k)) return;
      }
      state = other;
    } else {
      reduction_.reducer.merge(state, other);
    }
  }

  __device__ __forceinline__ void store() {
    if (launch_.level < launch_.sharing.levels) {
      return for_each_lane(
          [&](int i) { partials_of(launch_.level, item_.number)[i] = states_[i]; });
    }
    access().store(states_, item_.entries.begin < item_.entries.end);
    if constexpr (kHasIndex<Reducer>) {
      if (launch_.winning_columns == nullptr) return;
      for_each_lane([&](int i) {
        const auto [score, k] = states_[i];
        const bool has_winner = is_entry(k) && reduction_.reducer.scoring.has_winner(score);
        launch_.winning_columns[access().place()[kOutput] + i] =
            has_winner ? layout_.pattern.column(batch_, k) : kNoWinner;
      });
    }
  }

  const RowLaunch<typename Reduction::Arrays>& launch_;
  const Layout& layout_;
  Reduction reduction_;
  int batch_;
  Size first_lane_;
  bool has_lanes_;
  Item item_;
  int highest_column_ = 0;
  State states_[Lanes];
};

template <class Reduction, bool Transposed, int Lanes>
__global__ void __launch_bounds__(kRowThreads, sizeof(typename Reduction::Right) > 8 ? 8 : 16)
    reduce_rows(const __grid_constant__ RowLaunch<typename Reduction::Arrays> launch) {
  const Sharing& sharing = launch.sharing;
  const Pattern& pattern = launch.layout.pattern;
  if (launch.level < sharing.levels) cuda::trigger_dependent_launch();
  if (blockIdx.x == 0) cuda::wait_for_prerequisite_grids();
  const auto [slice_of_all, block] = launch.slice_blocks.divide(blockIdx.x);
  const auto [batch, slice] = launch.slices.divide(slice_of_all);
  const Size first_lane =
      slice * sharing.slice_width() + (threadIdx.x & ((1 << sharing.across_bits) - 1)) * Lanes;

  Item item{.number = static_cast<int>(block * (kRowThreads >> launch.item_bits) +
                                       (threadIdx.x >> launch.item_bits))};
  bool is_for_team = false;
  bool is_for_warp = false;
  if (item.number < launch.items) {
    const bool is_node = launch.level < sharing.levels;
    const int bits = is_node ? sharing.entry_bits(launch.level) : 0;
    item.row = is_node ? pattern.row_of<8>(batch, item.number << bits) : item.number;
    const Interval of_row = pattern.entries_of(batch, item.row);
    item.is_sound = pattern.is_sound(item.row, of_row);
    if (is_node) {
      item.entries = {item.number << bits, (item.number + 1) << bits};
      is_for_warp = of_row.has(item.entries.begin) && of_row.has(item.entries.end - 1);
    } else {
      if (item.is_sound) item.entries = {int(of_row.begin), int(of_row.end)};
      is_for_warp = item.entries.end - item.entries.begin > sharing.longest_for_team;
      is_for_team = !is_for_warp;
    }
  }

  const bool leads = (threadIdx.x & ((1 << launch.item_bits) - 1)) == 0;
  unsigned waiting = __ballot_sync(cuda::kWholeWarp, is_for_warp && leads);
  Item next = item;
  // One loop for both, so that the kernel holds the code of an item only once.
  for (int team_bits = sharing.team_bits;; team_bits = kWarpBits, is_for_team = true) {
    if (is_for_team)
      ItemThread<Reduction, Transposed, Lanes>(launch, batch, first_lane, next).reduce(team_bits);
    if (waiting == 0) return;
    next = cuda::word_by_word(
        item, [&](int word) { return __shfl_sync(cuda::kWholeWarp, word, __ffs(waiting) - 1); });
    waiting &= waiting - 1;
  }
}

}  // namespace tropical::sparse
