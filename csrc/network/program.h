// All that a run does, worked out once for a network and its operands' strides.
#pragma once

#include <memory>

#include "network/executor.h"

namespace tropical::network {

// What follows the steps.
enum class Ending : unsigned char { kValue, kBacktrack, kGradients, kSamples, kBeam };

// One action for the kernels of large steps, or several as small jobs.
struct Stage {
  int first_action;
  int end_action;
  int first_job = 0;
  int end_job = 0;
  double work = 0;
  double new_terms = 0;  // Not those that are recomputed.
};

struct Program {
  // A choice of states for each of the `assignments` is work too.
  Program(Scheduled scheduled, const ChosenReducer& reducer, Ending ending, Size assignments);

  Scheduled scheduled;
  std::vector<Action> actions;
  std::vector<Stage> stages;
  std::vector<PlacedJob> jobs;
  std::vector<SmallAxis> axes;
  std::vector<Backtrack> backtrack;
};

// One of the latest programs, or else a new one. The key holds all that `make` depends on.
std::shared_ptr<const Program> cached_program(std::vector<int64_t> key,
                                              const std::function<Program()>& make);

}  // namespace tropical::network
