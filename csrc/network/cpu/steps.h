// The CPU kernels that only a network's steps use, as the operators see them.
#pragma once

#include "network/backtrack.h"
#include "network/beam.h"
#include "network/fused_steps.h"
#include "network/sampling.h"
#include "network/small_jobs.h"
#include "network/spectrum.h"
#include "network/tile_gradients.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

void run(const network::NarrowStep& step, const Host& host);
void run(const network::FusedSteps& fused, const Host& host);
void run(const network::TileGradients& job, const Host& host);
void run(const network::SmallJobs& all, const Host& host);  // Only in log.
void run(const network::Backtrack& backtrack, const Host& host);
void run(const network::Draw& draw, const Host& host);
void run(const network::BeamStep& beam, const Host& host);
void run(const network::SpectrumStep& spectra, const Host& host);

}  // namespace tropical::cpu
