// The CUDA kernels, as the operators see them. They run on the current device and never wait for
// it.
#pragma once

#include "plan.h"

namespace tropical::cuda {

Card describe_card(int device);

// `scratch` holds scratch_bytes(product, plan).
void multiply(const Product& product, const Plan& plan, void* scratch, void* stream);

void scatter_gradient(const Scatter& scatter, const Card& card, void* stream);

}  // namespace tropical::cuda
