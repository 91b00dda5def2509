// Binds a schedule to memory, and describes each of its steps to a kernel, for any reducer.
#pragma once

#include "contract/job.h"
#include "matmul/product.h"
#include "network/backtrack.h"
#include "network/checkpoints.h"
#include "network/fused_steps.h"
#include "network/sampling.h"
#include "network/small_jobs.h"
#include "network/spectrum.h"
#include "network/tile_gradients.h"

namespace tropical::network {

// A run's buffers. Those of the operands and of their gradients follow.
enum Buffer : unsigned char { kArena, kValue, kGradientOfValue, kStates, kFirstOperandBuffer };

// A place that holds for any run.
struct Address {
  int buffer = kAbsent;
  Size offset = 0;

  void* in(std::span<char* const> buffers) const {
    return buffer == kAbsent ? nullptr : buffers[buffer] + offset;
  }
};

// Where each label moves in one tensor. A label that it repeats has the sum of its strides.
struct View {
  Address start;
  std::vector<std::pair<int, Size>> strides;
  Size plane_bytes = 0;  // From one plane of derivatives to the next.

  bool has(int label) const;
  Size stride_of(int label) const;

  // The stride that runs through these labels together, if they merge.
  Size stride_of(std::span<const int> labels) const {
    return labels.empty() ? 0 : stride_of(labels.back());
  }
};

// A schedule for operands with these strides. It knows nothing of where they are.
struct Scheduled {
  // Where the state of a label is found, for each output.
  struct LabelPlace {
    Size place;  // Its stride in the output if it is open, and else its row of states.
    bool is_open;
  };

  // With `as_measured`, the schedule does not depend on the strides.
  Scheduled(Network network, const Path& path, const Settings& settings, Size levels,
            std::vector<View> operands, std::vector<View> gradients, bool as_measured);

  Network network;
  Settings settings;
  std::vector<View> operands;
  std::vector<View> gradients;  // Of the operands. They are added to.
  Schedule schedule;
  std::vector<LabelPlace> places;
  std::vector<double> most_levels;  // That each step's entries can have, if they are spectra.
};

// A job of small_jobs.h whose pointers are yet to be filled in.
struct PlacedJob {
  SmallJob job;
  std::array<Address, SmallJob::kArrays> arrays;
  Address indices;

  SmallJob in(std::span<char* const> buffers) const;
};

class Executor {
 public:
  using RunJob = std::function<void(contract::Job&)>;

  // What returns no pointers needs no buffers.
  Executor(const Scheduled& scheduled, const ChosenReducer& reducer,
           std::span<char* const> buffers = {});

  const Schedule& schedule() const { return schedule_; }
  Size* states() const { return reinterpret_cast<Size*>(buffers_[kStates]); }
  Size summed_labels() const { return std::ssize(network_.sizes) - std::ssize(network_.output); }

  // Each action must come here first, also on resuming.
  void place(const Action& action) {
    if (action.kind != Action::Kind::kReverse) offsets_[action.position] = action.offset;
  }

  // A step for the generic kernels, and for each of the others. In log, the jobs for the planes
  // after the first need the normalizers that the first can write.
  void forward(const Step& step, Size planes, const RunJob& run) const;
  SpectrumStep spectrum_step(const Step& step) const;
  NarrowStep narrow_step(const Step& step) const;
  Product product(const Step& step) const;
  FusedSteps fused_steps(const Step& last) const;

  // Whether the step's offsets suit small jobs. These append their axes.
  bool has_small_offsets(const Step& step) const;
  PlacedJob small_job(const Step& step, SmallJob::Kind kind, std::vector<SmallAxis>& axes) const;
  PlacedJob small_gradient(const Step& step, int side, std::vector<SmallAxis>& axes) const;

  // The moves that read the best states from the indices. Their places count from the arena.
  std::vector<Backtrack> backtrack() const;

  // Adds the moves that turn a term's number into the states of the step's summed labels.
  void write_states(const Step& step, Backtrack& launch) const;

  // The gradients of a step's inputs, in log or sum_times. These and draw() need keeps_values.
  void backward(const Step& step, const RunJob& run) const;
  TileGradients tile_gradients(const Step& step) const;
  // Samples the labels that a step sums. The caller provides the memory for the block sums.
  Draw draw(const Step& step, Size columns, double most_block_sums) const;

 private:
  bool is_root(const Step& step) const { return &step == schedule_.steps.data(); }
  void* data_of(const View& view, Size plane = 0) const;
  Address values_of(const Step& step) const;
  Address index_address(const Step& step) const;
  Indices indices_of(const Step& step) const;
  View view_of(const Step& step, Address start) const;
  View gradient_of(const Step& step) const;
  View gradient_of_input(const Step& step, int side) const;
  // A step with one input has it twice.
  std::array<View, 2> inputs_of(const Step& step) const;
  ChosenReducer fast_reducer_of(const Step& step) const;
  contract::Job job(const Step& step, const View& a, const View& b, const View& x,
                    const View& result) const;
  PlacedJob small_job(const Labels& results, const Labels& terms,
                      const std::array<const View*, SmallJob::kArrays>& arrays,
                      std::vector<SmallAxis>& axes) const;

  const Scheduled& scheduled_;
  const Network& network_;
  const Schedule& schedule_;
  ChosenReducer reducer_;
  std::span<char* const> buffers_;
  std::vector<double> offsets_;  // Of each step's result.
};

}  // namespace tropical::network
