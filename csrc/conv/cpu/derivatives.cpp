// A task owns the sums that it adds to, so the results do not depend on the number of threads.
#include "conv/cpu/conv.h"
#include "conv/windows.h"
#include "conv/winners.h"
#include "structured/cpu/boxes.h"

namespace tropical::cpu {
namespace {

template <class S>
void scatter_amounts(const conv::Scatter& scatter, const Host& host) {
  constexpr double kOutputsPerWorker = 1 << 13;
  const conv::Winners<Size> winners(scatter);
  const conv::Convolution& c = scatter.convolution;
  const double grains = real(c.outputs()) / kOutputsPerWorker;
  const auto for_each_winner = [&](Size channel, Size image, const auto& visit) {
    const Size columns = c.axes[0].outputs;
    for (Size first = 0; first < c.positions(); first += columns) {
      conv::Point output = winners.output(channel, image * c.positions() + first);
      for (; output.along[0] < columns; ++output.along[0]) {
        if (const int k = winners.k_of(output); k != kNoWinner) visit(output, k);
      }
    }
  };

  if (scatter.arrays.a.amounts != nullptr) {
    parallel_for(host, grains, c.images * c.groups, [&](Size task) {
      const Size group = task % c.groups;
      for (Size channel = group * c.filters; channel < (group + 1) * c.filters; ++channel) {
        for_each_winner(channel, task / c.groups, [&](const conv::Point& output, int k) {
          winners.add_to_input(winners.window_of(output, group) + winners.within_window(k),
                               winners.amount_for_input<S>(output));
        });
      }
    });
  }
  if (scatter.arrays.b.amounts != nullptr) {
    parallel_for(host, grains, c.groups * c.filters, [&](Size channel) {
      for (Size image = 0; image < c.images; ++image) {
        for_each_winner(channel, image, [&](const conv::Point& output, int k) {
          scatter.arrays.b.add(channel * winners.terms() + k, winners.amount_for_weight<S>(output));
        });
      }
    });
  }
}

}  // namespace

void run(const conv::Scatter& scatter, const Host& host) {
  (scatter.arrays.amounts_are_double ? scatter_amounts<double> : scatter_amounts<float>)(scatter,
                                                                                         host);
}

void run(const conv::WeightSums& sums, const Host& host) {
  visit_windows(sums, [&]<bool OntoOutputs>(const auto& arrays, const auto& windows) {
    sum_over_boxes<OntoOutputs>(arrays, windows, host);
  });
}

}  // namespace tropical::cpu
