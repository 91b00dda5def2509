// Defines the Viterbi operator, and registers its CPU kernel.
#include "../viterbi.h"

#include "../../cpu/viterbi.h"
#include "../missing_device.h"
#include "host.h"

namespace tropical::ops {
namespace {

void decode_on_cpu(const Decoding& decoding, const SequenceTensors& tensors) {
  Scratch scratch(tensors.emissions);
  const cpu::Host host = host_with(scratch);
  const Tensor alphas = allocate_alphas(tensors.emissions, cpu::sequences_at_once(decoding, host));
  cpu::decode(decoding, alphas.mutable_data_ptr(), chosen_isa(), host);
}

void refuse(const Decoding& /*decoding*/, const SequenceTensors& tensors) {
  refuse_device(tensors.emissions, "emissions is");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  // SequenceTensors gives the shapes.
  m.def(
      "_viterbi(Tensor emissions, Tensor transitions, Tensor? initial, Tensor? final, "
      "Tensor? lengths) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CPU, m) {
  m.impl("_viterbi", TORCH_BOX(&viterbi<decode_on_cpu>));
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CompositeExplicitAutograd, m) {
  m.impl("_viterbi", TORCH_BOX(&viterbi<refuse>));
}

}  // namespace tropical::ops
