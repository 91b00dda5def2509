// Gives each step of a beam search its rows.
#include "network/beam_search.h"

#include <ranges>

namespace tropical::network {

BeamSearch::BeamSearch(const Schedule& schedule, Size width)
    : schedule_(schedule), width_(width), stages_(schedule.steps.size()) {
  for (const int position : schedule.order) {
    bool& sums = stages_[position].sums = schedule.steps[position].k > 1;
    for (const int input : schedule.producers(position)) {
      sums = sums || (input >= 0 && stages_[input].sums);
    }
  }
  Size hypotheses = 1;
  int waiting = 1;
  for (const int position : std::views::reverse(schedule.order)) {
    Stage& stage = stages_[position];
    if (!stage.sums && position > 0) continue;
    stage = {true, --waiting, choices_, hypotheses};
    for (const int input : schedule.producers(position)) {
      waiting += input >= 0 && stages_[input].sums ? 1 : 0;
    }
    deepest_ = max(deepest_, waiting);
    choices_ += schedule.steps[position].k > 1 ? 1 : 0;
    hypotheses = branched(hypotheses, schedule.steps[position]);
  }
  require(hypotheses == width, "the beam is wider than the network has assignments");
}

double BeamSearch::bytes() const {
  return real(choices_ + 2 * beam_rows()) * real(width_) * schedule_.steps[0].entries *
         sizeof(Size);
}

BeamStep BeamSearch::step(const Executor& executor, int position, const Memory& memory) const {
  const Stage& stage = stages_[position];
  const Step& step = schedule_.steps[position];
  const auto beam = [&](int choices, Size hypotheses) {
    const Size first = choices_ + choices % 2 * beam_rows();
    return Beam{choices == choices_ ? memory.scores : row(memory, first), row(memory, first + 1),
                row(memory, first + 1 + deepest_), hypotheses};
  };
  const bool chooses = step.k > 1;
  const Size pitch = memory.scratch_bytes / Size{2 * sizeof(Candidate)} / outputs();
  BeamStep next{
      .step = executor.narrow_step(step),
      .before =
          position == 0 ? Beam{.hypotheses = 1} : beam(stage.choices_before, stage.hypotheses),
      .after = beam(stage.choices_before + (chooses ? 1 : 0), branched(stage.hypotheses, step)),
      .columns = width_ * outputs(),
      .depth = stage.depth,
      .choices = chooses ? row(memory, stage.choices_before) : nullptr,
      .candidates = {memory.scratch, memory.scratch + pitch * outputs(), outputs(), pitch, 0}};
  for (int side = 0; side < 2; ++side) {
    const int input = schedule_.producers(position)[side];
    next.rows[side] = input >= 0 && stages_[input].sums ? stages_[input].depth : kAbsent;
  }
  return next;
}

void BeamSearch::backtrack(const Executor& executor, const Memory& memory,
                           const std::function<void(const Backtrack&)>& run) const {
  using enum Move::Kind;
  Backtrack launch{executor.states(), reinterpret_cast<const char*>(memory.rows),
                   width_ * outputs()};
  for (const int position : schedule_.order) {
    const Step& step = schedule_.steps[position];
    if (step.k == 1) continue;
    if (!launch.has_room_for(std::ssize(step.summed) + 4)) {
      run(launch);
      launch.count = launch.chain_count = 0;
    }
    launch.add({kReadSummed, width_, executor.summed_labels()});
    launch.add({kReadOpen, outputs(), 1});
    const Size first_choice = row(memory, stages_[position].choices_before) - memory.rows;
    launch.add({kLookUp, sizeof(Size), first_choice * Size{sizeof(Size)}});
    executor.write_states(step, launch);
    launch.add({kWrite, width_, executor.summed_labels()});
    launch.end_chain(true);
  }
  if (launch.count > 0) run(launch);
}

}  // namespace tropical::network
