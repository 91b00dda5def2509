// Launches the direct kernel for a run-time semiring and patch.
#pragma once

#include "../../dispatch.h"
#include "../folds/best_term.cuh"
#include "../launchers.h"
#include "../user_kernels.cuh"
#include "kernel.cuh"

namespace tropical::cuda {

template <class Fold, Patch Shape>
void launch_patches(const DirectLaunch& launch, void* stream) {
  const Teams& teams = launch.plan.teams;
  const Product& product = launch.pass.product;
  const UserTerms user = product.user.mirrored_if(launch.plan.long_side == Axis::kColumns);
  const auto kernel = or_users(direct_product<Fold, Shape>, user,
                               "direct_product<BestTerm<UserScoring, #>, Patch(#)>",
                               product.indices.data != nullptr, Shape);
  launch_kernel(kernel, {teams.blocks(launch.plan.all_teams()), launch.pass.splits()},
                kTeamBlockThreads, stream, launch,
                teams.size() > 1 ? PatchProduct<Fold, Shape>::kSharedBytes : 0);
}

template <class T>
void launch_direct(const DirectLaunch& launch, void* stream) {
  visit_scoring<T>(launch.pass.product.semiring, [&]<class Scoring>(Scoring) {
    const auto with_patch = [&]<Patch Shape>() {
      const bool with_indices = launch.pass.product.indices.data != nullptr;
      (with_indices ? launch_patches<BestTerm<Scoring, true>, Shape>
                    : launch_patches<BestTerm<Scoring, false>, Shape>)(launch, stream);
    };
    if (launch.plan.patch == Patch::kStrip) with_patch.template operator()<Patch::kStrip>();
    if (launch.plan.patch == Patch::kSquare) with_patch.template operator()<Patch::kSquare>();
    if (launch.plan.patch == Patch::kStack) with_patch.template operator()<Patch::kStack>();
  });
}

}  // namespace tropical::cuda
