// One block of a pruned product.
//
// First the columns' candidates sweep panels of rows, and their results wait, transposed. Then the
// rows' candidates sweep panels of columns, which finishes one tile after another.
#pragma once

#include "leftovers.h"
#include "line.h"
#include "sweep.h"
#include "tile.h"

namespace tropical::cpu::pruned {
namespace {

// What depends on the dtype and the semiring, so that the loops around it need not.
template <class S>
struct Routines {
  void (*pack)(S* panel, const Operand&, Size batch, Range lines, Range k, bool minimizes, S floor);
  void (*sweep)(const Sweep<S>&, Lookahead);
  bool (*finish)(const Work&, const Job&, Results<S>);
  S zero;
  S floor;
};

template <class S>
class PrunedBlock {
  static constexpr Size kSide = kPanelLines<S>;

 public:
  PrunedBlock(const Work& work, const Job& job, const Routines<S>& routines)
      : work_(work), job_(job), routines_(routines), leftovers_(work, job.block, at<char>(0)) {}

  TT_OUTLINE void run() const {
    for (int side = 0; side < 2; ++side) {
      for (Size first = 0; first < lines_of(side).count; first += kSide) sweep_panel(side, first);
    }
    leftovers_.multiply();
  }

 private:
  template <class Item>
  Item* at(Size offset) const {
    return reinterpret_cast<Item*>(reinterpret_cast<char*>(&job_.buffers) + offset);
  }

  Range lines_of(int side) const { return side == 0 ? job_.block.rows : job_.block.columns; }

  Range part_of(int side, Size first) const {
    return {lines_of(side).first + first, lesser(kSide, lines_of(side).count - first)};
  }

  Results<S> results_at(Size scores, Size winners, Size run) const {
    return {at<S>(scores) + run * kSide,
            job_.wants_indices() ? at<int>(winners) + run * kSide : nullptr, kSide};
  }

  // Tiles lie in the order in which they are finished.
  Results<S> waiting(Size row, Size column) const {
    return results_at(work_.layout.block_scores, work_.layout.block_winners,
                      column / kSide * round_up(job_.block.rows.count, kSide) + row);
  }

  // The panel holds lines of one side, and meets the candidates of the other.
  void sweep_panel(int side, Size first) const {
    const Product& product = work_.product;
    const Layout& layout = work_.layout;
    const Size batch = job_.block.batches.first;
    const Operand& own = side == 0 ? product.a : product.b;
    const Operand& source = own.line_stride == 1 ? own : work_.lists[side].lines;
    const Lists& lists = work_.lists[1 - side];
    const Range others = lines_of(1 - side);
    const auto cursors = at<const Candidate<S>*>(layout.cursors);
    const Size first_list = lists.number(batch, others.first);
    for (Size i = 0; i < others.count; ++i) cursors[i] = lists.list<S>(first_list + i);

    S* const panel = at<S>(layout.panel);
    for (Range k{0, 0}; k.first < product.k; k.first += k.count) {
      k.count = lesser(layout.depth, product.k - k.first);
      routines_.pack(panel, source, batch, part_of(side, first), k, job_.minimizes,
                     routines_.floor);
      for (Size other = 0; other < others.count; other += kSide) {
        // With a single slab, every tile can use the same part of the cache.
        const Results<S> results =
            results_at(layout.strip_scores, layout.strip_winners, k.count < product.k ? other : 0);
        const Size count = part_of(1 - side, other).count;
        const bool is_last = k.first + k.count == product.k;
        routines_.sweep(
            {panel, k, cursors + other, count, lists.pitch, results, routines_.zero},
            is_last && side == 1 ? outputs_ahead(other, first) : Lookahead(job_.buffers));
        if (!is_last) continue;
        if (side == 0) {
          transpose(waiting(first, other), results, count);
        } else {
          finish(results, other, first);
        }
      }
    }
  }

  static void transpose(const Results<S> target, const Results<S> source, Size runs) {
    if (runs < kSide) target.clear(kSide * kSide, 0, target.winners != nullptr);
    const auto copy = [&]<class Item>(Item* to, Item* from) {
      copy_patch<sizeof(Item), Direction::kGather>(reinterpret_cast<char*>(from),
                                                   {{runs, kSide}, {kSide, 1}},
                                                   reinterpret_cast<char*>(to), kSide);
    };
    copy(target.scores, source.scores);
    if (target.winners != nullptr) copy(target.winners, source.winners);
  }

  Job tile_at(Size row, Size column) const {
    Job tile = job_;
    tile.block.rows = part_of(0, row);
    tile.block.columns = part_of(1, column);
    return tile;
  }

  // A tile's rows are too short for the processor to prefetch.
  Lookahead outputs_ahead(Size row, Size column) const {
    const Product& product = work_.product;
    const Job tile = tile_at(row, column);
    Lookahead lookahead(job_.buffers);
    lookahead.add(product.values, tile.first_output(), size_of(product.dtype), tile.outputs());
    if (job_.wants_indices()) {
      lookahead.add(product.indices.data, tile.first_output(), product.indices.bytes,
                    tile.outputs());
    }
    return lookahead;
  }

  void finish(const Results<S> results, Size row, Size column) const {
    const Job tile = tile_at(row, column);
    merge(results, waiting(row, column), tile.block.rows.count * kSide);
    leftovers_.note(row, column, !routines_.finish(work_, tile, results));
  }

  const Work& work_;
  const Job& job_;
  Routines<S> routines_;
  Leftovers leftovers_;
};

template <class Scoring>
void multiply_block(const Work& work, const Block& block, char* scratch) {
  using Bound = pruning::Bound<Scoring>;
  using Operation = typename Scoring::Operation;
  using T = typename Scoring::Entry;
  using S = typename Scoring::Score;
  // Only the indices need each term rounded.
  using Rounded = Either<kIsHalf<T> && !kSame<Operation, Lesser>, T, S>;
  const Job job{work.product,
                nullptr,
                block,
                Axis::kColumns,
                minimizes(work.product),
                Operation::kZeroIsNoPath,
                *reinterpret_cast<Buffers*>(scratch)};
  const Routines<S> routines{
      pack_panel<T, S>,
      job.wants_indices() ? sweep<Operation, Rounded, true, S> : sweep<Operation, S, false, S>,
      Tile<Scoring>::finish, Bound::zero(), Bound::kIntegerSums ? Bound::stand_in() : lowest<T>()};
  PrunedBlock<S>(work, job, routines).run();
}

}  // namespace
}  // namespace tropical::cpu::pruned
