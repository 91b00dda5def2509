// Compiled for each instruction set. A few vectors of doubles hold the lanes of a strip.
#include "dtw/cells.h"
#include "dtw/cpu/wavefront.h"
#include "platform/cpu/vector_exp_log.h"
#include "platform/cpu/vector_scoring.h"

namespace tropical::cpu {
namespace {

using dtw::kStripRows;
using dtw::kTileDiagonals;
using dtw::Span;
using dtw::Strip;
using Doubles = Vector<double>;
using Lane = dtw::Lane<Doubles>;
using Weights = dtw::Weights<Doubles>;
using Recursion = dtw::Recursion<VectorScoring<Plus, double, false>, Doubles>;

constexpr int kWidth = kLanes<double>;
constexpr int kVectors = kStripRows / kWidth;

constexpr int from_above(int lane) { return lane + kWidth - 1; }
constexpr int from_below(int lane) { return lane + 1; }

TT_INLINE auto lanes_within(Span lanes, int vector) {
  return lanes_before<double>(lanes.end - vector * kWidth) &
         ~lanes_before<double>(lanes.begin - vector * kWidth);
}

// A tile's entries, diagonal by diagonal. Those outside the region are stale, and never count.
class Tile {
 public:
  TT_INLINE Doubles get(int diagonal, int vector) const {
    return load<double>(&entries_[diagonal][Size{vector} * kWidth]);
  }
  TT_INLINE void set(int diagonal, int vector, Doubles values) {
    store(&entries_[diagonal][Size{vector} * kWidth], values);
  }

  TT_OUTLINE void read(const dtw::Array& array, const Strip& strip, Size start) {
    for_each(array, strip, start, [](double& own, auto entry) { own = widen(entry); });
  }

  TT_OUTLINE void write(const dtw::Array& array, const Strip& strip, Size start, double factor) {
    for_each(array, strip, start, [=]<class T>(double own, T& entry) {
      entry = narrow<T>(static_cast<Widened<T>>(dtw::scaled(own, factor)));
    });
  }

 private:
  template <class Body>
  TT_INLINE void for_each(const dtw::Array array, const Strip strip, Size start, const Body& body) {
    array.visit([&](auto* data) TT_INLINE_LAMBDA {
      for (int lane = 0; lane < strip.height(); ++lane) {
        const Span span = strip.diagonals_of(lane, start);
        const Size origin = array.offset(strip.pair, strip.top + lane, start - lane);
#pragma GCC unroll 2
        for (int at = span.begin; at < span.end; ++at) {
          body(entries_[at][lane], data[origin + at * array.column_stride]);
        }
      }
    });
  }

  alignas(TT_VECTOR_BYTES) double entries_[kTileDiagonals][kStripRows];
};

// The Weights of one diagonal, on their way to or from the job's steps.
struct DiagonalWeights {
  alignas(TT_VECTOR_BYTES) double earlier[kStripRows];
  alignas(TT_VECTOR_BYTES) double later[kStripRows];

  template <class S>
  TT_INLINE void write(dtw::Weights<S>* steps, Span lanes) const {
    for (int lane = lanes.begin; lane < lanes.end; ++lane) {
      steps[lane].earlier = static_cast<S>(earlier[lane]);
      steps[lane].later = static_cast<S>(later[lane]);
    }
  }

