// A task owns the sums that it adds to, so the results do not depend on the number of threads.
#include "conv/cpu/conv.h"
#include "conv/windows.h"
#include "conv/winners.h"
#include "structured/cpu/boxes.h"

namespace tropical::cpu {
namespace {

template <class S>
void scatter_amounts(const conv::Scatter& scatter, const Host& host) {
  constexpr double kOutputsPerWorker = 1 << 15;
  const conv::Winners<Size> winners(scatter);
  const conv::Convolution& c = scatter.convolution;
  const double grains = real(c.outputs()) / kOutputsPerWorker;
  // Calls start_row(its first output), and then what that returns with each column, k and amount.
  const auto for_each_winner = [&](Size channel, Size image, const structured::Gradient& side,
                                   const conv::Point& strides, const auto& start_row) {
    scatter.arrays.indices.visit([&](const auto* indices) {
      const Size columns = c.axes[0].outputs;
      const Size terms = winners.terms();
      for (Size first = 0; first < c.positions(); first += columns) {
        const conv::Point output = winners.output(channel, image * c.positions() + first);
        const auto* index = indices + output.offset(c.output_strides);
        const S* amount = static_cast<const S*>(side.amounts) + output.offset(strides);
        const auto send = start_row(output);
        for (Size column = 0; column < columns; ++column) {
          const Size k = index[column * c.output_strides.along[0]];
          if (k >= 0 && k < terms) send(column, k, amount[column * strides.along[0]]);
        }
      }
    });
  };

  if (scatter.arrays.a.amounts != nullptr) {
    using Offset = conv::Winners<Size>::Offset;
    auto* const within =
        static_cast<Offset*>(host.allocate(winners.terms() * Size{sizeof(Offset)}));
    for (int k = 0; k < winners.terms(); ++k) within[k] = winners.within_window(k);
    const Size step = c.axes[0].stride * c.input_strides.along[0];
    parallel_for(host, grains, c.images * c.groups, [&](Size task) {
      const Size group = task % c.groups;
      const auto start_row = [&](const conv::Point& output) {
        return [&, window = winners.window_of(output, group)](Size column, Size k, S amount) {
          winners.add_to_input(window + column * step + within[k], amount);
        };
      };
      for (Size channel = group * c.filters; channel < (group + 1) * c.filters; ++channel) {
        for_each_winner(channel, task / c.groups, scatter.arrays.a, scatter.a_amount_strides,
                        start_row);
      }
    });
  }
  if (scatter.arrays.b.amounts != nullptr) {
    parallel_for(host, grains, c.groups * c.filters, [&](Size channel) {
      const auto send = [&](Size /*column*/, Size k, S amount) {
        scatter.arrays.b.add(channel * winners.terms() + k, amount);
      };
      for (Size image = 0; image < c.images; ++image) {
        for_each_winner(channel, image, scatter.arrays.b, scatter.b_amount_strides,
                        [&](const conv::Point&) { return send; });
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
