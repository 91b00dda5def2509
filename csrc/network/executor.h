// Binds a schedule to memory, and describes each of its steps to a kernel, for any reducer.
#pragma once

#include "contract/job.h"
#include "matmul/product.h"
#include "network/backtrack.h"
#include "network/narrow_step.h"
#include "network/sampling.h"
#include "network/schedule.h"

namespace tropical::network {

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
  const void* gradient_of_value;
  std::vector<View> gradients;  // Of the operands. They are added to.
};

struct ChosenReducer {
  int number;  // Of a semiring, or as in reducers/all.h.
  Dtype dtype;
  UserTerms user;
  Size parameter;

  // Whether the product's kernels and the narrow steps take it. All else runs on contract/.
  bool has_fast_paths() const { return number < kLog; }
};

class Executor {
 public:
  Executor(const Network& network, const Path& path, const Settings& settings,
           ChosenReducer reducer, Memory memory);

  const Schedule& schedule() const { return schedule_; }

  // A step for the generic kernels, and for each fast path.
  contract::Job job(const Step& step) const;
  NarrowStep narrow_step(const Step& step) const;
  Product product(const Step& step) const;

  // Calls run() with the moves that read the best states from the indices, one launch at a time.
  void backtrack(const std::function<void(const Backtrack&)>& run) const;

  // The gradient of one input. This and draw() are in the log semiring, and need keeps_values.
  contract::Job backward(const Step& step, int side) const;
  // Samples the labels that a step sums. The caller provides the memory for the block sums.
  Draw draw(const Step& step, Size columns, double most_block_sums) const;

 private:
  // Where the state of a label is found, for each output.
  struct LabelPlace {
    Size place;  // Its stride in the output if it is open, and else its row of states.
    bool is_open;
  };

  bool merges(int operand, std::span<const int> labels) const;
  bool is_root(const Step& step) const { return &step == schedule_.steps.data(); }
  char* at(double offset, const Step& step, int bytes_per_entry) const;
  void* values_of(const Step& step) const;
  Indices indices_of(const Step& step) const;
  View view_of(const Step& step, const void* data) const;
  // A step with one input has it twice.
  std::array<View, 2> inputs_of(const Step& step) const;
  ChosenReducer fast_reducer_of(const Step& step) const;
  contract::Job job(const Step& step, const View& a, const View& b, const View& x) const;

  const Network& network_;
  Settings settings_;
  ChosenReducer reducer_;
  Memory memory_;
  Schedule schedule_;
  std::vector<LabelPlace> places_;
};

}  // namespace tropical::network
