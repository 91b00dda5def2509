// Binds a schedule to memory.
#pragma once

#include "schedule.h"

namespace tropical::steps {

// Where each label moves in one tensor. A label that it repeats has the sum of its strides.
struct View {
  const void* data;
  std::vector<std::pair<int, Size>> strides;

  Size stride_of(int label) const;
  // The stride that runs through these labels together, if they merge.
  Size stride_of(std::span<const int> labels) const {
    return labels.empty() ? 0 : stride_of(labels.back());
  }
};

struct Memory {
  std::vector<View> operands;
  char* arena;
  void* value;
  Size* states;  // A row for each label that the output lacks.
};

// Where the state of a label is found, for each output.
struct LabelPlace {
  Size place;  // Its stride in the output if it is open, and else its row of states.
  bool is_open;
};

class Binding {
 public:
  Binding(const Network& network, const Path& path, const Rules& rules, Memory memory);

  const Schedule& schedule() const { return schedule_; }

 protected:
  const Network& network() const { return network_; }
  std::vector<LabelPlace> label_places() const;
  const Memory& memory() const { return memory_; }

  bool is_root(const Step& step) const { return &step == schedule_.steps.data(); }
  char* at(double offset, double bytes) const;
  // For a step's entries.
  char* at(double offset, const Step& step) const;
  void* values_of(const Step& step) const;
  View view_of(const Step& step, const void* data) const;
  // A step with one input has it twice.
  std::array<View, 2> inputs_of(const Step& step) const;

 private:
  bool merges(int operand, std::span<const int> labels) const;

  const Network& network_;
  Rules rules_;
  Memory memory_;
  Schedule schedule_;
};

}  // namespace tropical::steps
