// Sparse products on CUDA. The host cannot see a malformed pattern without waiting for the device,
// so the rows that it spoils come out as NaN, or in integers lack the terms in question.
#pragma once

#include <optional>

#include "platform/cuda/device.h"
#include "platform/host.h"
#include "sparse/rows.h"

namespace tropical::cuda {

// With `split` at kAlways, even short rows are cut into nodes.
void run(const sparse::Product& product, std::optional<When> split, const Device& device,
         const Allocate& allocate, void* stream);
void run(const sparse::WeightSums& sums, std::optional<When> split, const Device& device,
         const Allocate& allocate, void* stream);
void run(const sparse::Scatter& scatter, void* stream);

}  // namespace tropical::cuda
