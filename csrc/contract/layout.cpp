// Groups, orders and merges a job's dimensions.
#include <algorithm>
#include <tuple>

#include "contract/layout.h"

namespace tropical::contract {
namespace {

Dimensions sorted(Dimensions dimensions, Array order) {
  std::ranges::sort(dimensions, {}, [&](const Dimension& x) { return x.stride[order]; });
  return dimensions;
}

}  // namespace

Size count_of(const Dimensions& dimensions) {
  Size count = 1;
  for (const Dimension& dimension : dimensions) count *= dimension.size;
  return count;
}

Dimensions mirrored(Dimensions dimensions) {
  for (auto& [size, stride] : dimensions) {
    std::swap(stride.of[kA], stride.of[kB]);
    std::swap(stride.of[kX], stride.of[kY]);
    std::swap(stride.of[kShiftOfA], stride.of[kShiftOfB]);
  }
  return dimensions;
}

Job Job::mirrored() const {
  Job job = *this;
  job.dimensions = contract::mirrored(dimensions);
  std::swap(job.a, job.b);
  std::swap(job.x, job.y);
  job.user = user.mirrored_if(true);
  return job;
}

Dimensions having(Dimensions dimensions, Array array) {
  std::erase_if(dimensions,
                [&](const Dimension& x) { return x.stride[array] == 0 || x.size == 1; });
  return dimensions;
}

Size make_contiguous(Dimensions& dimensions, Array array, std::initializer_list<Array> having) {
  dimensions = sorted(dimensions, *having.begin());
  Size count = 1;
  for (Dimension& dimension : dimensions) {
    const bool has = std::ranges::all_of(having, [&](Array x) { return dimension.stride[x] != 0; });
    dimension.stride.of[array] = has ? count : 0;
    count *= has ? dimension.size : 1;
  }
  return count;
}

Layout::Layout(const Dimensions& dimensions, Roles roles) : roles_(roles) {
  for (const Dimension& dimension : sorted(dimensions, roles.result)) {
    const auto lacks = [&](Array array) { return dimension.stride[array] == 0; };
    const Group group = lacks(roles.result)  ? kTerms
                        : lacks(roles.right) ? kRows
                        : lacks(roles.left)  ? kColumns
                                             : kBatches;
    if (dimension.size > 1) groups_[group].push_back(dimension);
  }
  groups_[kTerms] = sorted(groups_[kTerms], roles.left_source);
}

std::array<Dimensions, kGroups> Layout::flat() const {
  Dimensions results;
  for (const Group group : {kBatches, kRows, kColumns}) {
    results.insert(results.end(), groups_[group].begin(), groups_[group].end());
  }
  return {{{}, {}, sorted(results, roles_.result), groups_[kTerms]}};
}

Dimensions Layout::matrices(Group down, Group across, Size pitch) const {
  Dimensions entries;
  for (auto [group, stride] :
       {std::pair{across, Size{1}}, {down, pitch}, {kBatches, pitch * count(down)}}) {
    for (const Dimension& dimension : groups_[group]) {
      entries.emplace_back(dimension).stride.of[kScratch] = stride;
      stride *= dimension.size;
    }
  }
  return entries;
}

bool Layout::runs_along_terms(Group group, std::initializer_list<Array> sources) const {
  constexpr Size kEntriesInSector = 8;
  const Dimension* neighbours = nullptr;
  for (const Group candidate : {kBatches, kRows, kColumns}) {
    if (groups_[candidate].empty() || (group != candidate && group != kGroups)) continue;
    const Dimension& first = groups_[candidate].front();
    if (!neighbours || first.stride[roles_.result] < neighbours->stride[roles_.result]) {
      neighbours = &first;
    }
  }
  if (neighbours == nullptr || groups_[kTerms].empty()) return neighbours == nullptr;
  Size gain = 0;
  for (const Array array : sources) {
    gain += min(neighbours->stride[array], kEntriesInSector) -
            min(groups_[kTerms].front().stride[array], kEntriesInSector);
  }
  return gain > 0;
}

Entries::Entries(const Dimensions& dimensions, Array from, Array to) {
  constexpr Size kEnoughColumns = 32;
  Dimensions rows = sorted(dimensions, to);
  Dimensions columns;
  const auto is_read_in_runs = [&] { return rows.front().stride[from] == 1; };
  while (!rows.empty() &&
         (columns.empty() || (count_of(columns) < kEnoughColumns && !is_read_in_runs()))) {
    columns.push_back(rows.front());
    rows.erase(rows.begin());
  }
  // An array that lacks an axis is read no faster along it.
  std::ranges::sort(rows, {}, [&](const Dimension& x) {
    return std::tuple(x.stride[from] == 0, x.stride[from], x.stride[to]);
  });
  transposes = !rows.empty() && is_read_in_runs();
  space = space_of<kAllArrays>({{{}, rows, columns, {}}});
}

}  // namespace tropical::contract
