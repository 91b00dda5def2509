// Launches the direct, staged and tiled kernels for a run-time semiring. It is compiled for each
// dtype, as TT_ENTRY, and once more with TT_FRINGE for the float32 tiles with a fringe.
#include "matmul/cuda/direct.cuh"
#include "matmul/cuda/multiply.h"
#include "matmul/cuda/staged.cuh"
#include "matmul/cuda/tiled/kernel.cuh"
#include "platform/cuda/launch.cuh"
#include "reducers/short_log_sum.h"

namespace tropical::cuda {
namespace {

template <class Reducer, Patch Shape>
void launch_direct(const DirectLaunch& launch, void* stream) {
  const Teams& teams = launch.plan.teams;
  const Product& product = launch.pass.product;
  const UserTerms user = product.user.mirrored_if(launch.plan.long_side == Axis::kColumns);
  const auto kernel = or_users(direct_product<Reducer, Shape>, user,
                               "direct_product<ReducerOf<UserScoring, #>, Patch(#)>",
                               product.wants_indices(), Shape);
  launch_kernel(kernel, {teams.blocks(launch.plan.all_teams()), launch.pass.splits()},
                kTeamBlockThreads, stream, launch,
                teams.size() > 1 ? PatchProduct<Reducer, Shape>::kSharedBytes : 0);
}

template <class Reducer>
void launch_staged(const Pass& pass, const StagedPlan& plan, void* stream) {
  const Product& product = pass.product;
  const StagedLaunch launch{pass,
                            plan,
                            Divisor(ceil_div(product.a.lines, plan.rows)),
                            SmallDivisor(plan.rows),
                            SmallDivisor(static_cast<int>(product.b.lines)),
                            SmallDivisor(static_cast<int>(product.k))};
  const auto kernel =
      or_users(staged_product<Reducer>, product.user, "staged_product<ReducerOf<UserScoring, #>>",
               product.wants_indices());
  launch_kernel(kernel,
                {ceil_div(product.batches, plan.matrices) * launch.blocks_in_matrix.value()},
                kStagedThreads, stream, launch, plan.shared_bytes);
}

// The values are the same whether or not normalizers are wanted, so those take a launch of their
// own.
template <class T>
void launch_short_log_sums(Pass pass, const StagedPlan& plan, void* stream) {
  if (pass.product.unrounded != nullptr) {
    Pass of_normalizers = pass;
    of_normalizers.product.values = nullptr;
    launch_staged<LogSumExp<Scoring<Plus, T>>>(of_normalizers, plan, stream);
    pass.product.unrounded = nullptr;
  }
  launch_staged<ShortLogSum<Scoring<Plus, T>>>(pass, plan, stream);
}

// Launches all tiles but those of the tail, and fills in `launch.tail` for the launch of those.
template <class Tile>
void launch_whole_tiles(void (*kernel)(TiledLaunch), TiledLaunch& launch, void* stream) {
  const Size batches = launch.pass.product.batches;
  const Size down = launch.a.last + Size{1};
  const Size across = launch.b.last + Size{1};
  const Size batches_per_grid = max<Size>(kMaxBlocks / (down * across), 1);
  Tail& tail = launch.tail;
  launch.order = TileOrder(down, across);
  for (Size first = 0; first < batches; first += batches_per_grid) {
    launch.first_batch = first;
    tail.first_tile = min(batches_per_grid, batches - first) * down * across - tail.tiles;
    launch_kernel(kernel, {tail.first_tile, launch.pass.splits()}, Tile::kThreads, stream, launch);
  }
  if (tail.tiles > 0) tail.shared_percent = shared_percent(kernel, Tile::kBlocksPerSm);
}

template <class Words, class Tile>
void launch_tiles(TiledLaunch& launch, TileShape shape, void* stream) {
  const Product& product = launch.pass.product;
  const auto kernel =
      or_users(tiled_product<Words, Tile>, product.user, "tiled_product<UserWords, UserTile<#, #>>",
               Tile::kHasIndices, shape);
  launch.a = Panels::of<Tile>(product.a, launch.a.access);
  launch.b = Panels::of<Tile>(product.b, launch.b.access);
  const Tail& tail = launch.tail;
  if (!tail.is_this_launch) return launch_whole_tiles<Tile>(kernel, launch, stream);
  launch_dependent(kernel, 4 * tail.tiles + 1, Tile::kThreads, stream, launch, 0,
                   tail.shared_percent);
}

template <class T, bool WithIndices, int Fringe>
void launch_tiles_of(TiledLaunch& launch, TileShape shape, void* stream) {
  visit_type(Semirings{}, launch.pass.product.semiring, [&]<class Semiring>(Semiring) {
    using EntryScoring = Scoring<typename Semiring::Operation, T>;
    if constexpr (!is_among(kDtypeOf<T>, Semiring::kTakes)) {
      return;
    } else if constexpr (Words<EntryScoring>::kInPlace) {
      visit_type(Float32Tiles<WithIndices>{}, static_cast<int>(shape), [&]<class Tile>(Tile) {
        launch_tiles<Words<EntryScoring, Semiring::kMinimizes>,
                     typename Tile::template WithFringe<Fringe>>(launch, shape, stream);
      });
    } else {
      launch_tiles<Words<EntryScoring>, PackedTile<T, WithIndices>>(launch, shape, stream);
    }
  });
}

}  // namespace

template <class T>
void launch_narrow(const Pass& pass, const Plan& plan, void* stream) {
  if constexpr (kIsFloat<T> && is_same_v<Widened<T>, float>) {
    if (pass.product.semiring == kLog && plan.kernel == Kernel::kStaged &&
        pass.product.k <= kLongestShortLogSum) {
      return launch_short_log_sums<T>(pass, plan.staged, stream);
    }
  }
  const auto run = [&]<class Reducer>(Reducer) {
    if (plan.kernel == Kernel::kStaged) return launch_staged<Reducer>(pass, plan.staged, stream);
    const DirectLaunch launch = describe_direct(pass, plan.direct);
    if constexpr (!kHasLargeState<Reducer>) {  // See choose_log_plan.
      if (plan.kernel == Kernel::kSquare)
        return launch_direct<Reducer, Patch::kSquare>(launch, stream);
    }
    if (plan.kernel == Kernel::kStack) return launch_direct<Reducer, Patch::kStack>(launch, stream);
    launch_direct<Reducer, Patch::kStrip>(launch, stream);
  };
  visit_reducer<T>(pass.product.semiring, pass.product.wants_indices(), run);
}

template <class T, int Fringe>
void launch_tiled(TiledLaunch& launch, TileShape shape, void* stream) {
  if (launch.pass.product.wants_indices())
    return launch_tiles_of<T, true, Fringe>(launch, shape, stream);
  launch_tiles_of<T, false, Fringe>(launch, shape, stream);
}

#ifdef TT_FRINGE
template void launch_tiled<float, kWidestFringe>(TiledLaunch&, TileShape, void*);
#else
template void launch_narrow<TT_ENTRY>(const Pass&, const Plan&, void*);
template void launch_tiled<TT_ENTRY, 0>(TiledLaunch&, TileShape, void*);
#endif

}  // namespace tropical::cuda
