// Registers the CUDA kernels that run a tensor network's steps.
#include "../steps.h"

#include "../../cuda/steps/kernels.h"
#include "queue.h"

namespace tropical::ops {
namespace {

// Holds tiny steps back, until other work must follow them.
class CudaSteps {
 public:
  CudaSteps(const Tensor& like, const ChosenSemiring& semiring, Size /*scratch_bytes*/)
      : like_(like), queue_(like), convoy_{semiring.number, semiring.user(), semiring.dtype} {}

  void contract(const steps::NarrowStep& step) {
    TT_CHECK(step.k.size <= cuda::kLongestNarrowK, "K is too long for a narrow step");
    const bool is_tiny = step.outputs <= cuda::Convoy::kMostOutputs;
    if (!is_tiny || !convoy_.has_room_for(step)) finish();
    if (is_tiny) {
      convoy_.add(step);
    } else {
      cuda::contract(step, queue_.stream);
    }
  }
  void multiply(const Product& product) {
    finish();
    multiply_on_cuda(product, queue_, like_);
  }
  void follow(const steps::Walk& walk) const { cuda::follow(walk, queue_.stream); }
  void finish() {
    if (convoy_.count > 0) cuda::contract(convoy_, queue_.stream);
    convoy_.count = convoy_.axis_count = 0;
  }

 private:
  const Tensor& like_;
  Queue queue_;
  cuda::Convoy convoy_;
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CUDA, m) {
  m.impl("_run_steps", TORCH_BOX(&run_steps<CudaSteps>));
}

}  // namespace tropical::ops
