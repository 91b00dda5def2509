// Picks the steps of a pruned product for its dtype and semiring.
#pragma once

#include "../../dispatch.h"
#include "block.h"
#include "probe.h"
#include "select.h"

namespace tropical::cpu::pruned {
namespace {

inline Steps steps_of(const Product& product) {
  Steps steps{};
  dispatch(product, [&]<class Scoring>(Scoring) {
    if constexpr (pruning::kCanPrune<Scoring>) {
      steps = {probe_output<Scoring>, select_lines<Scoring>, multiply_block<Scoring>};
    }
  });
  return steps;
}

}  // namespace
}  // namespace tropical::cpu::pruned
