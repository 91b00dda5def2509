#include "bound/relaxation.h"

#include <cmath>

#include "bound/cpu/messages.h"
#include "platform/cpu/huge_pages.h"

namespace tropical::bound {
namespace {

constexpr double kWorkPerRead = 3.5e-10;
constexpr double kWorkPerPhase = 1e-7;
constexpr double kWorkPerAcceleratedRead = 2e-12;
constexpr double kWorkPerLaunch = 5e-6;
constexpr double kWorkPerNewEntry = 2e-9;  // The system clears each page.

template <class T>
double bytes_of(const Vector<T>& items) {
  return real(std::ssize(items)) * sizeof(T);
}

// In huge pages where the system has them. A pass streams through gigabytes.
Buffer huge_array(size_t entries) {
  Buffer array(Allocator<double>().allocate(entries), {entries});
  cpu::prefer_huge_pages(array.get(), entries * sizeof(double));
  return array;
}

}  // namespace

Relaxation::Relaxation(const Model& model, Buckets tree, const Losses& losses,
                       const Machine& machine, Watch& watch)
    : tree_(std::move(tree)),
      passes_(tree_, watch),
      losses_(losses),
      machine_(machine),
      watch_(watch) {
  double program_bytes = bytes_of(passes_.offsets);
  double reads = 0;
  double phases = 0;
  for (const Pass* pass : {&passes_.fixed, &passes_.upward, &passes_.round}) {
    program_bytes += bytes_of(pass->messages) + bytes_of(pass->matchings) + bytes_of(pass->phases);
    reads += pass->reads;
    phases += real(std::ssize(pass->phases));
  }
  constexpr int kUsualCores = 8;  // Not the real number, on which ties would then depend.
  const bool repays = reads * kWorkPerRead / kUsualCores > phases * kWorkPerLaunch;
  const double device_bytes = program_bytes + real(passes_.arena_entries) * sizeof(double);
  if (machine.accelerator && device_bytes <= machine.most_accelerator_bytes &&
      (machine.always_accelerates || repays)) {
    accelerator_ = &*machine.accelerator;
  }
  const Size entries = accelerator_ != nullptr ? passes_.read_entries : passes_.arena_entries;
  arena_ = huge_array(entries + Message::kWindow);
  watch.spend(real(entries) * kWorkPerNewEntry);
  double* next = arena_.get();
  for (size_t table = 0; table < model.tables.size(); ++table) {
    for (const Score entry : model.tables[table].entries) {
      *next++ = losses.capped(entry) / tree_.shares[table];
      watch.tick();
    }
  }
  std::fill(next, arena_.get() + passes_.written_entries, 0);
  if (accelerator_ != nullptr) {
    device_arena_ = accelerator_->allocate(passes_.arena_entries * Size{sizeof(double)});
    accelerator_->copy(device_arena_.get(), arena_.get(),
                       passes_.written_entries * Size{sizeof(double)});
  }
  run(passes_.fixed, 0);
}

int Relaxation::tighten(double temperature, double least_gain, int most_rounds) {
  const auto bound_after = [&](const Pass& pass) {
    run(pass, temperature);
    fetch(passes_.written_entries, std::ssize(tree_.roots));
    return sum_of_roots();
  };
  Score soft_bound = bound_after(passes_.upward);
  for (int rounds = 1;; ++rounds) {
    const Score before = std::exchange(soft_bound, bound_after(passes_.round));
    if (before - soft_bound < least_gain || watch_.is_late() || rounds == most_rounds)
      return rounds;
  }
}

void Relaxation::settle() {
  run(passes_.upward, 0);
  fetch(0, passes_.read_entries);
  margin_ = rounding_error();
}

Score Relaxation::bound() const { return losses_.as_score(sum_of_roots() + margin_); }

Score Relaxation::sum_of_roots() const {
  Score total = 0;
  for (const int root : tree_.roots) total += *result_of(root);
  return total;
}

void Relaxation::fetch(Size first, Size entries) {
  constexpr Size kEntriesAtOnce = Size{1} << 22;
  for (Size at = first; accelerator_ != nullptr && at < first + entries; at += kEntriesAtOnce) {
    const Size length = min(kEntriesAtOnce, first + entries - at);
    watch_.spend(real(length) * kWorkPerNewEntry / 2);
    accelerator_->copy(arena_.get() + at, static_cast<double*>(device_arena_.get()) + at,
                       length * Size{sizeof(double)});
  }
}

double Relaxation::work_of(const Phase& phase) const {
  return accelerator_ != nullptr ? phase.reads * kWorkPerAcceleratedRead + kWorkPerLaunch
                                 : phase.reads * kWorkPerRead + kWorkPerPhase;
}

template <class T>
const T* Relaxation::on_device(const Vector<T>& items) {
  if (accelerator_ == nullptr || items.empty()) return items.data();
  auto found = std::ranges::find(copies_, items.data(), &std::pair<const void*, Memory>::first);
  if (found == copies_.end()) {
    const auto bytes = static_cast<Size>(bytes_of(items));
    found = copies_.emplace(found, items.data(), accelerator_->allocate(bytes));
    accelerator_->copy(found->second.get(), items.data(), bytes);
  }
  return static_cast<const T*>(found->second.get());
}

void Relaxation::run(const Pass& pass, double temperature) {
  constexpr double kWorkAtOnce = 0.01;
  const Workspace space{
      accelerator_ != nullptr ? static_cast<double*>(device_arena_.get()) : arena_.get(),
      on_device(passes_.offsets), on_device(pass.messages), on_device(pass.matchings), temperature};
  for (auto first = pass.phases.begin(), end = first; first != pass.phases.end(); first = end) {
    double work = 0;
    while (end != pass.phases.end() && work < kWorkAtOnce) work += work_of(*end++);
    watch_.spend(work);
    if (accelerator_ != nullptr) {
      accelerator_->run({first, end}, space);
    } else {
      cpu::run({first, end}, space, machine_.host);
    }
  }
}

// An addition is off by at most 2^-53 of the sizes that went into it. A maximum is exact.
double Relaxation::rounding_error() const {
  Vector<double> peaks;
  double sizes = 0x1p-900;  // For entries that underflow.
  bool has_nan = false;
  for (const Node& node : tree_.nodes) {
    const size_t number = peaks.size();
    double peak = 0;
    for (const int input : node.inputs) peak += peaks[input];
    sizes += peak * real(std::ssize(node.inputs) + 1);
    if (passes_.results[number] < passes_.read_entries) {
      const double entries = tree_.model.entries_of(node.result_scope());
      peak = 0;
      for (const double entry : std::span(result_of(int(number)), static_cast<size_t>(entries))) {
        peak = max(peak, std::abs(entry));
        has_nan |= std::isnan(entry);
      }
      watch_.spend(entries * 2 * kWorkPerRead);
    }
    peaks.push_back(peak);
  }
  if (has_nan) return infinity<double>();
  return sizes * 0x1p-51;  // A sweep makes as many again, and the roots are added.
}

}  // namespace tropical::bound