  template <class S>
  TT_INLINE void read(const dtw::Weights<S>* steps, Span lanes) {
    for (int lane = lanes.begin; lane < lanes.end; ++lane) {
      earlier[lane] = steps[lane].earlier;
      later[lane] = steps[lane].later;
    }
  }
};

// Calls body(the Weights of lane 0 on that diagonal).
template <class Body>
TT_INLINE void with_weights(const dtw::Job& job, const Strip& strip, Size diagonal,
                            const Body& body) {
  const Size slot = job.slot(strip.pair, strip.top, 0, diagonal);
  if (job.is_double) {
    body(static_cast<dtw::Weights<double>*>(job.steps) + slot);
  } else {
    body(static_cast<dtw::Weights<float>*>(job.steps) + slot);
  }
}

// Returns the score of the strip's last cell. `edge` holds the row above it, and then its last row.
template <bool Soft>
TT_OUTLINE double accumulate(const dtw::Job job, const Strip strip, Tile& costs, double* edge) {
  const Recursion recursion(job.temperature);
  const auto vectors = static_cast<int>(ceil_div(strip.height(), kWidth));
  Lane lanes[kVectors];
  for (Lane& lane : lanes) lane = Recursion::start();
  conditional_t<Soft, DiagonalWeights, Size[kStripRows]> steps;  // Of one diagonal.

  for (Size tile = 0; tile < strip.tiles(); ++tile) {
    const Size start = strip.start_of(tile);
    const Span upper = strip.upper_edge(start);
    const Span lower = strip.lower_edge(start);
    costs.read(job.input, strip, start);
    for (int at = 0; at < strip.diagonals_from(start); ++at) {
      const Size diagonal = start + at;
      const Span inside = strip.lanes_on(diagonal);
      Doubles before =
          broadcast(upper.holds(at) ? edge[diagonal] : Recursion::beyond(strip, diagonal));
      for (int vector = 0; vector < vectors; ++vector) {
        Lane& lane = lanes[vector];
        const Doubles above = shuffle<from_above>(before, lane.across);
        before = lane.across;
        const Doubles cost = costs.get(at, vector);
        const Size first = Size{vector} * kWidth;
        if constexpr (Soft) {
          const Weights own = recursion.soft(lane, above, cost, lanes_within(inside, vector));
          store(steps.earlier + first, own.earlier);
          store(steps.later + first, own.later);
        } else {
          store(steps + first, Recursion::hard(lane, above, cost, lanes_within(inside, vector)));
        }
      }
      if (lower.holds(at)) edge[diagonal - kStripRows + 1] = lanes[kVectors - 1].across[kWidth - 1];

      if (job.steps == nullptr || diagonal < 0) continue;
      if constexpr (Soft) {
        with_weights(job, strip, diagonal, [&](auto* to) { steps.write(to, inside); });
      } else {
        auto* const to =
            static_cast<unsigned char*>(job.steps) + job.slot(strip.pair, strip.top, 0, diagonal);
        for (int lane = inside.begin; lane < inside.end; ++lane) {
          to[lane] = static_cast<unsigned char>(steps[lane]);
        }
      }
    }
  }
  const int last = strip.height() - 1;
  return lanes[last / kWidth].along[last % kWidth];
}

template <bool Transposed>
TT_OUTLINE void visit_strip(const dtw::Job job, const Strip strip, Tile& amounts, double* edge) {
  const bool is_gradient = job.task == dtw::Task::kGradient;
  const double factor = is_gradient ? job.input.read(job.input.offset(strip.pair, 0, 0)) : 1;
  const auto vectors = static_cast<int>(ceil_div(strip.height(), kWidth));
  Lane lanes[kVectors] = {};
  if (const int last = strip.height() - 1; is_gradient && strip.is_last()) {
    lanes[last / kWidth].along[last % kWidth] = 1;  // It flows into the last cell.
  }
  DiagonalWeights weights{};

  for (Size turn = 0; turn < strip.tiles(); ++turn) {
    const Size start = strip.start_of(Transposed ? strip.tiles() - 1 - turn : turn);
    const Span upper = strip.upper_edge(start);
    const Span lower = strip.lower_edge(start);
    const int diagonals = strip.diagonals_from(start);
    if (!is_gradient) amounts.read(job.input, strip, start);
    for (int done = 0; done < diagonals; ++done) {
      const int at = Transposed ? diagonals - 1 - done : done;
      const Size diagonal = start + at;
      const Size lower_column = diagonal - kStripRows + 1;
      const Span inside = strip.lanes_on(diagonal);
      if (diagonal >= 0) {
        with_weights(job, strip, diagonal, [&](auto* from) { weights.read(from, inside); });
      }
      const bool receives = (Transposed ? lower : upper).holds(at);
      Doubles before = broadcast(receives ? edge[Transposed ? lower_column : diagonal] : 0);
      for (int count = 0; count < vectors; ++count) {
        const int vector = Transposed ? vectors - 1 - count : count;
        Lane& lane = lanes[vector];
        const Doubles received = Transposed ? shuffle<from_below>(lane.across, before)
                                            : shuffle<from_above>(before, lane.across);
        before = lane.across;
        const auto is_inside = lanes_within(inside, vector);
        const Size first = Size{vector} * kWidth;
        const Weights none = Weights::unreachable();
        const Weights own{is_inside ? load<double>(weights.earlier + first) : none.earlier,
                          is_inside ? load<double>(weights.later + first) : none.later};
        const Doubles amount = is_gradient ? Doubles{} : amounts.get(at, vector);
        amounts.set(at, vector, dtw::visit_cell<Transposed>(lane, received, amount, own));
      }
      if (Transposed && upper.holds(at)) edge[diagonal] = lanes[0].across[0];
      if (!Transposed && lower.holds(at))
        edge[lower_column] = lanes[kVectors - 1].across[kWidth - 1];
    }
    amounts.write(job.output, strip, start, factor);
  }
}

}  // namespace

template <Isa>
void run_wavefront(const dtw::Job& job, Size pair, double* edge) {
  const dtw::Region region = job.region(pair);
  const Size strips = ceil_div(region.rows, kStripRows);
  Tile tile{};
  for (Size turn = 0; turn < strips; ++turn) {
    const Strip strip{region, pair, turn * kStripRows};
    if (job.task == dtw::Task::kDistances) {
      const double score = job.temperature > 0 ? accumulate<true>(job, strip, tile, edge)
                                               : accumulate<false>(job, strip, tile, edge);
      if (strip.is_last()) job.output.write(pair, 0 - score);
    } else if (job.task == dtw::Task::kVisits) {
      visit_strip<false>(job, strip, tile, edge);
    } else {
      visit_strip<true>(job, {region, pair, (strips - 1 - turn) * kStripRows}, tile, edge);
    }
  }
}

template void run_wavefront<Isa::TT_ISA>(const dtw::Job&, Size, double*);

}  // namespace tropical::cpu
