// Chooses a backward kernel, and shares a gradient's lines among its blocks.
#include "matmul/cuda/backward.h"

namespace tropical::cuda {
namespace {

// Thresholds measured on an H100.
constexpr Size kLongestPrivateLine = 256;  // In bytes.
constexpr int kPrivateThreads = 128;
constexpr Size kSendersPerMember = 8;
// Beyond this many entries for each sender, clearing a line is most of the work.
constexpr Size kSparsestSharedLine = 8;
constexpr Size kThreadsPerMultiprocessor = 1024;
constexpr Size kLongestPart = 1 << 30;

Size power_of_two_below(Size x) { return Size{1} << floor_log2(x); }

Size all_lines(const Scatter& scatter) {
  return scatter.batches.distinct.count() * scatter.gradient.lines;
}

Size enough_threads(const Device& device) {
  return device.multiprocessors * kThreadsPerMultiprocessor;
}

// A member with sums of its own needs enough senders to repay clearing and merging them.
Size fewest_senders(const Scatter& scatter, bool is_private) {
  return is_private ? 2 * max(scatter.k, kSendersPerMember) : kSendersPerMember;
}

Group choose_group(const Scatter& scatter, const Device& device, bool is_private) {
  const Size line_bytes = scatter.k * widened_size(scatter.dtype);
  const Size lines = scatter.gradient.lines;
  // With fewer columns a block would use only part of each memory sector that it reads.
  const Size sector = scatter.own_is_left ? 1 : kSectorBytes / widened_size(scatter.dtype);
  const Size fewest_lines = power_of_two_below(min(sector, device.shared_bytes / line_bytes));
  const Size most_lines = max(fewest_lines, kModestSharedBytes / line_bytes);
  Size threads = is_private ? kPrivateThreads : kScatterThreads;
  if (most_lines * line_bytes > kModestSharedBytes) threads = kMostGroupThreads;

  // Enough members for a warp to read whole cache lines, and to fill the block and the device.
  Size team = scatter.own_is_left ? kWarpSize : kWarpSize / min<Size>(lines, kWarpSize);
  team = max(max(team, ceil_div(threads, most_lines)),
             ceil_div(enough_threads(device), all_lines(scatter)));
  team = min(Size{1} << ceil_log2(team), threads >> ceil_log2(min(fewest_lines, lines)));
  team = min(team, power_of_two_below(scatter.senders() / fewest_senders(scatter, is_private)));

  const Size slots = min(threads / team, most_lines);
  const Size own_lines = lines <= slots ? lines : power_of_two_below(slots);
  const Size matrices = lines <= slots ? min(slots / lines, scatter.batches.distinct.count()) : 1;
  const Size bytes = matrices * own_lines * line_bytes * (is_private ? team : 1);
  return {static_cast<int>(matrices), static_cast<int>(own_lines), floor_log2(team),
          static_cast<int>(threads), static_cast<int>(round_up(bytes, kVectorBytes))};
}

Summing choose_summing(const Scatter& scatter, const Device& device) {
  const Size line_bytes = scatter.k * widened_size(scatter.dtype);
  if (line_bytes <= kLongestPrivateLine) return Summing::kPrivate;
  if (scatter.deterministic) return Summing::kByLine;
  const bool dense = scatter.k <= kSparsestSharedLine * scatter.senders();
  return dense && line_bytes <= device.shared_bytes ? Summing::kShared : Summing::kByOutput;
}

}  // namespace

ScatterPlan choose_plan(const Scatter& scatter, const Device& device) {
  const Size senders = scatter.senders();
  ScatterPlan plan{choose_summing(scatter, device), {}, senders, 1};
  if (plan.summing == Summing::kByOutput) return plan;

  const bool is_private = plan.summing == Summing::kPrivate;
  if (plan.summing != Summing::kByLine) plan.group = choose_group(scatter, device, is_private);
  const Size team = plan.summing == Summing::kByLine ? kWarpSize : 1 << plan.group.team_bits;
  const Size to_fill_device = 2 * enough_threads(device) / (all_lines(scatter) * team);
  // Parts cost a second launch, and their sums must take less memory than the senders do.
  const Size shortest = max(4 * team * fewest_senders(scatter, is_private), 2 * scatter.k);
  const Size longest = max(kLongestRunningSum * (is_private ? team : 1), 8 * scatter.k);
  const Size wanted = max(to_fill_device, min(senders / longest, kMaxBlocksInY));
  const Size parts = max(min(wanted, senders / shortest), ceil_div(senders, kLongestPart));
  plan.part_length = round_up(ceil_div(senders, parts), team * kOutputsInRun);
  plan.parts = ceil_div(senders, plan.part_length);
  return plan;
}

Size shared_bytes_for_both(const Scatter& left, Size matrices) {
  const Size sums = (left.own.lines + left.other.lines) * left.k * widened_size(left.dtype);
  const Size outputs =
      left.own.lines * left.other.lines * (size_of(left.dtype) + left.indices.bytes);
  constexpr Size kSlack = 2 * staged_bytes(0) + 3 * kVectorBytes;
  return matrices * (sums + outputs) + kSlack;
}

Size matrices_for_both(const Scatter& left, const Scatter& right, const Device& device) {
  // A thread goes through a whole line of outputs alone.
  constexpr Size kLongestSide = 64;
  const Size matrices = left.batches.distinct.count();
  const bool broadcasts = left.batches.repeats.rank > 0 || right.batches.repeats.rank > 0;
  if (broadcasts || max(left.own.lines, left.other.lines) > kLongestSide ||
      left.k > kLongestPrivateLine)
    return 0;
  const Size fitting =
      kModestSharedBytes / (shared_bytes_for_both(left, 1) - shared_bytes_for_both(left, 0));
  return min(fitting, ceil_div(matrices, device.multiprocessors));
}

Size scratch_bytes(const Scatter& scatter, const ScatterPlan& plan) {
  const bool sums_in_global =
      plan.summing == Summing::kByLine || plan.summing == Summing::kByOutput;
  const bool widens = sums_in_global && widened_size(scatter.dtype) > size_of(scatter.dtype);
  return plan.parts > 1 || widens ? plan.parts * scatter.entries() * widened_size(scatter.dtype)
                                  : 0;
}

}  // namespace tropical::cuda
