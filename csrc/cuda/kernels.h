// The CUDA kernels, as the operators see them. They run on the current device and never wait for
// it. `scratch` holds the plan's scratch_bytes, and is null if that is 0.
#pragma once

#include <functional>

#include "backward/plan.h"
#include "plan.h"

namespace tropical::cuda {

using Allocate = std::function<void*(Size bytes)>;

Card describe_card(int device);

void multiply(const Product& product, const Plan& plan, const Card& card, void* scratch,
              void* stream);

// For a plan from choose_log_plan. `normalizers` may be null.
void multiply_log(const Product& product, const Plan& plan, void* normalizers, const Card& card,
                  const Allocate& allocate, void* stream);

void scatter_gradient(const Scatter& scatter, const ScatterPlan& plan, const Card& card,
                      void* scratch, void* stream);

void scatter_both_gradients(const Scatter& left, void* right_gradient, Size matrices_in_block,
                            void* stream);

}  // namespace tropical::cuda
