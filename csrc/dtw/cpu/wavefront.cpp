// Shares the pairs among the threads, and follows best paths back.
#include "dtw/cpu/wavefront.h"

#include <cstring>

#include "dtw/cells.h"

namespace tropical::cpu {
namespace {

// The gradient at temperature 0, into zeros. It stays within the region whatever the steps hold.
void mark_best_path(const dtw::Job& job, Size pair) {
  const dtw::Region region = job.region(pair);
  const double factor = job.input.read(job.input.offset(pair, 0, 0));
  const auto* const steps = static_cast<const unsigned char*>(job.steps);
  for (Size row = region.rows - 1, column = region.columns - 1; region.holds(row, column);) {
    const auto lane = static_cast<int>(row & (dtw::kStripRows - 1));
    const int step = steps[job.slot(pair, row - lane, lane, column + lane)];
    if (step >= dtw::kUnreachable) return;
    job.output.write(job.output.offset(pair, row, column), factor);
    row -= step == dtw::kLeft ? 0 : 1;
    column -= step == dtw::kAbove ? 0 : 1;
  }
}

}  // namespace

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
      mark_best_path(job, pair);
    } else if (job.region(pair).rows > 0) {
      wavefront(job, pair, edges + worker * pitch);
    } else if (job.task == dtw::Task::kDistances) {
      job.output.write(pair, dtw::no_distance());
    }
  });
}

}  // namespace tropical::cpu
