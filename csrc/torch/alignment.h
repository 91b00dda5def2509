// The operator of forced and monotonic alignment, for any backend. See chain/transcripts.h.
#pragma once

#include "torch/chain.h"

namespace tropical::ops {

// Takes scores (batch, frames, columns). Returns each frame's column or -1, and for each sequence
// the score of its frames of -1. Without targets (batch, tokens), the columns are the tokens.
template <class Backend>
std::tuple<Tensor, Tensor> align(const Tensor& scores, const OptionalTensor& targets,
                                 const OptionalTensor& frame_lengths,
                                 const OptionalTensor& token_lengths, int64_t blank) {
  check_readable(scores, "scores");
  TT_CHECK(scores.dim() == 3 && (!targets || targets->dim() == 2),
           "scores must have 3 dimensions, and targets 2");
  const int64_t count = scores.size(0);
  const int64_t tokens = targets ? targets->size(1) : scores.size(2);
  TT_CHECK(tokens < chain::kMostStates / 2, "there are ", tokens, " tokens, but the limit is ",
           chain::kMostStates / 2 - 1);
  const int64_t states = targets ? 2 * tokens + 1 : tokens;
  const ScalarType dtype = scores.scalar_type();
  const Tensor band = allocate(scores, {count, 1, targets ? 3 : 2, states}, dtype);
  const Tensor initial = allocate(scores, {count, states}, dtype);
  const Tensor final = allocate(scores, {count, states}, dtype);
  CheckedSequences all({scores, band, initial, final, frame_lengths, 0}, states);
  const Tensor labels = all.allocate({count, states}, ScalarType::Long);
  const chain::Transcripts transcripts{
      .count = count,
      .tokens = tokens,
      .states = states,
      .has_blanks = targets.has_value(),
      .targets = targets ? all.contiguous<Size>(*targets, "targets", {count, tokens}) : nullptr,
      .token_counts =
          token_lengths ? all.contiguous<Size>(*token_lengths, "token_lengths", {count}) : nullptr,
      .blank = blank,
      .dtype = all.dtype(),
      .labels = entries_of<Size>(labels),
      .initial = initial.mutable_data_ptr(),
      .final = final.mutable_data_ptr(),
      .band = band.mutable_data_ptr()};
  const Tensor totals = all.allocate({count}, ScalarType::Double);
  const Tensor fillers = all.allocate({count}, dtype);
  const Tensor paths = all.allocate({count, all.steps()}, ScalarType::Long);
  if (count == 0) return {paths, fillers};

  run_on_sequences<Backend>(scores, transcripts);
  const chain::Decoding problem{all.plain(),
                                1,
                                Dtype::kFloat64,
                                totals.mutable_data_ptr(),
                                entries_of<Size>(paths),
                                transcripts.labels,
                                scores.size(2)};
  run_on_sequences<Backend>(scores, problem);
  run_on_sequences<Backend>(scores,
                            chain::Labeling{problem, all.dtype(), targets ? 0 : lowest<double>(),
                                            fillers.mutable_data_ptr()});
  return {paths, fillers};
}

}  // namespace tropical::ops
