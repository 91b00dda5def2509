#include "plan.h"

#include "../../sums/rule.h"

namespace tropical::cuda {
namespace {

constexpr int kBlockBits = floor_log2(kTeamBlockThreads);
constexpr int kWarpBits = floor_log2(kWarpSize);
constexpr Size kForcedSplits = 3;
constexpr Size kLongestSplit = Size{1} << 30;  // Kernels count a split's terms in an int.

Size with_forced(Size splits, Size terms, std::optional<When> split) {
  if (split) splits = split == When::kAlways ? greater(splits, kForcedSplits) : 1;
  return greater(splits, ceil_div(terms, kLongestSplit));
}

}  // namespace

StridedPlan plan_strided(const sums::Layout& layout, Size sum_bytes, const Card& card,
                         const sums::Workspace& workspace) {
  constexpr Size kThreadsPerSm = 4096;
  constexpr Size kTermsPerMember = 8;
  constexpr Size kMostSplits = 1024;
  const Size terms = layout.count(sums::kTerms);
  const Size results =
      layout.count(sums::kBatches) * layout.count(sums::kRows) * layout.count(sums::kColumns);
  const Size most_members = terms / kTermsPerMember;
  const Size members = lesser(card.multiprocessors * kThreadsPerSm / results, most_members);

  Teams teams{lesser(kWarpBits, ceil_log2(results)), floor_log2(members)};
  const sums::Face& face = layout.face();
  if (most_members >= 4 &&
      layout.runs_along_terms(sums::kGroups, {face.left_source, face.right_source})) {
    teams = {0, greater(teams.size_bits, lesser(kWarpBits, floor_log2(most_members)))};
  }
  teams.size_bits = lesser(teams.size_bits, kBlockBits - teams.spread_bits);

  // A second launch costs as much as a few dozen terms in each thread.
  Size splits = terms >> teams.size_bits > 128 ? members >> teams.size_bits : 1;
  splits = lesser(lesser(splits, kMostSplits), workspace.most_bytes / sum_bytes / results);
  splits = with_forced(splits, terms, workspace.split);
  const bool is_short = teams.size_bits == 0 && splits == 1 && terms <= sums::kTermsBetweenSettling;
  return {teams, ceil_div(terms, splits), is_short};
}

bool suits_tiles(const sums::Layout& layout, const Card& card, const sums::Workspace& workspace) {
  if (workspace.method && workspace.method != sums::Method::kFactored) {
    return workspace.method == sums::Method::kTiled;
  }
  const Size rows = layout.count(sums::kRows);
  const Size columns = layout.count(sums::kColumns);
  const Size tiles =
      layout.count(sums::kBatches) * ceil_div(rows, kWarpSize) * ceil_div(columns, kWarpSize);
  return lesser(lesser(rows, columns), layout.count(sums::kTerms)) >= kWarpSize / 2 &&
         tiles >= card.multiprocessors / 2;
}

Size panel_split_terms(Size terms, Size blocks, const Card& card, std::optional<When> split) {
  constexpr Size kBlocksPerSm = 4;
  constexpr Size kShortestSplit = 128;
  constexpr Size kUnit = 16;
  const Size splits = lesser(kBlocksPerSm * card.multiprocessors / blocks, terms / kShortestSplit);
  return round_up(ceil_div(terms, with_forced(splits, terms, split)), kUnit);
}

Spread spread_over(const sums::Space& space, sums::Group group) {
  // Steps must not carry from one axis into the next, so they take the outermost axes whole, and a
  // part of one more if it divides.
  Spread spread{.total = space.counts[group], .distance = space.counts[group]};
  Size places = Spread::kPlaces;
  for (int axis = space.starts[group + 1]; axis-- > space.starts[group] && places > 1;) {
    const Size size = space.axes[axis].size.value();
    if (places < Spread::kPlaces && size % places != 0) break;
    spread.distance = spread.distance / size * ceil_div(size, places);
    places /= lesser(size, places);
  }
  for (int place = 1; place < Spread::kPlaces && place * spread.distance < spread.total; ++place) {
    spread.steps[place - 1] = space.locate(group, place * spread.distance);
  }
  return spread;
}

EntriesPlan plan_entries(const sums::Entries& entries) {
  constexpr Size kManyRows = 128;
  constexpr int kSectorBits = 3;
  const Size rows = entries.space.counts[sums::kRows];
  const Size columns = entries.space.counts[sums::kColumns];
  const bool spreads_rows = rows >= kManyRows || rows > columns;
  const Spread spread = spread_over(entries.space, spreads_rows ? sums::kRows : sums::kColumns);
  EntriesPlan plan{spread, spreads_rows, spreads_rows ? spread.distance : rows,
                   spreads_rows ? columns : spread.distance};
  const int widest = entries.transposes ? kSectorBits : kBlockBits;
  plan.column_bits =
      greater(lesser(widest, ceil_log2(plan.columns)), kBlockBits - ceil_log2(plan.rows));
  plan.patches_across = Divisor(ceil_div(plan.columns, 1 << plan.column_bits));
  plan.blocks =
      plan.patches_across.value() * ceil_div(plan.rows, kTeamBlockThreads >> plan.column_bits);
  return plan;
}

}  // namespace tropical::cuda
