// How CUDA shares out convolutions and sparse products, which needs no device.
#include <random>
#include <utility>

#include "conv/cuda/tiling_plan.h"
#include "expect.h"
#include "sparse/cuda/sharing_plan.h"

namespace {

using namespace tropical;

constexpr cuda::Device kDevices[] = {{132, 9, 227 * 1024}, {40, 7, 64 * 1024}, {128, 8, 99 * 1024}};

// As likely in each octave.
Size up_to(std::mt19937& random, int bits) {
  return 1 + static_cast<Size>(random()) % (Size{1} << random() % (bits + 1));
}

conv::Convolution random_convolution(std::mt19937& random) {
  conv::Convolution c{up_to(random, 8), up_to(random, 6), up_to(random, 8), up_to(random, 8)};
  Size inputs = 1;
  Size outputs = 1;
  for (int i = 0; i < conv::kAxes; ++i) {
    conv::Axis& axis = c.axes[i];
    axis = {0, up_to(random, 7 - 2 * i), up_to(random, 10 - 3 * i), up_to(random, 2),
            up_to(random, 5)};
    axis.inputs = axis.input_of(axis.outputs - 1, axis.taps - 1) + 1;
    c.input_strides.along[i] = std::exchange(inputs, inputs * axis.inputs);
    c.output_strides.along[i] = std::exchange(outputs, outputs * axis.outputs);
  }
  c.input_strides.channel = inputs;
  c.input_strides.image = inputs * c.groups * c.channels;
  c.output_strides.channel = outputs;
  c.output_strides.image = outputs * c.groups * c.filters;
  return c;
}

void tiles_cover_the_outputs_and_fit_the_device(std::mt19937& random, const cuda::Device& device) {
  int tiled = 0;
  for (int turn = 0; turn < 5000; ++turn) {
    const conv::Convolution c = random_convolution(random);
    const Size score_bytes = turn % 3 == 0 ? 8 : 4;
    const auto tiling = choose_tiling(c, turn % 2 == 0, score_bytes, When::kAlways, device);
    if (!tiling) continue;
    ++tiled;
    const Size runs = Size{tiling->runs.value()} * tiling->rows.value() * tiling->images;
    EXPECT(tiling->blocks * runs * conv::kRunLength * tiling->filters >= c.outputs());
    EXPECT(runs * tiling->filters <=
           Size{tiling->threads} * tiling->thread.runs * tiling->thread.filters);
    EXPECT(tiling->threads <= conv::kTileThreads && tiling->threads % cuda::kWarpSize == 0);
    const Size staged = Size{tiling->slab_planes} * tiling->plane_entries() +
                        Size{tiling->slab_terms.value()} * tiling->weight_pitch;
    EXPECT((staged + conv::kRunLength) * score_bytes <= tiling->shared_bytes);
    EXPECT(tiling->shared_bytes <= device.shared_bytes && staged <= kSmallDivisorLimit);
    EXPECT(tiling->slab_planes == 1 || tiling->slab_rows == c.axes[1].taps);
  }
  EXPECT(tiled > 3000);
}

void no_warp_takes_long_and_nodes_take_little_memory(std::mt19937& random,
                                                     const cuda::Device& device) {
  for (int turn = 0; turn < 5000; ++turn) {
    const sparse::Layout layout{
        .pattern = {up_to(random, 24), up_to(random, 24), up_to(random, 30)},
        .batches = up_to(random, 3),
        .width = 4 * up_to(random, 10)};
    const auto sharing =
        choose_sharing(layout, 4, turn % 2 == 0 ? 1 : sparse::kMostLanesEach, {}, device);
    EXPECT(0 <= sharing.across_bits && sharing.across_bits <= sharing.team_bits &&
           sharing.team_bits <= sparse::kWarpBits);
    const Size topmost = sharing.levels == 0 ? layout.pattern.entries
                                             : sharing.items(sharing.levels - 1, layout.pattern);
    EXPECT(topmost <= 1 << 16 &&
           sharing.first_nodes[sharing.levels] <= layout.pattern.entries / 250);
  }
}

}  // namespace

int main() {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  for (const cuda::Device& device : kDevices) {
    tiles_cover_the_outputs_and_fit_the_device(random, device);
    no_warp_takes_long_and_nodes_take_little_memory(random, device);
  }
}
