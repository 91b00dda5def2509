// Plans and launches reduce_boxes.
#pragma once

#include "structured/choice.h"
#include "structured/cuda/box_kernel.cuh"

namespace tropical::cuda {

// Whether a warp's threads share one result, and do not each have their own.
template <class Boxes>
bool is_along_terms(const Boxes& boxes) {
  return Boxes::kIsAlongTerms || boxes.results < kWarpSize;
}

// Takes as many members as fill the device, while each keeps a few terms.
template <class Boxes>
structured::Shares share_boxes(const Boxes& boxes, int most_bits, const Device& device) {
  constexpr Size kThreadsPerMultiprocessor = 2048;
  constexpr double kLeastTerms = 8;
  const Size room = device.multiprocessors * kThreadsPerMultiprocessor / boxes.results;
  const double most = structured::most_terms(boxes) / kLeastTerms;
  const auto enough = static_cast<Size>(min(real(room), most));
  structured::Shares shares{};
  if (is_along_terms(boxes)) {
    shares.bits[0] =
        floor_log2(min(boxes.longest[0], static_cast<Size>(min<double>(most, kWarpSize))));
  }
  int spare = min(floor_log2(enough), most_bits) - shares.bits[0];
  for (int axis = structured::kBoxRank; axis-- > 0 && spare > 0;) {
    const int bits = min(floor_log2(boxes.longest[axis]) - shares.bits[axis], spare);
    shares.bits[axis] += bits;
    spare -= bits;
  }
  return shares;
}

// `name` is that of the reduction in a user's semiring.
template <class Reduction, class Boxes>
void launch_boxes(const typename Reduction::Arrays& arrays, const Boxes& boxes,
                  const std::string& name, const Device& device, const Allocate& allocate,
                  void* stream) {
  constexpr int kMostSplitBits = 10;
  constexpr int kBlockBits = floor_log2(kTeamBlockThreads);
  const structured::Shares shares = share_boxes(boxes, kBlockBits + kMostSplitBits, device);
  int bits = 0;
  for (const int of_axis : shares.bits) bits += of_axis;
  const int size_bits = min(bits, kBlockBits);
  const Teams teams{is_along_terms(boxes) ? 0 : min(floor_log2(kWarpSize), kBlockBits - size_bits),
                    size_bits};
  const Size splits = Size{1} << (bits - size_bits);
  const Size bytes = splits * boxes.results * structured::most_state_bytes(arrays.dtype);
  const SplitBoxes<Reduction, Boxes> split{
      {arrays, boxes, shares, teams, splits, splits > 1 ? allocate(bytes) : nullptr}};

  const std::string types = "<" + name + ", " + Boxes::kName + ">";
  launch_kernel<BoxLaunch<typename Reduction::Arrays, Boxes>>(
      or_users(reduce_boxes<Reduction, Boxes>, arrays.user, ("reduce_boxes" + types).c_str()),
      {teams.blocks(boxes.results), splits}, kTeamBlockThreads, stream, split);
  if (splits == 1) return;
  launch_merge(split, device, stream, arrays.user,
               ("merge_splits<SplitBoxes" + types + ">").c_str());
}

template <bool OntoOutputs, class Boxes>
void sum_over_boxes(const structured::WeightArrays& weights, const Boxes& boxes,
                    const Device& device, const Allocate& allocate, void* stream) {
  structured::visit_reduction<OntoOutputs>(
      weights, [&]<class Reduction>(std::type_identity<Reduction>, const std::string& name) {
        launch_boxes<Reduction>(weights, boxes, name, device, allocate, stream);
      });
}

}  // namespace tropical::cuda
