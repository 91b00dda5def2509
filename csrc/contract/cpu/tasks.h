// The pieces of a reduction that the CPU's threads claim, and the two kernels that run one.
#pragma once

#include "contract/cpu/lanes.h"

namespace tropical::cpu {

constexpr int kMostTileRows = 32;

struct RunPlan {
  bool shares_left;  // Whether a task's results lie in whole rows, each of which shares its left.
  Size rows;         // Of one task.
  Size columns;
  Size splits;
};

template <class Reduction>
struct Tasks {
  using State = typename Reduction::State;
  using At = Offsets<Reduction::kArrays>;

  struct Range {
    Size first;
    Size count;
  };
  struct Task {
    Size batch;
    Range rows;
    Range columns;
    Range terms;
    Size split;
  };

  Reduction reduction;
  contract::Space<Reduction::kArrays> space;
  RunPlan plan;
  State* partials;  // Null, unless the terms are split.
  Isa isa;

  Size count() const { return space.counts[contract::kBatches] * down() * across() * plan.splits; }

  Task operator[](Size number) const {
    const auto [tile, split] = divide(number, plan.splits);
    const auto [line, column] = divide(tile, across());
    const auto [batch, row] = divide(line, down());
    const auto range = [&](contract::Group group, Size part, Size length) {
      return Range{part * length, min(length, space.counts[group] - part * length)};
    };
    const Size terms = space.counts[contract::kTerms];
    const Size first_term = terms * split / plan.splits;
    return {batch,
            range(contract::kRows, row, plan.rows),
            range(contract::kColumns, column, plan.columns),
            {first_term, terms * (split + 1) / plan.splits - first_term},
            split};
  }

  // The number of the first result in one of a task's rows.
  Size first_result(const Task& task, Size row) const {
    const Size line = task.batch * space.counts[contract::kRows] + task.rows.first + row;
    return line * space.counts[contract::kColumns] + task.columns.first;
  }

  void finish(const Task& task, Size result, const At& at, const State& state) const {
    if (partials == nullptr) {
      reduction.store(at, state);
    } else {
      partials[task.split * space.results() + result] = state;
    }
  }

 private:
  Size down() const { return ceil_div(space.counts[contract::kRows], plan.rows); }
  Size across() const { return ceil_div(space.counts[contract::kColumns], plan.columns); }
};

// For tasks of one row.
template <class Reduction>
void reduce_run(const Tasks<Reduction>& tasks, Size number) {
  const auto& space = tasks.space;
  const auto task = tasks[number];
  const auto origin =
      space.locate(contract::kRows, task.rows.first, space.locate(contract::kBatches, task.batch));
  const Size first_result = tasks.first_result(task, 0);
  Run<Reduction> run(tasks.reduction, space, tasks.isa);
  Cursor cursor(space, contract::kColumns, task.columns.first);
  for (Size i = 0; i < task.columns.count; ++i, cursor.advance()) {
    run.include(origin.moved(*cursor), first_result + i);
  }
  run.fold(task.terms.first, task.terms.count, tasks.plan.shares_left);
  for (int i = 0; i < run.results(); ++i) {
    tasks.finish(task, run.number(i), run.origin(i), run.state(i));
  }
}

// The states of one row of a tile, with a lane for each column.
template <class Reduction>
struct TileRow {
  using Rights = StructOfArrays<typename Reduction::Right, kRunLanes>;

  StructOfArrays<typename Reduction::State, kRunLanes> states;
  StructOfArrays<typename Reduction::Own, kRunLanes> owns;

  template <int Terms>
  TT_INLINE void add(const Reduction& reduction, const typename Reduction::Left* __restrict lefts,
                     const Rights* __restrict rights, int lanes) {
    for (int lane = 0; lane < lanes; ++lane) {
      auto state = states[lane];
#pragma GCC unroll 4
      for (int term = 0; term < Terms; ++term) {
        reduction.add(state, owns[lane], lefts[term], rights[term][lane]);
      }
      states.set(lane, state);
    }
  }

  TT_INLINE void add_slab(const Reduction& reduction, const typename Reduction::Left* lefts,
                          const Rights* rights, int terms, int lanes) {
    constexpr int kAtOnce = 4;
    int term = 0;
    for (; term + kAtOnce <= terms; term += kAtOnce) {
      add<kAtOnce>(reduction, lefts + term, rights + term, lanes);
    }
    for (; term < terms; ++term) add<1>(reduction, lefts + term, rights + term, lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      auto state = states[lane];
      settle(reduction.reducer, state);
      states.set(lane, state);
    }
  }
};

// For tasks of several rows, among which it shares the gathering of the right sides. It is
// compiled whole for one instruction set, and skips no term.
template <class Reduction>
void reduce_tile(const Tasks<Reduction>& tasks, Size number) {
  using At = Offsets<Reduction::kArrays>;
  constexpr int kDepth = kTermsBetweenSettling;
  constexpr int kWidestVector = 16;
  const Reduction reduction = tasks.reduction;  // The buffers could alias the original.
  const auto& space = tasks.space;
  const auto task = tasks[number];
  const auto height = static_cast<int>(task.rows.count);
  const auto width = static_cast<int>(task.columns.count);
  const auto lanes = static_cast<int>(round_up(width, kWidestVector));
  const At batch = space.locate(contract::kBatches, task.batch);

  At columns[kRunLanes];  // Lanes past the last column repeat it.
  for (int lane = 0; lane < lanes; ++lane) {
    columns[lane] =
        space.locate(contract::kColumns, task.columns.first + min(lane, width - 1), batch);
  }
  At starts[kMostTileRows];
  TileRow<Reduction> rows[kMostTileRows];
  for (int row = 0; row < height; ++row) {
    starts[row] = space.locate(contract::kRows, task.rows.first + row);
    for (int lane = 0; lane < lanes; ++lane) {
      rows[row].owns.set(lane, reduction.own(starts[row].moved(columns[lane])));
      rows[row].states.set(lane, reduction.reducer.empty());
    }
  }

  Cursor cursor(space, contract::kTerms, task.terms.first);
  for (Size rest = task.terms.count; rest > 0; rest -= kDepth) {
    const auto terms = static_cast<int>(min<Size>(rest, kDepth));
    At steps[kDepth];
    typename TileRow<Reduction>::Rights rights[kDepth];
    for (int term = 0; term < terms; ++term, cursor.advance()) {
      steps[term] = *cursor;
      for (int lane = 0; lane < lanes; ++lane) {
        rights[term].set(lane, reduction.right(columns[lane].moved(steps[term])));
      }
    }
    for (int row = 0; row < height; ++row) {
      const At start = batch.moved(starts[row]);
      typename Reduction::Left lefts[kDepth];
      for (int term = 0; term < terms; ++term)
        lefts[term] = reduction.left(start.moved(steps[term]));
      rows[row].add_slab(reduction, lefts, rights, terms, lanes);
    }
  }

  for (int row = 0; row < height; ++row) {
    for (int lane = 0; lane < width; ++lane) {
      const At at = starts[row].moved(columns[lane]);
      if (!reduction.wants_result(at)) continue;
      tasks.finish(task, tasks.first_result(task, row) + lane, at, rows[row].states[lane]);
    }
  }
}

}  // namespace tropical::cpu
