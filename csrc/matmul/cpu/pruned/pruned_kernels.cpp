// Multiplies one block of a pruned product. See platform/cpu/isa.h.
#include "matmul/cpu/pruned/select.h"
#include "matmul/cpu/pruned/sweep.h"

namespace tropical::cpu::pruned {
namespace {

// The tiles of a block that are left to the dense kernel. It takes neighbours together, because it
// packs its operands anew for each call.
class Leftovers {
 public:
  Leftovers(const Work& work, const Job& job)
      : work_(work),
        job_(job),
        side_(work.layout.side),
        down_(ceil_div(job.block.rows.count, side_)),
        across_(ceil_div(job.block.columns.count, side_)) {}

  // Every tile must be noted, by its corner within the block.
  void note(Size row, Size column, bool is_left) const {
    *mark(row / side_, column / side_) = is_left;
  }

  TT_OUTLINE void multiply() const {
    for (Size down = 0; down < down_; ++down) {
      for (Size across = 0; across < across_; ++across) {
        if (*mark(down, across)) multiply_from(down, across);
      }
    }
  }

 private:
  bool* mark(Size down, Size across) const {
    return job_.scratch<bool>(work_.layout.marks) + down * across_ + across;
  }

  // How many tiles in a row are marked, up to `most`.
  Size run_from(Size down, Size across, Size most) const {
    Size count = 0;
    while (count < most && *mark(down, across + count)) ++count;
    return count;
  }

  Range lines_of(Range whole, Size first_tile, Size tiles) const {
    const Size first = first_tile * side_;
    return {whole.first + first, min(tiles * side_, whole.count - first)};
  }

  void multiply_from(Size down, Size across) const {
    const Size width = run_from(down, across, min(across_ - across, kMaxBlockColumns / side_));
    const Size most_height = min(down_ - down, kMaxBlockRows / side_);
    Size height = 0;
    for (; height < most_height && run_from(down + height, across, width) == width; ++height) {
      __builtin_memset(mark(down + height, across), 0, width);
    }
    const auto [batches, rows, columns] = job_.block;
    work_.dense(work_.product, {Kernel::kPacked, Axis::kColumns},
                {batches, lines_of(rows, down, height), lines_of(columns, across, width)},
                job_.scratch<char>(0));
  }

  const Work& work_;
  const Job& job_;
  Size side_;
  Size down_;
  Size across_;
};

// What depends on the dtype and the semiring, so that the loops around it need not.
template <class S>
struct Routines {
  S (*pack)(S* panel, const Operand&, Size batch, Range lines, Range k, bool minimizes);
  void (*sweep)(const Sweep<S>&, Prefetcher);
  bool (*finish)(const Work&, const Job&, Results<S>);
  S zero;
};

// First the columns' candidates sweep panels of rows, and their results wait, transposed. Then the
// rows' candidates sweep panels of columns, which finishes one tile after another.
template <class S>
class PrunedBlock {
  static constexpr Size kSide = kPanelLines<S>;

 public:
  PrunedBlock(const Work& work, const Job& job, const Routines<S>& routines)
      : work_(work), job_(job), routines_(routines), leftovers_(work, job) {}

  TT_OUTLINE void run() const {
    for (int side = columns_have_lists() ? 0 : 1; side < 2; ++side) {
      for (Size first = 0; first < lines_of(side).count; first += kSide) sweep_panel(side, first);
    }
    leftovers_.multiply();
  }

 private:
  bool columns_have_lists() const { return work_.verdict.way != pruning::Way::kFirstMaxima; }

  Range lines_of(int side) const { return side == 0 ? job_.block.rows : job_.block.columns; }

  Range part_of(int side, Size first) const {
    return {lines_of(side).first + first, min(kSide, lines_of(side).count - first)};
  }

  Results<S> results_at(Size scores, Size winners, Size run) const {
    return {job_.scratch<S>(scores) + run * kSide,
            job_.wants_indices() ? job_.scratch<int>(winners) + run * kSide : nullptr, kSide};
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
    const auto cursors = job_.scratch<const Candidate<S>*>(layout.cursors);
    const Size first_list = lists.number(batch, others.first);
    for (Size i = 0; i < others.count; ++i) cursors[i] = lists.list<S>(first_list + i);

    S* const panel = job_.scratch<S>(layout.panel);
    for (Range k{0, 0}; k.first < product.k; k.first += k.count) {
      k.count = min(layout.depth, product.k - k.first);
      const S least = routines_.pack(panel, source, batch, part_of(side, first), k, job_.minimizes);
      for (Size other = 0; other < others.count; other += kSide) {
        // With a single slab, every tile can use the same part of the cache.
        const Results<S> results =
            results_at(layout.strip_scores, layout.strip_winners, k.count < product.k ? other : 0);
        const Size count = part_of(1 - side, other).count;
        const bool is_last = k.first + k.count == product.k;
        // A tile's rows are too short for the processor to prefetch.
        Prefetcher prefetcher(job_.buffers);
        if (is_last && side == 1) tile_at(other, first).prefetch_outputs(prefetcher);
        routines_.sweep(
            {panel, least, k, cursors + other, count, lists.pitch, results, routines_.zero},
            prefetcher);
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
    if (runs < kSide) target.clear(kSide * kSide, 0);
    const Patch patch{{runs, kSide}, {kSide, 1}};
    gather_patch(source.scores, patch, target.scores, kSide);
    if (target.winners != nullptr) gather_patch(source.winners, patch, target.winners, kSide);
  }

  Job tile_at(Size row, Size column) const {
    Job tile = job_;
    tile.block.rows = part_of(0, row);
    tile.block.columns = part_of(1, column);
    return tile;
  }

  void finish(const Results<S> results, Size row, Size column) const {
    const Job tile = tile_at(row, column);
    if (columns_have_lists()) merge(results, waiting(row, column), tile.block.rows.count * kSide);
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
  using Rounded = conditional_t<kIsHalf<T> && !is_same_v<Operation, Min>, T, S>;
  const Job job = make_job<Operation>(work.product, block, Axis::kColumns,
                                      minimizes(work.product.semiring), scratch);
  const Routines<S> routines{
      pack_panel<T, S>,
      job.wants_indices() ? sweep<Operation, Rounded, true, S> : sweep<Operation, S, false, S>,
      Tile<Scoring>::finish, Bound::zero()};
  PrunedBlock<S>(work, job, routines).run();
}

}  // namespace

template <Isa>
Steps steps_of(const Product& product) {
  Steps steps{};
  dispatch(product, [&]<class Scoring>(Scoring) {
    if constexpr (pruning::kCanPrune<Scoring>) {
      steps = {probe_output<Scoring>, select_lines<Scoring>, multiply_block<Scoring>};
    }
  });
  return steps;
}

template Steps steps_of<Isa::TT_ISA>(const Product& product);

}  // namespace tropical::cpu::pruned
