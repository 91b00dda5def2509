// The GPU's matrix product, as the operators see it, and what its source files share. Kernels
// run on the current device, and the host never waits for them.
#pragma once

#include "matmul/cuda/backward.h"
#include "matmul/cuda/pruned/layout.h"
#include "matmul/log_gradients.h"

namespace tropical::cuda {

// `scratch` holds the plan's scratch_bytes, and is null if that is 0. In log, the plan is from
// choose_log_plan.
void multiply(const Product& product, const Plan& plan, const Device& device, void* scratch,
              void* stream);

void scatter_gradient(const Scatter& scatter, const ScatterPlan& plan, const Device& device,
                      void* scratch, void* stream);

void scatter_both_gradients(const Scatter& left, void* right_gradient, Size matrices_in_block,
                            void* stream);

void run(const LogGradients& job, const Device& device, void* stream);

DirectLaunch describe_direct(const Pass& pass, const DirectPlan& plan);

void run_tiled(const Pass& pass, const TiledPlan& plan, const ScratchLayout& layout, char* scratch,
               void* stream);

// Returns the tiles that remain for run_tiled.
Leftovers run_pruned(Pass pass, const Plan& plan, const PrunedLayout& layout, char* scratch,
                     void* stream);

// Packs `launch.k` entries of each line into `launch.target`, and describes the copy in words.
Operand packed(Dtype dtype, int semiring, const Operand& operand, PackLaunch launch, void* stream);

// These are instantiated in a translation unit for each dtype.

template <class T>
void launch_narrow(const Pass& pass, const Plan& plan, void* stream);

template <class T, int Fringe>
void launch_tiled(TiledLaunch& launch, TileShape shape, void* stream);

template <class T>
void launch_probe(const ProbeLaunch& launch, void* stream);

template <class T>
void launch_pruned(const SelectLaunch& selection, const PrunedLaunch& launch, Size tiles,
                   void* stream);

}  // namespace tropical::cuda
