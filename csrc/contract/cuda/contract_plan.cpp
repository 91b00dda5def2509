// How the generic kernels share their work among threads: pure functions of sizes and strides.
#include <cmath>
#include <numeric>

#include "contract/cuda/contract.h"

namespace tropical::cuda {
namespace {

constexpr int kBlockBits = floor_log2(kTeamBlockThreads);
constexpr int kWarpBits = floor_log2(kWarpSize);
constexpr Size kLongestSplit = Size{1} << 30;  // Kernels count a split's terms in an int.

Size with_forced(Size splits, Size terms, std::optional<When> split) {
  return max(splits_unless(split, splits), ceil_div(terms, kLongestSplit));
}

Size shortest_side(const contract::Layout& layout) {
  return min(min(layout.count(contract::kRows), layout.count(contract::kColumns)),
             layout.count(contract::kTerms));
}

}  // namespace

StridedPlan plan_strided(const contract::Layout& layout, Size sum_bytes, const Device& device,
                         const contract::Workspace& workspace) {
  constexpr Size kThreadsPerSm = 4096;
  constexpr Size kTermsPerMember = 8;
  constexpr Size kMostSplits = 1024;
  const Size terms = layout.count(contract::kTerms);
  const Size results = layout.results();
  const Size most_members = terms / kTermsPerMember;
  const Size members = min(device.multiprocessors * kThreadsPerSm / results, most_members);

  Teams teams{min(kWarpBits, ceil_log2(results)), floor_log2(members)};
  const contract::Roles& roles = layout.roles();
  if (most_members >= 4 &&
      layout.runs_along_terms(contract::kGroups, {roles.left_source, roles.right_source})) {
    teams = {0, max(teams.size_bits, min(kWarpBits, floor_log2(most_members)))};
  }
  teams.size_bits = min(teams.size_bits, kBlockBits - teams.spread_bits);

  // A second launch costs as much as a few dozen terms in each thread.
  Size splits = terms >> teams.size_bits > 128 ? members >> teams.size_bits : 1;
  splits = min(min(splits, kMostSplits), workspace.most_bytes / sum_bytes / results);
  splits = with_forced(splits, terms, workspace.split);
  const bool is_short = teams.size_bits == 0 && splits == 1 && terms <= kTermsBetweenSettling;
  return {teams, ceil_div(terms, splits), is_short};
}

bool suits_tiles(const contract::Layout& layout, const Device& device,
                 const contract::Workspace& workspace) {
  if (workspace.method && workspace.method != contract::Method::kFactored) {
    return workspace.method == contract::Method::kTiled;
  }
  const Size rows = layout.count(contract::kRows);
  const Size columns = layout.count(contract::kColumns);
  const Size tiles =
      layout.count(contract::kBatches) * ceil_div(rows, kWarpSize) * ceil_div(columns, kWarpSize);
  return shortest_side(layout) >= kWarpSize / 2 && tiles >= device.multiprocessors / 2;
}

bool is_worth_widening(const contract::Layout& layout, const contract::Workspace& workspace) {
  // With a shorter side the factors take longer than the product, and wide ones a quarter more.
  constexpr Size kShortestSide = 128;
  return workspace.method || shortest_side(layout) >= kShortestSide;
}

bool is_worth_sifting(const contract::Layout& layout, const Device& device,
                      const contract::Workspace& workspace) {
  // Its three launches take time even where nothing needs repair.
  constexpr double kFewestTerms = 0x1p31;
  constexpr Size kShortestSide = 256;
  const Size terms = layout.count(contract::kTerms);
  if (terms > kLongestSplit / kWarpSize) return false;
  if (workspace.sifting) return workspace.sifting == When::kAlways;
  return shortest_side(layout) >= kShortestSide &&
         real(layout.results()) * real(terms) >= kFewestTerms &&
         layout.results() / kSiftedSide / kSiftedSide >= device.multiprocessors / 2;
}

RunOrder scattered_order(int runs, bool warms_up) {
  constexpr double kGoldenShare = 0.381966;
  constexpr int kRunsPerWarmUp = 12;
  int stride = max(static_cast<int>(runs * kGoldenShare), 1);
  while (std::gcd(stride, runs) != 1) ++stride;
  return {runs, stride, warms_up ? max(runs / kRunsPerWarmUp, 1) : 0};
}

Size panel_split_terms(Size terms, Size blocks, const Device& device, std::optional<When> split) {
  constexpr Size kBlocksPerSm = 4;
  constexpr Size kShortestSplit = 128;
  constexpr Size kUnit = 16;
  // One thread adds up an output's splits, and waits as long for each as a block for these terms.
  constexpr Size kTermsPerWait = 8;
  const auto balanced = static_cast<Size>(std::sqrt(terms / kTermsPerWait));
  const Size splits =
      min(min(kBlocksPerSm * device.multiprocessors / blocks, terms / kShortestSplit), balanced);
  return round_up(ceil_div(terms, with_forced(splits, terms, split)), kUnit);
}

EntriesPlan plan_entries(const contract::Entries& entries) {
  constexpr Size kManyRows = 128;
  constexpr int kSectorBits = 3;
  const Size rows = entries.space.counts[contract::kRows];
  const Size columns = entries.space.counts[contract::kColumns];
  const bool spreads_rows = rows >= kManyRows || rows > columns;
  const auto spread = spread_over<kEntriesInThread>(
      entries.space, spreads_rows ? contract::kRows : contract::kColumns);
  EntriesPlan plan{spread, spreads_rows, spreads_rows ? spread.distance : rows,
                   spreads_rows ? columns : spread.distance};
  const int widest = entries.transposes ? kSectorBits : kBlockBits;
  plan.column_bits = max(min(widest, ceil_log2(plan.columns)), kBlockBits - ceil_log2(plan.rows));
  plan.patches_across = Divisor(ceil_div(plan.columns, 1 << plan.column_bits));
  plan.blocks =
      plan.patches_across.value() * ceil_div(plan.rows, kTeamBlockThreads >> plan.column_bits);
  return plan;
}

}  // namespace tropical::cuda
