// Carries out a plan, pass by pass.
#include "../dispatch.h"
#include "kernels.h"
#include "launchers.h"
#include "merge_splits.cuh"
#include "passes.h"
#include "user_kernels.cuh"

namespace tropical::cuda {
namespace {

Pass make_pass(const Product& product, const Plan& plan, Size first_k) {
  Pass pass{product.with_terms(first_k, lesser(plan.pass_k, product.k - first_k)), first_k,
            static_cast<int>(plan.split_k)};
  dispatch(product, [&](auto scoring) { pass.minimizes = scoring.minimizes; });
  if (first_k > 0) {
    pass.product.addend = {product.values, product.a.lines, product.b.lines, 1, {}};
    pass.product.addend.batch.append(product.batches, product.position(1, 0, 0));
  }
  return pass;
}

// The same pass, but with each split's results left in scratch memory.
Pass into_partials(Pass pass, const ScratchLayout& layout, char* scratch) {
  pass.first_k = 0;
  pass.product.addend.data = nullptr;
  pass.product.values = scratch + layout.partial_values;
  pass.stays_wide = pass.product.user.sums;
  if (pass.product.indices.data)
    pass.product.indices = {scratch + layout.partial_indices, sizeof(int)};
  return pass;
}

void merge(const Pass& pass, const Pass& partial, const Card& card, void* stream) {
  const Size outputs = pass.product.outputs();
  const MergeLaunch launch{
      pass, partial.product.values, static_cast<const int*>(partial.product.indices.data),
      static_cast<int>(pass.splits()), teams_for_partials(outputs, pass.splits(), card)};
  // The order of scores does not depend on the operation.
  const UserTerms& user = pass.product.user;
  const UserTerms adding = user.sums ? UserTerms{user.semiring} : UserTerms{};
  dispatch(pass.product, [&]<class Scoring>(Scoring) {
    launch_kernel(or_users(merge_splits<Scoring>, adding, "merge_sums<UserScoring>"),
                  {launch.teams.blocks(outputs)}, kTeamBlockThreads, stream, launch);
  });
}

}  // namespace

Card describe_card(int device) {
  Card card{};
  check(cudaDeviceGetAttribute(&card.multiprocessors, cudaDevAttrMultiProcessorCount, device));
  check(cudaDeviceGetAttribute(&card.major_version, cudaDevAttrComputeCapabilityMajor, device));
  check(
      cudaDeviceGetAttribute(&card.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  return card;
}

void multiply(const Product& product, const Plan& plan, const Card& card, void* scratch,
              void* stream) {
  const ScratchLayout layout(product, plan);
  char* const dense_scratch =
      static_cast<char*>(scratch) + (plan.prunes ? PrunedLayout(product, plan).dense : 0);
  const auto run = [&](const Pass& pass) {
    if (plan.kernel == Kernel::kTiled) {
      return run_tiled(pass, plan.tiled, layout, dense_scratch, stream);
    }
    visit_type(EntryTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
      if (plan.kernel == Kernel::kStaged) return launch_staged<T>(pass, plan.staged, stream);
      launch_direct<T>(describe_direct(pass, plan.direct), stream);
    });
  };
  for (Size first_k = 0; first_k < product.k; first_k += plan.pass_k) {
    Pass pass = make_pass(product, plan, first_k);
    if (plan.prunes) {
      pass.leftovers = run_pruned(pass, plan, {product, plan}, static_cast<char*>(scratch), stream);
    }
    if (pass.splits() == 1) {
      run(pass);
    } else {
      const Pass partial = into_partials(pass, layout, dense_scratch);
      run(partial);
      merge(pass, partial, card, stream);
    }
  }
}

}  // namespace tropical::cuda
