// Runs a job on the GPU: the Kernels of contract/run.h.
#include "contract/cuda/contract.h"
#include "contract/cuda/kernels.cuh"
#include "contract/cuda/real_product.cuh"
#include "contract/cuda/sifted_kernel.cuh"
#include "contract/run.h"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {
namespace {

template <class Kernel>
Kernel* chosen(Kernel* built_in, const char* name, const contract::UserReduction& user) {
  return or_users(built_in, user.terms, user.instance_of(name).c_str());
}

struct Kernels {
  // Measured on an H100.
  template <class S>
  static constexpr contract::Costs kCosts =
      is_same_v<S, float> ? contract::Costs{1.4e-3, 5e-5, 8e-3, 3e4}
                          : contract::Costs{3.4e-3, 1.2e-4, 1.1e-2, 3e4};

  contract::Workspace workspace;
  Device device;
  void* stream;

  template <class Reduction>
  void reduce(const Reduction& reduction, const contract::Layout& layout,
              const contract::UserReduction& user = {}) {
    if (!suits_tiles(layout, device, workspace)) return reduce_strided(reduction, layout, user);
    reduce_tiles(reduction, layout, user, nullptr);
  }

  bool sifts(const contract::Layout& layout) const {
    return is_worth_sifting(layout, device, workspace);
  }

  template <class Reduction, class S>
  void sift(const Reduction& reduction, const contract::Layout& layout,
            const contract::Sieve<S>& sieve) {
    const auto runs = static_cast<int>(ceil_div(sieve.shape.terms, kSiftedTerms));
    const SiftedLaunch<Reduction, S> launch{
        reduction, contract::space_of<contract::kSiftedArrays>(layout.in_groups()), sieve,
        scattered_order(runs, !contract::kSumsWeights<Reduction>), static_cast<bool*>(sieve.spare)};
    launch_kernel(reduce_sifted<Reduction, S>, {tiles_of(sieve.shape, kSiftedSide, kSiftedSide)},
                  kSiftedThreads, stream, launch);
    reduce_tiles(reduction, layout, {}, launch.finished);
  }

  template <class Reduction>
  void reduce_tiles(const Reduction& reduction, const contract::Layout& layout,
                    const contract::UserReduction& user, const bool* finished) {
    const TilesLaunch<Reduction> launch{
        reduction, contract::space_of<Reduction::kArrays>(layout.in_groups()),
        layout.runs_along_terms(contract::kRows, {layout.roles().left_source}),
        layout.runs_along_terms(contract::kColumns, {layout.roles().right_source}), finished};
    const Size* const counts = launch.space.counts;
    const Size tiles = counts[contract::kBatches] * ceil_div(counts[contract::kRows], kSquareSide) *
                       ceil_div(counts[contract::kColumns], kSquareSide);
    launch_kernel(chosen(reduce_in_tiles<Reduction>, "reduce_in_tiles", user), {tiles},
                  kSquareThreads, stream, launch);
  }

  template <class Reduction>
  void reduce_strided(const Reduction& reduction, const contract::Layout& layout,
                      const contract::UserReduction& user = {}) {
    using State = typename Reduction::State;
    const StridedPlan plan = plan_strided(layout, sizeof(State), device, workspace);
    const auto space = contract::space_of<Reduction::kArrays>(layout.flat());
    if (plan.suits_short_sums) {
      const ShortLaunch<Reduction> launch{reduction, space, spread_over(space, contract::kColumns)};
      return launch_kernel(chosen(reduce_short<Reduction>, "reduce_short", user),
                           {ceil_div(launch.spread.distance, kShortThreads)}, kShortThreads, stream,
                           launch);
    }
    StridedLaunch<Reduction> launch{reduction, space, plan.teams, plan.split_terms};
    const Size splits = ceil_div(layout.count(contract::kTerms), plan.split_terms);
    try {
      if (splits > 1) launch.partials = workspace.take<State>(splits * space.results());
    } catch (const OutOfMemory&) {
      if (std::exchange(workspace.split, When::kNever) == When::kNever) throw;
      return reduce_strided(reduction, layout, user);
    }
    launch_kernel(chosen(cuda::reduce_strided<Reduction>, "reduce_strided", user),
                  {plan.teams.blocks(space.results()), splits}, kTeamBlockThreads, stream, launch);
    if (splits == 1) return;
    launch_merge(contract::SplitReduction<Reduction>{reduction, space, splits, launch.partials},
                 device, stream);
  }

  template <class Body>
  void copy(const Body& body, const contract::Dimensions& dimensions, Array from, Array to) {
    const contract::Entries entries(dimensions, from, to);
    const EntriesPlan plan = plan_entries(entries);
    launch_kernel(visit_entries<Body>, {plan.blocks}, kTeamBlockThreads, stream,
                  EntriesLaunch<Body>{body, entries.space, plan});
  }

  // Hopper's tensor cores take float64 as quickly as its ordinary pipes take float32. Code that was
  // built for an older device lacks the instruction.
  bool has_tensor_cores() const {
    if (device.major_version != 9 || workspace.is_portable) return false;
    static const bool is_built = ptx_version_of(multiply_panels<TensorCoreTile<double>>) >= 90;
    return is_built;
  }

  template <class S>
  void visit_real(const contract::Layout& layout, const auto& visit) const {
    if constexpr (is_same_v<S, float>) {
      if (has_tensor_cores() && is_worth_widening(layout, workspace))
        return visit(contract::ShortDouble{});
    }
    visit(S{});
  }

  template <class Real>
  auto visit_tile(const auto& visit) const {
    if constexpr (is_same_v<Real, contract::ShortDouble>) {
      return visit(TensorCoreTile<Real>{});
    } else {
      if constexpr (is_same_v<Real, double>) {
        if (has_tensor_cores()) return visit(TensorCoreTile<Real>{});
      }
      return visit(PanelTile<Real>{});
    }
  }

  static Size tiles_of(const contract::PanelShape& shape, int rows, int columns) {
    return shape.batches * ceil_div(shape.rows, rows) * ceil_div(shape.columns, columns);
  }

  template <class Real>
  Size split_terms(const contract::PanelShape& shape) const {
    return visit_tile<Real>([&]<class Tile>(Tile) {
      const Size tiles = tiles_of(shape, Tile::kRows, Tile::kColumns);
      return panel_split_terms(shape.terms, tiles, device, workspace.split);
    });
  }

  template <class Real>
  void multiply(const contract::Panels<Real>& panels) {
    visit_tile<Real>([&]<class Tile>(Tile) {
      const Size tiles = tiles_of(panels.shape, Tile::kRows, Tile::kColumns);
      launch_kernel(multiply_panels<Tile>, {tiles, panels.shape.splits()}, Tile::kThreads, stream,
                    panels);
    });
  }
};

}  // namespace

void run(const contract::Job& job, const contract::Workspace& workspace, const Device& device,
         void* stream) {
  Kernels kernels{workspace, device, stream};
  contract::run_on(kernels, job);
}

}  // namespace tropical::cuda
