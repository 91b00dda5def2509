// Describes a schedule's steps as sums: in the log semiring, or for counting.
#pragma once

#include "../sums/draw.h"
#include "../sums/job.h"
#include "binding.h"

namespace tropical::steps {

struct Gradients {
  const void* of_value;
  std::vector<View> of_operands;  // These are added to.
};

class SumRun : public Binding {
 public:
  // `kind` gives the task, the dtype and the modulus.
  SumRun(const Network& network, const Path& path, const Rules& rules, sums::Job kind,
         Memory memory);

  sums::Job forward(const Step& step) const;

  // The rest need kept values.
  sums::Job backward(const Step& step, int side, const Gradients& gradients) const;
  // For a step that sums over something. The caller provides the memory for its block sums.
  sums::Draw draw(const Step& step, Size columns, double most_block_sums) const;

 private:
  sums::Job job_for(const Step& step, const View& a, const View& b, const View& x) const;

  sums::Job kind_;
  std::vector<LabelPlace> places_;
};

}  // namespace tropical::steps
