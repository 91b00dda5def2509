#include "layout.h"

#include <algorithm>
#include <stdexcept>
#include <tuple>

namespace tropical::sums {
namespace {

Dimensions sorted(Dimensions dimensions, Role order) {
  std::ranges::sort(dimensions, {}, [&](const Dimension& x) { return x.stride[order]; });
  return dimensions;
}

Dimensions merged(const Dimensions& dimensions) {
  Dimensions result;
  for (const Dimension& next : dimensions) {
    Dimension* const last = result.empty() ? nullptr : &result.back();
    if (last && std::ranges::equal(Offsets{}.moved(last->stride, last->size).of, next.stride.of)) {
      last->size *= next.size;
    } else {
      result.push_back(next);
    }
  }
  return result;
}

Space space_of(const std::array<Dimensions, kGroups>& groups) {
  Space space{};
  int rank = 0;
  for (int group = 0; group < kGroups; ++group) {
    space.counts[group] = count_of(groups[group]);
    for (const auto& [size, stride] : merged(groups[group])) {
      if (rank == Space::kMostAxes) {
        throw std::invalid_argument("a sum takes at most 36 dimensions that cannot be merged");
      }
      space.axes[rank++] = {Divisor(size), stride};
    }
    space.starts[group + 1] = rank;
  }
  return space;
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
  job.dimensions = sums::mirrored(dimensions);
  std::swap(job.a, job.b);
  std::swap(job.x, job.y);
  return job;
}

Dimensions having(Dimensions dimensions, Role role) {
  std::erase_if(dimensions, [&](const Dimension& x) { return x.stride[role] == 0 || x.size == 1; });
  return dimensions;
}

Size make_contiguous(Dimensions& dimensions, Role role, std::initializer_list<Role> having) {
  dimensions = sorted(dimensions, *having.begin());
  Size count = 1;
  for (Dimension& dimension : dimensions) {
    const bool has = std::ranges::all_of(having, [&](Role x) { return dimension.stride[x] != 0; });
    dimension.stride.of[role] = has ? count : 0;
    count *= has ? dimension.size : 1;
  }
  return count;
}

Layout::Layout(const Dimensions& dimensions, Face face) : face_(face) {
  for (const Dimension& dimension : sorted(dimensions, face.result)) {
    const auto lacks = [&](Role role) { return dimension.stride[role] == 0; };
    const Group group = lacks(face.result)  ? kTerms
                        : lacks(face.right) ? kRows
                        : lacks(face.left)  ? kColumns
                                            : kBatches;
    if (dimension.size > 1) groups_[group].push_back(dimension);
  }
  groups_[kTerms] = sorted(groups_[kTerms], face.left_source);
}

Space Layout::in_groups() const { return space_of(groups_); }

Space Layout::flat() const {
  Dimensions results;
  for (const Group group : {kBatches, kRows, kColumns}) {
    results.insert(results.end(), groups_[group].begin(), groups_[group].end());
  }
  return space_of({{{}, {}, sorted(results, face_.result), groups_[kTerms]}});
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

bool Layout::runs_along_terms(Group group, std::initializer_list<Role> sources) const {
  constexpr Size kEntriesInSector = 8;
  const Dimension* neighbours = nullptr;
  for (const Group candidate : {kBatches, kRows, kColumns}) {
    if (groups_[candidate].empty() || (group != candidate && group != kGroups)) continue;
    const Dimension& first = groups_[candidate].front();
    if (!neighbours || first.stride[face_.result] < neighbours->stride[face_.result]) {
      neighbours = &first;
    }
  }
  if (neighbours == nullptr || groups_[kTerms].empty()) return neighbours == nullptr;
  Size gain = 0;
  for (const Role role : sources) {
    gain += lesser(neighbours->stride[role], kEntriesInSector) -
            lesser(groups_[kTerms].front().stride[role], kEntriesInSector);
  }
  return gain > 0;
}

Entries::Entries(const Dimensions& dimensions, Role from, Role to) {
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
  space = space_of({{{}, rows, columns, {}}});
}

}  // namespace tropical::sums
