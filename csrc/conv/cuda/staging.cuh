// Copies a slab of the input and of the weights into shared memory, as scores.
#pragma once

#include "conv/cuda/tile_place.cuh"

namespace tropical::conv {

template <class Reducer, int Filters>
class Stager : TilePlace {
  using Entry = typename Reducer::Entry;
  using Score = typename Reducer::Value;
  using Scores = cuda::Vector<Score, kRunLength>;

  static constexpr int kVectorsInFlight = sizeof(Score) == 4 ? (Filters > 1 ? 8 : 5) : 2;

 public:
  __device__ Stager(const TilePlace& place, Score* shared)
      : TilePlace(place),
        reducer_(structured::reducer_for<Reducer>(arrays_)),
        inputs_(shared),
        weights_(shared + tiling_.slab_planes * tiling_.plane_entries()) {}

  // The whole block calls it, and waits. Returns whether terms in the padding must be masked.
  __device__ __forceinline__ bool stage(const Slab& slab) const {
    stage_inputs(slab);
    return __syncthreads_or(stage_weights(slab));
  }

 private:
  // What the padding holds, although it counts only if no term with it can win.
  static __device__ Score padding() { return lowest<Entry>(); }

  __device__ __forceinline__ void stage_inputs(const Slab& slab) const {
    const Point& strides = convolution_.input_strides;
    const Entry* const corner =
        cuda::pinned_pointer(static_cast<const Entry*>(arrays_.a) +
                             Point{first_image_, group_ * convolution_.channels}.offset(strides));
    const int top = input_of(1, first_row_, slab.first_row);
    const int left = input_of(0, first_column_, 0);
    const Entry outside = reducer_.scoring.from_score(padding());
    const auto load = [&](int number) {
      const auto [line, vector] = tiling_.staged_vectors.divide(number);
      const auto [picture, staged_row] = tiling_.staged_rows.divide(line);
      const auto [plane, image] = tiling_.staged_images.divide(picture);
      const auto [channel, depth_tap] = tiling_.depth_taps.divide(slab.first_plane + plane);
      const int depth = input_of(2, depth_, depth_tap);
      const int row = top + staged_row;
      const int column = left + vector * kRunLength;
      const bool has_line = (image < images()) & has(2, depth) & has(1, row);
      const unsigned offset = near_offset(strides, image, channel, column, row, depth);
      cuda::Vector<Entry, kRunLength> entries;
      cuda::unrolled<kRunLength>([&](int j) {
        const Entry* const entry = corner + (offset + j * unsigned(strides.along[0]));
        entries.entries[j] = has_line & has(0, column + j) ? cuda::load_read_only(entry) : outside;
      });
      return entries;
    };
    copy<kVectorsInFlight>(slab.planes * tiling_.plane_entries() / kRunLength, load,
                           [&](int number, const auto& entries) {
                             reinterpret_cast<Scores*>(inputs_)[number] = scores_of(entries);
                           });
  }

  template <int Count>
  __device__ __forceinline__ auto scores_of(const cuda::Vector<Entry, Count>& entries) const {
    cuda::Vector<Score, Count> scores;
    cuda::unrolled<Count>([&](int i) { scores.entries[i] = reducer_.read(entries.entries[i]); });
    return scores;
  }

  // They lie term by term, with the filters innermost. Returns whether a term in the padding could
  // count, as with a weight of NaN, or a negative one in max_times.
  __device__ __forceinline__ bool stage_weights(const Slab& slab) const {
    const Entry* const corner = cuda::pinned_pointer(
        static_cast<const Entry*>(arrays_.b) +
        (group_ * convolution_.filters + first_filter_) * tiling_.terms + first_k(slab));
    constexpr int kAtOnce = min(Filters, kRunLength);
    const int last_k = slab.planes * slab.rows * taps(0) - 1;
    const auto load = [&](int number) {
      const auto [part, k] = tiling_.slab_terms.divide(number);
      cuda::Vector<Entry, kAtOnce> entries;
      cuda::unrolled<kAtOnce>([&](int i) {
        const unsigned offset =
            min(part * kAtOnce + i, filters() - 1) * tiling_.terms + min(k, last_k);
        entries.entries[i] = cuda::load_read_only(corner + offset);
      });
      return entries;
    };
    bool padding_counts = false;
    const auto store = [&](int number, const auto& entries) {
      const auto [part, k] = tiling_.slab_terms.divide(number);
      using Some = cuda::Vector<Score, kAtOnce>;
      const Some weights = scores_of(entries);
      reinterpret_cast<Some*>(weights_)[k * (tiling_.weight_pitch / kAtOnce) + part] = weights;
      if constexpr (Reducer::kIdempotent) {
        cuda::unrolled<kAtOnce>([&](int i) {
          padding_counts |= reducer_.scoring.term(padding(), weights.entries[i]) != padding();
        });
      }
    };
    copy<Filters == 1 ? 1 : 5>(tiling_.filters / kAtOnce * tiling_.slab_terms.value(), load, store);
    return padding_counts && tiling_.is_padded;
  }

  // The block calls store(number, load(number)) for each number below `count`.
  template <int InFlight, class Load, class Store>
  static __device__ __forceinline__ void copy(int count, const Load& load, const Store& store) {
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += InFlight * blockDim.x) {
      // Past the end it loads the last again, which is quicker than a branch.
      const auto number = [&](int i) { return min<int>(first + i * blockDim.x, count - 1); };
      decltype(load(0)) loaded[InFlight];
      cuda::unrolled<InFlight>([&](int i) { loaded[i] = load(number(i)); });
      cuda::unrolled<InFlight>([&](int i) {
        if (i == 0 || first + i * blockDim.x < count) store(number(i), loaded[i]);
      });
    }
  }

  Reducer reducer_;
  Score* inputs_;
  Score* weights_;
};

}  // namespace tropical::conv
