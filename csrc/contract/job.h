// One reduction over an index space, as plain data: what the operators ask of a device.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "contract/reduction.h"
#include "platform/host.h"

namespace tropical::contract {

using AllOffsets = Offsets<kAllArrays>;
using Dimension = StridedAxis<kAllArrays>;
using Dimensions = std::vector<Dimension>;

// All but the first are in the log semiring. log_reductions.h describes them.
enum class JobKind : unsigned char { kReduce, kOntoOutputs, kOntoOperand };

// No size is zero. Where there are no weights, kX and kY have the strides of kA and kB.
struct Job {
  JobKind kind = JobKind::kReduce;
  int reducer = kLog;  // Or the number of one of the NamedReducers, which takes `parameter`.
  Size parameter;
  Dtype dtype;  // Of a, b, c and the values. All else is at least 32 bits wide.
  Dimensions dimensions;
  const void* a;
  const void* b;
  const void* c;
  void* normalizers;
  const void* x;
  const void* y;
  const void* z;
  void* result;  // Arrays with an entry for each output are contiguous.
  bool accumulates;
  UserTerms user;  // If it names a semiring, jit/reductions.h has the reductions.

  // With a and b exchanged.
  Job mirrored() const;
};

// The reduction that a user's semiring compiles in the place of a built-in one with the same data.
struct UserReduction {
  UserTerms terms;
  const char* name;

  // The instance of a kernel's template, as user_kernel takes it.
  std::string instance_of(const char* kernel) const {
    if (terms.semiring == nullptr) return {};
    return std::string(kernel) + "<contract::" + name + "<UserScoring>>";
  }
};

enum class Method : unsigned char { kStrided, kTiled, kFactored };

struct Workspace {
  Allocate allocate;
  Size most_bytes = highest<Size>();  // Quicker methods that would take more are passed over.
  std::optional<Method> method;
  std::optional<When> split;
  std::optional<When> sifting;
  bool is_portable = false;  // Whether a GPU keeps to the kernels that every GPU has.

  bool has_room(double bytes) const { return bytes <= real(most_bytes); }

  template <class T>
  T* take(Size count) {
    most_bytes -= count * Size{sizeof(T)};
    return static_cast<T*>(allocate(count * Size{sizeof(T)}));
  }
};

}  // namespace tropical::contract
