// The kernels of one dtype. Each is instantiated in a file of its own, to compile in parallel.
#pragma once

#include "direct/patches.h"
#include "pruned/lists.h"
#include "staged/block.h"
#include "tiled/tiles.h"

namespace tropical::cuda {

template <class T>
void launch_direct(const DirectLaunch& launch, void* stream);

template <class T>
void launch_staged(const Pass& pass, const StagedPlan& plan, void* stream);

template <class T, bool WithIndices>
void launch_tiled(TiledLaunch& launch, TileShape shape, void* stream);

template <class T>
void launch_probe(const ProbeLaunch& launch, void* stream);

template <class T>
void launch_pruned(const SelectLaunch& selection, const PrunedLaunch& launch, Size tiles,
                   void* stream);

// For float32, in tiles that have a rim.
void launch_rimmed(TiledLaunch& launch, TileShape shape, void* stream);

}  // namespace tropical::cuda
