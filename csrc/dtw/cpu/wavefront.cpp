// Shares the pairs among the threads.
#include "dtw/cpu/wavefront.h"

#include <cstring>

#include "dtw/cells.h"

namespace tropical::cpu {

void run(const dtw::Job& job, const Host& host) {
  constexpr double kCellsPerThread = 20'000;
  const int workers =
      useful_workers(host.threads, real(job.batch) * real(job.rows) * real(job.columns),
                     kCellsPerThread, job.batch);
  const Size pitch = job.strips() > 1 ? round_up(job.columns, 8) : 0;
  auto* const edges = static_cast<double*>(host.allocate(workers * pitch * Size{sizeof(double)}));
  const auto wavefront = for_isa(host.isa, []<Isa Chosen> { return &run_wavefront<Chosen>; });

  run_tasks(host, workers, job.batch, [&](int worker, Size pair) {
    if (job.starts_from_zeros()) {
      const Size bytes = job.output.batch_stride * size_of(job.output.dtype);
      std::memset(static_cast<char*>(job.output.data) + pair * bytes, 0, bytes);
    }
    if (job.task == dtw::Task::kGradient && job.temperature == 0) {
      dtw::mark_best_path(job, pair);
    } else if (job.region(pair).rows > 0) {
      wavefront(job, pair, edges + worker * pitch);
    } else if (job.task == dtw::Task::kDistances) {
      job.output.write(pair, dtw::no_distance());
    }
  });
}

}  // namespace tropical::cpu
