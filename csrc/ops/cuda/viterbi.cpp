// Registers the Viterbi operator's CUDA kernels.
#include "../viterbi.h"

#include <torch/csrc/stable/ops.h>

#include "../../cuda/viterbi/plan.h"
#include "queue.h"

namespace tropical::ops {
namespace {

// Copies each distinct matrix once, however often it is broadcast.
Tensor with_adjacent_columns(Tensor transitions) {
  for (int dim = 0; dim < transitions.dim(); ++dim) {
    if (transitions.stride(dim) == 0) transitions = torch::stable::narrow(transitions, dim, 0, 1);
  }
  return torch::stable::contiguous(transitions);
}

void decode_on_cuda(const Decoding& decoding, const SequenceTensors& tensors) {
  const Tensor& like = tensors.emissions;
  const Queue queue(like);
  if (decoding.states <= cuda::kMostStatesInWarp) {
    const Tensor predecessors = allocate(like, like.sizes(), ScalarType::Byte);
    cuda::decode_in_warps(decoding, predecessors.mutable_data_ptr(), queue.stream);
    return;
  }
  SequenceTensors coalesced = tensors;
  if (cuda::repays_copy_of_transitions(decoding)) {
    coalesced.transitions = with_adjacent_columns(tensors.transitions);
  }
  const Decoding problem{as_sequences(coalesced), decoding.scores, decoding.paths};
  const Tensor alphas = allocate(like, like.sizes(), ScalarType::Double);
  const Tensor undecided = allocate(like, {problem.count}, ScalarType::Long);
  cuda::decode_in_blocks(problem, alphas.mutable_data_ptr(),
                         static_cast<Size*>(undecided.mutable_data_ptr()), queue.card,
                         queue.stream);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CUDA, m) {
  m.impl("_viterbi", TORCH_BOX(&viterbi<decode_on_cuda>));
}

}  // namespace tropical::ops
