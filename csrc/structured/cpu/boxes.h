// Shares a sum of weights over boxes among the threads.
#pragma once

#include "platform/cpu/threads.h"
#include "structured/choice.h"
#include "structured/cpu/box_kernel.h"

namespace tropical::cpu {

constexpr double kWeightsInTask = 1 << 13;

template <bool OntoOutputs, class Boxes>
void sum_over_boxes(const structured::WeightArrays& weights, const Boxes& boxes, const Host& host) {
  const auto run = [&]<class Reduction>(std::type_identity<Reduction>, const std::string& name) {
    auto* const kernel = or_users(reduce_boxes<Reduction, Boxes>, weights.user, Isa::kBaseline,
                                  "reduce_boxes<" + name + ", " + Boxes::kName + ">");
    const auto length = static_cast<Size>(1 + kWeightsInTask / (1 + structured::most_terms(boxes)));
    const Size tasks = ceil_div(boxes.results, length);
    parallel_for(host, real(tasks), tasks, [&](Size task) {
      kernel(weights, boxes, {task * length, min((task + 1) * length, boxes.results)});
    });
  };
  structured::visit_reduction<OntoOutputs>(weights, run);
}

}  // namespace tropical::cpu
