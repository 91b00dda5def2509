// Registers the CUDA kernels, which run on their operands' device and its current stream.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include "../cuda/kernels.h"
#include "operators.h"
#include "setting.h"

namespace tropical::ops {
namespace {

// Each setting lists its options in the order of its enum in plan.h.
struct Settings {
  Setting loop{"TORCH_TROPICAL_CUDA_LOOP", {"portable", "hopper"}};
  Setting tile{"TORCH_TROPICAL_CUDA_TILE", {"small", "shallow", "deep"}};
  Setting packing{"TORCH_TROPICAL_CUDA_PACKING", {"never", "always"}};
};

Settings& settings() {
  static Settings settings;
  return settings;
}

template <class Enum>
std::optional<Enum> forced(const Setting& setting) {
  const std::optional<int> position = setting.forced();
  return position ? std::optional(static_cast<Enum>(*position)) : std::nullopt;
}

void* current_stream(int32_t device) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  return stream;
}

struct CudaBackend {
  static void multiply(const Product& product, const Tensor& like) {
    const int32_t device = like.get_device_index();
    const torch::stable::accelerator::DeviceGuard guard(device);
    const cuda::Plan plan = cuda::choose_plan(
        product, cuda::describe_card(device),
        {forced<cuda::Loop>(settings().loop), forced<cuda::TileShape>(settings().tile),
         forced<cuda::Packing>(settings().packing)});
    Scratch scratch(like);
    const Size bytes = cuda::scratch_bytes(product, plan);
    cuda::multiply(product, plan, bytes > 0 ? scratch(bytes) : nullptr, current_stream(device));
  }

  static void scatter_gradient(const Scatter& scatter, const Tensor& like) {
    const int32_t device = like.get_device_index();
    const torch::stable::accelerator::DeviceGuard guard(device);
    cuda::scatter_gradient(scatter, cuda::describe_card(device), current_stream(device));
  }
};

void force_cuda_kernels(const std::string& loop, const std::string& tile,
                        const std::string& packing) {
  settings().loop.force(loop);
  settings().tile.force(tile);
  settings().packing.force(packing);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CUDA, m) { Operators<CudaBackend>::register_with(m); }

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  m.def("_force_cuda_kernels(str loop, str tile, str packing) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CompositeExplicitAutograd, m) {
  m.impl("_force_cuda_kernels", TORCH_BOX(&force_cuda_kernels));
}

}  // namespace tropical::ops
