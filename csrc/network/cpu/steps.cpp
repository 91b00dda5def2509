// Shares the work that only networks have among the threads.
#include "network/cpu/steps.h"

#include <span>
#include <vector>

#include "network/cpu/narrow_kernel.h"
#include "network/cpu/tiles.h"

namespace tropical::cpu {

namespace {

constexpr double kWorkPerWorker = 1 << 16;

// For visit_bodies, whose terms take some tens of nanoseconds.
auto in_parallel(const Host& host) {
  return [&host](const auto& body, Size count, double terms) {
    constexpr double kTermsPerWorker = 1 << 13;
    parallel_for(host, real(count) * terms / kTermsPerWorker, count, std::cref(body));
  };
}

}  // namespace

void run(const network::NarrowStep& step, const Host& host) {
  const StepRuns runs(step);
  const Size in_period = ceil_div(runs.period, runs.longest);
  const Size outputs = step.outputs.count();
  const Size tasks = outputs / runs.period * in_period;
  network::visit_step_scoring(
      step.dtype, step.semiring, step.is_bounded, [&]<class Scoring>(Scoring scoring) {
        auto* fold = fold_run<Scoring>;
        if (step.user.semiring != nullptr) {
          fold = user_kernel<decltype(fold_run<Scoring>)>(step.user, name_of(Isa::kBaseline),
                                                          "fold_run<UserScoring>");
        }
        parallel_for(
            host, real(outputs) * real(step.k.size) / kWorkPerWorker, tasks, [&](Size task) {
              const Size start = task % in_period * runs.longest;
              const int length = static_cast<int>(min<Size>(runs.longest, runs.period - start));
              fold(scoring.minimizes, step, runs, task / in_period * runs.period + start, length);
            });
      });
}

void run(const network::FusedSteps& fused, const Host& host) {
  constexpr Size kCacheLine = 64;
  const network::ChosenReducer& reducer = fused.reducer;
  const bool with_indices = fused.has_indices();
  TileKernel* const kernel =
      or_users(for_isa(host.isa, [&]<Isa I> { return tile_kernel<I>(reducer, with_indices); }),
               reducer.user, host.isa,
               std::string("fuse_tile<ScoringTile<UserOperation, UserEntry, ") +
                   (with_indices ? "true>>" : "false>>"));
  const Size table_bytes = network::TileTables::bytes(fused);
  const Tiles tiles{fused, {fused, static_cast<char*>(host.allocate(table_bytes))}};
  tiles.tables.fill(fused, 1, 0, 1);

  Size factors = 0;
  for (const auto& step : std::span(fused.steps, fused.count)) {
    factors = max(factors, Size{step.lines} * (step.terms + 1));
  }
  const Size each = round_up(
      fused.entry_bytes * fused.rows * kColumnsOfTile + factors * max<Size>(fused.entry_bytes, 4),
      kCacheLine);
  const Size count = fused.outer.count() * tiles.across();
  const double work = real(count) * fused.rows * kColumnsOfTile * fused.count;
  const int workers =
      useful_workers(host.threads, work, kWorkPerWorker,
                     std::clamp<Size>((host.most_scratch_bytes - table_bytes) / each, 1, count));
  char* const scratch = static_cast<char*>(host.allocate(workers * each));
  run_tasks(host, workers, count,
            [&](int worker, Size tile) { kernel(tiles, scratch + worker * each, tile); });
}

void run(const network::TileGradients& job, const Host& host) {
  constexpr Size kUnits = network::TileGradients::kMostUnitsOfThread;
  GradientKernel* const kernel =
      for_isa(host.isa, [&]<Isa I> { return gradient_kernel<I>(job.dtype); });
  const Size kept = job.kept.count();
  const Size units = job.others.count() * ceil_div(job.column_count, kColumnsOfTile);
  const Size splits = ceil_div(units, kUnits);
  const Size entries = kept * job.block_entries();
  auto* const partials =
      static_cast<double*>(host.allocate(splits * entries * Size{sizeof(double)}));
  const double terms = real(units) * kColumnsOfTile * real(entries);
  parallel_for(host, terms / kWorkPerWorker, splits * kept, [&](Size task) {
    const Size first = task / kept * kUnits;
    kernel(job, task % kept, first, min(first + kUnits, units),
           partials + task * job.block_entries());
  });
  for (Size i = entries; i < splits * entries; ++i) partials[i % entries] += partials[i];
  if (job.dtype == Dtype::kFloat32) {
    std::copy_n(partials, entries, static_cast<float*>(job.of_small));
  } else {
    std::copy_n(partials, entries, static_cast<double*>(job.of_small));
  }
}

void run(const network::SmallJobs& all, const Host& host) {
  constexpr int kResultsPerTask = 64;
  constexpr double kTermsPerWorker = 1 << 13;
  SmallKernel* const kernel =
      for_isa(host.isa, [&]<Isa I> { return small_log_kernel<I>(all.reducer.dtype); });
  for (const network::SmallJob& job : std::span(all.jobs, all.count)) {
    const double grains = real(job.results) * job.terms / kTermsPerWorker;
    if (grains < 2 || job.results <= kResultsPerTask) {
      kernel(all, job, 0, job.results);
      continue;
    }
    parallel_for(host, grains, ceil_div(job.results, kResultsPerTask), [&](Size task) {
      const auto first = static_cast<int>(task) * kResultsPerTask;
      kernel(all, job, first, min(first + kResultsPerTask, job.results));
    });
  }
}

void run(const network::Backtrack& backtrack, const Host& host) {
  parallel_for(host, real(backtrack.outputs) * backtrack.count / kWorkPerWorker, backtrack.outputs,
               std::cref(backtrack));
}

void run(const network::Draw& draw, const Host& host) {
  network::visit_bodies(draw, in_parallel(host));
}

void run(const network::BeamStep& beam, const Host& host) {
  const auto select = [&](const network::Candidates& lists, Size kept) {
    const auto in_list = [&](Size output) {
      network::Candidate* const list = lists.data + output * lists.pitch;
      std::nth_element(list, list + kept, list + lists.count);
      std::sort(list, list + kept);
    };
    in_parallel(host)(in_list, lists.outputs, real(lists.count));
  };
  network::visit_entry_type(
      beam, [&]<class T>(T) { network::visit_bodies<T>(beam, in_parallel(host), select); });
}

void run(const network::SpectrumStep& spectra, const Host& host) {
  network::visit_bodies(spectra, Size{4} * host.threads, in_parallel(host));
}

}  // namespace tropical::cpu
