// The bound: the sum of the regions' maxima, tightened by shifting cost between them.
#pragma once

#include <memory>
#include <optional>

#include "bound/losses.h"
#include "bound/passes.h"
#include "platform/cpu/threads.h"

namespace tropical::bound {

using Memory = std::shared_ptr<void>;

struct Accelerator {
  std::function<Memory(Size bytes)> allocate;
  // In either direction, after all earlier work. It returns when it is done.
  std::function<void(void* to, const void* from, Size bytes)> copy;
  std::function<void(std::span<const Phase>, const Workspace&)> run;
};

struct Machine {
  cpu::Host host;
  std::optional<Accelerator> accelerator;
  double most_accelerator_bytes;
  bool always_accelerates;  // For tests.
};

// The model's entries are at most 0. All doubles here are in the units of its Losses.
class Relaxation {
 public:
  Relaxation(const Model& model, Buckets tree, const Losses& losses, const Machine& machine,
             Watch& watch);

  const Buckets& tree() const { return tree_; }
  const Losses& losses() const { return losses_; }

  // Matches the clusters' soft marginals, until a round lowers the soft bound by less than that.
  // It returns the number of rounds.
  int tighten(double temperature, double least_gain, int most_rounds);

  // Takes true maxima. The rest are valid from then until the next round.
  void settle();
  const double* result_of(int cluster) const { return arena_.get() + passes_.results[cluster]; }
  Score bound() const;  // With what rounding can have taken from it.

 private:
  double work_of(const Phase& phase) const;
  void run(const Pass& pass, double temperature);
  void fetch(Size first, Size entries);
  Score sum_of_roots() const;
  double rounding_error() const;

  template <class T>
  const T* on_device(const Vector<T>& items);

  Buckets tree_;
  Passes passes_;
  Losses losses_;
  const Machine& machine_;
  Watch& watch_;
  const Accelerator* accelerator_ = nullptr;  // Unless the host runs the passes.
  double margin_ = 0;
  Buffer arena_;
  Memory device_arena_;
  Vector<std::pair<const void*, Memory>> copies_;
};

}  // namespace tropical::bound
