// The card as a device of sums/run.h.
#include "../../sums/run.h"
#include "../launch.cuh"
#include "entries.cuh"
#include "kernels.h"
#include "plan.h"
#include "real_product.cuh"
#include "short_sums.cuh"
#include "strided.cuh"
#include "tiles.cuh"

namespace tropical::cuda {
namespace {

template <class Real>
using RealTile = PanelTile<Real, 2, sizeof(Real) / sizeof(float), 4>;

struct Device {
  template <class S>
  using Real = S;
  // Measured on an H100.
  template <class S>
  static constexpr sums::Costs kCosts = kSame<S, float> ? sums::Costs{1.4e-3, 5e-5, 8e-3, 3e4}
                                                        : sums::Costs{3.4e-3, 1.2e-4, 1.1e-2, 3e4};

  sums::Workspace workspace;
  Card card;
  void* stream;

  template <class Rule>
  void sum(const Rule& rule, const sums::Layout& layout) {
    if (!suits_tiles(layout, card, workspace)) return sum_strided(rule, layout);
    const TilesLaunch<Rule> launch{
        rule, layout.in_groups(), layout.runs_along_terms(sums::kRows, {layout.face().left_source}),
        layout.runs_along_terms(sums::kColumns, {layout.face().right_source})};
    const Size* const counts = launch.space.counts;
    const Size tiles = counts[sums::kBatches] * ceil_div(counts[sums::kRows], kSquareSide) *
                       ceil_div(counts[sums::kColumns], kSquareSide);
    launch_kernel(sum_in_tiles<Rule>, {tiles}, kSquareThreads, stream, launch);
  }

  template <class Rule>
  void sum_strided(const Rule& rule, const sums::Layout& layout) {
    using Sum = typename Rule::Sum;
    const StridedPlan plan = plan_strided(layout, sizeof(Sum), card, workspace);
    if (plan.suits_short_sums) {
      ShortLaunch<Rule> launch{rule, layout.flat()};
      launch.spread = spread_over(launch.space, sums::kColumns);
      return launch_kernel(sum_short<Rule>, {ceil_div(launch.spread.distance, kShortThreads)},
                           kShortThreads, stream, launch);
    }
    StridedLaunch<Rule> launch{rule, layout.flat(), plan.teams, plan.split_terms};
    const Size results = launch.space.results();
    const Size splits = ceil_div(layout.count(sums::kTerms), plan.split_terms);
    try {
      if (splits > 1) launch.partials = workspace.take<Sum>(splits * results);
    } catch (const OutOfMemory&) {
      if (std::exchange(workspace.split, When::kNever) == When::kNever) throw;
      return sum_strided(rule, layout);
    }
    const auto kernel = cuda::sum_strided<Rule>;
    launch_kernel(kernel, {plan.teams.blocks(results), splits}, kTeamBlockThreads, stream, launch);
    if (splits == 1) return;
    launch.splits_to_merge = static_cast<int>(splits);
    launch.teams = teams_for_partials(results, splits, card);
    launch_kernel(kernel, {launch.teams.blocks(results)}, kTeamBlockThreads, stream, launch);
  }

  template <class Body>
  void copy(const Body& body, const sums::Dimensions& dimensions, sums::Role from, sums::Role to) {
    const sums::Entries entries(dimensions, from, to);
    const EntriesPlan plan = plan_entries(entries);
    launch_kernel(visit_entries<Body>, {plan.blocks}, kEntryThreads, stream,
                  EntriesLaunch<Body>{body, entries.space, plan});
  }

  template <class T>
  static Size tiles_of(const sums::PanelShape& shape) {
    return shape.batches * ceil_div(shape.rows, RealTile<T>::kRows) *
           ceil_div(shape.columns, RealTile<T>::kColumns);
  }

  template <class T>
  Size split_terms(const sums::PanelShape& shape) const {
    return panel_split_terms(shape.terms, tiles_of<T>(shape), card, workspace.split);
  }

  template <class T>
  void multiply(const sums::Panels<T>& panels) {
    launch_kernel(multiply_panels<RealTile<T>>, {tiles_of<T>(panels.shape), panels.shape.splits()},
                  RealTile<T>::kThreads, stream, panels);
  }
};

}  // namespace

void run(const sums::Job& job, const sums::Workspace& workspace, const Card& card, void* stream) {
  Device device{workspace, card, stream};
  sums::run_on(device, job);
}

void draw(const sums::Draw& step, Dtype dtype, void* stream) {
  sums::visit_bodies(step, dtype, [&]<class Body>(const Body& body, Size count, Size /*terms*/) {
    launch_kernel(visit_numbers<Body>, {ceil_div(count, kEntryThreads)}, kEntryThreads, stream,
                  NumbersLaunch<Body>{body, count});
  });
}

}  // namespace tropical::cuda
