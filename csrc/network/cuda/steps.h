// The CUDA kernels that only a network's steps use, as the operators see them.
#pragma once

#include <vector>

#include "network/backtrack.h"
#include "network/beam.h"
#include "network/cuda/patches.h"
#include "network/fused_steps.h"
#include "network/sampling.h"
#include "network/small_jobs.h"
#include "network/spectrum.h"
#include "network/tile_gradients.h"
#include "platform/cuda/device.h"
#include "platform/host.h"

namespace tropical::cuda {

// Narrow steps store their indices in one byte.
constexpr Size kLongestNarrowK = 256;

void run(const network::NarrowStep& step, void* stream);
void run(const network::FusedSteps& fused, const Device& device, void* stream);
void run(const network::TileGradients& job, const Allocate& allocate, void* stream);
void run(const network::SmallJobs& all, void* stream);
void run(const network::Backtrack& backtrack, void* stream);
void run(const network::Draw& draw, void* stream);
void run(const network::BeamStep& beam, void* stream);
void run(const network::SpectrumStep& spectra, void* stream);

struct NarrowPlan {
  bool swaps_inputs;  // So that `a` is the larger. A network's operation commutes.
  Patches patches;
  std::vector<StepOffsets> origins;  // One for each launch. Threads are numbered in 31 bits.
};

NarrowPlan plan_narrow(const network::NarrowStep& step, bool may_be_grid,
                       Size most_threads = highest<int>());

}  // namespace tropical::cuda
