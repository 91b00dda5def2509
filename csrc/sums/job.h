// One sum over a grid of terms, as plain data: what the operators ask of a device.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "../problem.h"
#include "space.h"

namespace tropical::sums {

struct Dimension {
  Size size;
  Offsets stride;
};
using Dimensions = std::vector<Dimension>;

enum class Task : unsigned char {
  kLog,
  kOntoOutputs,  // See log_rules.h.
  kOntoOperand,
  kCount,
  kLower,  // Writes the maxima of `a` to the result, and lowers `a` by those that are finite.
};

// No size is zero. Where there are no weights, kX and kY have the strides of kA and kB.
struct Job {
  Task task;
  // Of a, b, c and the values. All else is at least 32 bits wide. Counting takes an integer dtype.
  Dtype dtype;
  Dimensions dimensions;
  const void* a;
  const void* b;
  const void* c;
  bool c_multiplies;
  void* normalizers;
  const void* x;
  const void* y;
  const void* z;
  void* result;  // What has an entry for each output lies contiguously.
  bool accumulates;
  unsigned modulus;

  // With a and b exchanged.
  Job mirrored() const;
};

enum class Method : unsigned char { kStrided, kTiled, kFactored };

struct Workspace {
  std::function<void*(Size bytes)> allocate;
  // Quicker ways that would take more than this are passed over.
  Size most_bytes = highest<Size>();
  std::optional<Method> method;
  std::optional<When> split;

  bool has_room(double bytes) const { return bytes <= real(most_bytes); }

  template <class T>
  T* take(Size count) {
    most_bytes -= count * Size{sizeof(T)};
    return static_cast<T*>(allocate(count * Size{sizeof(T)}));
  }
};

}  // namespace tropical::sums
