#include "chain/cpu/checkpoints.h"

#include "chain/cpu/kernels.h"

namespace tropical::cpu {
namespace {

// Some steps of all sequences, and kernels whose scratch memory lasts no longer than they do.
struct Window {
  Window(const chain::Sequences& all, Size first, Size turns, Host whole_host)
      : host(std::move(whole_host)), sequences(all) {
    Size* const lengths = kernels.take<Size>(all.count);
    sequences.steps = min(turns + 1, all.steps - first);
    for (Size i = 0; i < all.count; ++i) lengths[i] = min(all.length(i) - first, sequences.steps);
    sequences.lengths = lengths;
    sequences.length_stride = 1;
    sequences.emissions.scores.data = all.emissions.scores.address(all.emissions.row(0, first));
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  Host host;
  ChainKernels kernels{host, {}};
  chain::Sequences sequences;
};

}  // namespace

void run(chain::Partition task, const Checkpoints& checkpoints, const Host& host) {
  const ChainKernels kernels{host, {}};
  const chain::Sequences& all = task.forward.sequences;
  // Each step overwrites the one before, which leaves the last of each sequence.
  task.forward.step_stride = 0;
  task.forward.values = kernels.take<double>(all.count, all.states);
  task.forward.trellis = {.shifts = kernels.take<double>(all.steps, all.count)};
  ChainKernels::fill_with_zeros(task.forward.values, all.row(0, 1));
  chain::Forward forward = task.forward;
  const auto advance = [&](Size first, Size turns) {
    const Window window(all, first, turns, host);
    forward.sequences = window.sequences;
    forward.trellis.shifts = task.forward.trellis.shifts + first * all.count;
    window.kernels.step_through(forward);
  };
  advance(0, 0);
  for (Size number = 0; number * checkpoints.interval < all.steps; ++number) {
    double* const checkpoint = checkpoints.alphas + all.row(0, number);
    std::copy_n(forward.values, all.row(0, 1), checkpoint);
    forward.checkpoint = checkpoint;
    advance(number * checkpoints.interval, checkpoints.interval);
  }
  kernels.for_each_team(task, all.count, real(all.steps) + 32.0 * all.states);
}

void run(chain::GradientResults task, Size arcs, double* seeds, const Checkpoints& checkpoints,
         const Host& host) {
  const ChainKernels kernels{host, {}};
  const chain::Sequences& all = task.sequences;
  const Size rows = (checkpoints.interval + 1) * all.count;
  const chain::Trellis trellis{kernels.take<double>(rows, all.states),
                               kernels.take<double>(rows, all.states, chain::kNormalizerEntries),
                               kernels.take<double>(rows)};
  auto* const adjoints = kernels.take<double>(rows, all.states);
  task.adjoints = adjoints;
  for (Size number = (all.steps - 1) / checkpoints.interval; number >= 0; --number) {
    task.first_step = number * checkpoints.interval;
    task.most_steps = checkpoints.interval;  // The window after has done the last step.
    Window window(all, task.first_step, checkpoints.interval, host);
    const chain::Sequences& some = window.sequences;
    window.kernels.for_each_team(chain::TrellisPadding{some, trellis}, some.steps * some.count,
                                 some.states);
    window.kernels.step_through(chain::Forward{{.sequences = some, .values = trellis.alphas},
                                               trellis,
                                               checkpoints.alphas + all.row(0, number)});
    chain::run(
        chain::Propagation<-1>{{.sequences = some, .values = adjoints}, trellis, nullptr, seeds},
        window.kernels);
    if (task.of_arcs != nullptr && some.steps > 1) {
      chain::run(chain::ArcSums{.sequences = some,
                                .trellis = trellis,
                                .onto = chain::Onto::kArcs,
                                .of_targets = adjoints,
                                .result = task.of_arcs,
                                .entries = arcs},
                 window.kernels);
    }
    chain::run(task, window.kernels);
    for (Size i = 0; i < some.count; ++i) {
      if (some.length(i) == 0) continue;
      std::copy_n(adjoints + some.row(i, 0), some.states, seeds + some.row(i, 0));
    }
  }
}

}  // namespace tropical::cpu
