// The operator of the bounded search. It may run for minutes, so Python calls it on a thread of its
// own, and the two share a tensor of numbers.
#pragma once

#include <cmath>
#include <tuple>

#include "bound/search.h"
#include "torch/tensors.h"

namespace tropical::ops {

// Python sets the first to stop the search. The search keeps the others up to date.
enum Status : unsigned char { kStop, kBest, kBound, kWork, kStatusSize };

// The tables of a network one after another, each with its last label running fastest.
template <class T>
bound::GivenModel model_of(std::span<const int64_t> network, std::span<const T> entries) {
  TT_CHECK(
      std::ranges::all_of(entries, [](T x) { return static_cast<double>(x) < infinity<double>(); }),
      "an entry is inf or NaN");
  NetworkReader reader(network);
  TT_CHECK(reader.next_labels().empty(), "the network must have no output");
  bound::GivenModel model;
  model.sizes.reserve(reader.sizes().size());
  for (const Size size : reader.sizes()) {
    TT_CHECK(real(size) <= bound::Buckets::kMostEntries, "a variable has too many states");
    model.sizes.push_back(static_cast<int>(size));
  }
  size_t tables = 0;
  size_t uses = 0;
  for (NetworkReader ahead = reader; !ahead.is_done(); ++tables) uses += ahead.next_labels().size();
  model.tables.reserve(tables);
  model.labels.resize(uses);
  for (int* next = model.labels.data(); !reader.is_done();) {
    const auto labels = reader.next_labels();
    const bound::Scope scope(next, labels.size());
    next = std::ranges::reverse_copy(labels, next).out;
    const double length = model.entries_of(scope);
    TT_CHECK(length <= min(real(std::ssize(entries)), bound::Buckets::kMostEntries),
             "a table is too large, or its entries are missing");
    model.tables.push_back(
        {scope, bound::GivenEntries(entries.first(static_cast<size_t>(length)))});
    entries = entries.subspan(static_cast<size_t>(length));
  }
  TT_CHECK(entries.empty(), "there are more entries than the tables have");
  return model;
}

// Rounded up, or for an integer down: no value lies between.
template <class T>
T as_bound(bound::Score score) {
  if (score == bound::kForbidden) return lowest<T>();
  if constexpr (kIsFloat<T>) {
    const auto nearest = static_cast<T>(score);
    return nearest < score ? std::nextafter(nearest, infinity<T>()) : nearest;
  } else {
    return static_cast<T>(std::clamp<bound::Score>(std::floor(score), lowest<T>(), highest<T>()));
  }
}

// An int64 matrix, in which short rows are padded with zeros.
template <class Rows, class Project>
Tensor matrix_of(const Tensor& like, const Rows& rows, Size width, const Project& project) {
  for (const auto& row : rows) width = max<Size>(width, std::ssize(project(row)));
  Tensor matrix = allocate(like, {std::ssize(rows), width}, ScalarType::Long);
  auto* next = static_cast<int64_t*>(matrix.mutable_data_ptr());
  for (const auto& row : rows) {
    std::fill(std::ranges::copy(project(row), next).out, next + width, 0);
    next += width;
  }
  return matrix;
}

// Gives the assignments; the best value, the bound, and the values of the levels; their counts, in
// 32 bits to a column; and the Outcome. `like` only selects the device, and all else is on the CPU.
// The other arguments are those of csrc/bound. `most_entries` is for tests, and is otherwise 0.
template <class Backend>
std::tuple<Tensor, Tensor, Tensor, int64_t> search(
    const Tensor& like, const Tensor& network, const Tensor& entries, const Tensor& status,
    bool of_levels, int64_t count, int64_t most_listed, bool are_rounded, int64_t seed,
    double seconds, double most_work, double host_bytes, double device_bytes, double most_entries) {
  const bool is_integer = entries.scalar_type() == ScalarType::Long;
  TT_CHECK(entries.is_cpu() && entries.is_contiguous() &&
               (is_integer || entries.scalar_type() == ScalarType::Double),
           "the entries must be a contiguous int64 or float64 tensor on the CPU");
  TT_CHECK(status.is_cpu() && status.is_contiguous() && status.numel() == kStatusSize &&
               status.scalar_type() == ScalarType::Double,
           "the status must be four float64 numbers on the CPU");
  TT_CHECK(count > 0, "the count must be positive");
  auto* const figures = static_cast<double*>(status.mutable_data_ptr());
  bound::Watch watch(seconds, most_work, host_bytes, figures[kStop]);
  const bound::Report report = [&](bound::Score best, bound::Score most) {
    std::atomic_ref<double>{figures[kBest]}.store(static_cast<double>(best));
    std::atomic_ref<double>{figures[kBound]}.store(static_cast<double>(most));
    std::atomic_ref<double>{figures[kWork]}.store(watch.work());
  };
  const Backend backend(like, "the problem is");
  const bound::Machine machine{backend.host(), backend.accelerator(), device_bytes,
                               most_entries > 0};
  const bound::Options options{are_rounded, static_cast<uint64_t>(seed),
                               most_entries > 0 ? std::optional(most_entries) : std::nullopt};

  const auto run = [&]<class T>(T) {
    const std::span numbers(static_cast<const T*>(entries.const_data_ptr()), entries.numel());
    bound::GivenModel model = model_of(numbers_in(network), numbers);
    const int variables = model.variable_count();
    const bound::Findings found = bound::search(std::move(model), {of_levels, count}, most_listed,
                                                options, machine, watch, report);
    report(found.best, found.bound);
    const Tensor values = allocate(entries, {2 + std::ssize(found.levels)}, entries.scalar_type());
    std::vector<bound::Score> scores{found.best, found.bound};
    for (const bound::Level& level : found.levels) scores.push_back(found.best - level.loss);
    std::ranges::transform(scores, static_cast<T*>(values.mutable_data_ptr()), as_bound<T>);
    return std::tuple(matrix_of(entries, found.assignments, variables, std::identity()), values,
                      matrix_of(entries, found.levels, 0, std::mem_fn(&bound::Level::count)),
                      static_cast<int64_t>(found.outcome));
  };
  return is_integer ? run(Size{}) : run(double{});
}

}  // namespace tropical::ops
