// Binds a schedule to memory, and describes its steps to the kernels.
#pragma once

#include "narrow.h"
#include "schedule.h"
#include "walk.h"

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

class Run {
 public:
  Run(const Network& network, const Path& path, const Rules& rules, int semiring, Dtype dtype,
      Memory memory);

  const Schedule& schedule() const { return schedule_; }

  NarrowStep narrow_step(const Step& step) const;
  Product product(const Step& step) const;
  void walk(const std::function<void(const Walk&)>& follow) const;

 private:
  bool merges(int operand, std::span<const int> labels) const;
  std::array<View, 2> inputs_of(const Step& step) const;
  int semiring_of(const Step& step) const;
  void* values_of(const Step& step) const;
  Indices indices_of(const Step& step) const;
  char* at(double offset, double bytes) const;

  const Network& network_;
  int semiring_;
  Dtype dtype_;
  Memory memory_;
  Schedule schedule_;
};

}  // namespace tropical::steps
