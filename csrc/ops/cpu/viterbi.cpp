// Defines the Viterbi operator, and registers its CPU kernel.
#include "../viterbi.h"

#include "../../cpu/viterbi/decode.h"
#include "../missing_device.h"
#include "host.h"

namespace tropical::ops {
namespace {

void decode_on_cpu(const Decoding& decoding, const SequenceTensors& tensors) {
  Scratch scratch(tensors.emissions);
  cpu::decode(decoding, chosen_isa(), host_with(scratch));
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
