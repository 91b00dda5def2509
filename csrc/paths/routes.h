// The search for trees of best routes, as plain data.
#pragma once

#include "core/scoring.h"
#include "platform/host.h"

namespace tropical {

// All arrays are contiguous batches of n x n matrices. Each row of `paths` belongs to one source.
struct Routes {
  int semiring;
  Dtype dtype;
  Size sources;  // Of all matrices together.
  int n;
  const void* paths;   // The weights of the best paths.
  const void* edges;   // With the semiring's zero on the diagonal.
  const int* choices;  // The indices of paths x edges.
  long long* predecessors;

  // For each source that is worked on at one time: two scores and four integers a vertex.
  TT_INLINE Size scratch_bytes() const { return round_up(Size{n} * 32, 64); }
};

// Calls visit(Scoring<Operation, T>{minimizes}), and returns false if there is no such kernel.
// Narrower dtypes are widened beforehand, and of the integers only sums need routes.
template <class Visitor>
bool dispatch(const Routes& routes, const Visitor& visit) {
  bool found = false;
  dispatch(routes.dtype, routes.semiring,
           [&]<class Operation, class T>(Scoring<Operation, T> scoring) {
             if constexpr (sizeof(T) >= 4 && (kIsFloat<T> || is_same_v<Operation, Plus>)) {
               visit(scoring);
               found = true;
             }
           });
  return found;
}

namespace cpu {
struct Host;
void build_route_trees(const Routes& routes, const Host& host);
}  // namespace cpu

namespace cuda {
struct Device;
void build_route_trees(const Routes& routes, const Device& device, const Allocate& allocate,
                       void* stream);
}  // namespace cuda

}  // namespace tropical
