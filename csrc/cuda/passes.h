// One pass of a product, on the direct, the tiled or the pruned kernel.
#pragma once

#include "pruned/layout.h"

namespace tropical::cuda {

DirectLaunch describe_direct(const Pass& pass, const DirectPlan& plan);

void run_tiled(const Pass& pass, const TiledPlan& plan, const ScratchLayout& layout, char* scratch,
               void* stream);

// Returns the tiles that remain for run_tiled.
Leftovers run_pruned(Pass pass, const Plan& plan, const PrunedLayout& layout, char* scratch,
                     void* stream);

// `across` has its lines adjacent, in aligned vectors, and its distinct matrices evenly spaced.
SlabMap map_slabs(Dtype dtype, const Operand& across, Size k);

// Packs `launch.k` entries of each line into `launch.target`, and describes the copy in words.
Operand packed(Dtype dtype, int semiring, const Operand& operand, PackLaunch launch, void* stream);

}  // namespace tropical::cuda
