// Dynamic time warping on the CPU.
#pragma once

#include "dtw/job.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

void run(const dtw::Job& job, const Host& host);

// Takes the strips of one pair in turn. `edge` is scratch memory for one row.
template <Isa>
void run_wavefront(const dtw::Job& job, Size pair, double* edge);

}  // namespace tropical::cpu
