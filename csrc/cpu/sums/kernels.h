// The CPU kernels for sums, as the operators see them.
#pragma once

#include "../../sums/draw.h"
#include "../../sums/job.h"
#include "../../sums/panels.h"
#include "../kernels.h"

namespace tropical::cpu {

// The framework's real product. In float64 it heeds no setting of precision, and its long sums are
// exact enough. It is never split.
using RealProduct = void (*)(const sums::Panels<double>& panels);

void run(const sums::Job& job, const sums::Workspace& workspace, RealProduct multiply,
         int instruction_set, const Host& host);

// Whether cpu::multiply should be done with a log product sooner than the factored sum and
// its repairs.
bool is_narrow(const Product& product, int instruction_set);

void draw(const sums::Draw& step, Dtype dtype, const Host& host);

}  // namespace tropical::cpu
