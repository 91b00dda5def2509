// A CUDA device as a backend of operators.h.
#include <torch/csrc/stable/accelerator.h>

#include "bound/cuda/messages.h"
#include "chain/cuda/chain.h"
#include "contract/cuda/contract.h"
#include "conv/cuda/conv.h"
#include "dtw/cuda/wavefront.h"
#include "matmul/cuda/multiply.h"
#include "network/cuda/steps.h"
#include "sparse/cuda/sparse.h"
#include "torch/operators.h"
#include "torch/setting.h"

namespace tropical::ops {
namespace {

// Each setting lists its options in the order of its enum.
struct Settings {
  Setting kernel{"TORCH_TROPICAL_CUDA_KERNEL", {"tiled", "strip", "square", "stack", "staged"}};
  Setting split{"TORCH_TROPICAL_CUDA_SPLIT", {"never", "always"}};
  Setting loop{"TORCH_TROPICAL_CUDA_LOOP", {"portable", "hopper"}};
  Setting tile{"TORCH_TROPICAL_CUDA_TILE", {"small", "shallow", "deep"}};
  Setting packing{"TORCH_TROPICAL_CUDA_PACKING", {"never", "always"}};
  Setting sums{"TORCH_TROPICAL_CUDA_SUMS", {"strided", "tiled", "factored"}};
  Setting pruning{"TORCH_TROPICAL_PRUNING", {"never", "always"}};
};

Settings& settings() {
  static Settings settings;
  return settings;
}

cuda::Overrides overrides() {
  const Settings& all = settings();
  return {all.kernel.forced<cuda::Kernel>(), all.split.forced<When>(),
          all.loop.forced<cuda::Loop>(),     all.tile.forced<cuda::TileShape>(),
          all.packing.forced<When>(),        all.pruning.forced<When>()};
}

// Makes the tensor's device the current one while it lives, and launches on its current stream.
class CudaBackend {
 public:
  explicit CudaBackend(const Tensor& like, const char* /*subject*/ = "",
                       Size most_scratch_bytes = highest<Size>())
      : like_(like),
        guard_(like.get_device_index()),
        device_(cuda::describe_device(like.get_device_index())),
        most_scratch_bytes_(most_scratch_bytes) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(like.get_device_index(), &stream_));
  }

  void multiply(const Product& product) const {
    for (cuda::Plan plan = cuda::choose_plan(product, device_, overrides());;) {
      try {
        return multiply(product, plan);
      } catch (const OutOfMemory&) {
        plan = cuda::choose_plan_within(product, device_, cuda::scratch_bytes(product, plan) / 2);
      }
    }
  }

  // Returns false, having done nothing, if the factored method of contract/ is quicker.
  bool multiply_log_if_narrow(const Product& product) const {
    return !settings().sums.forced() && multiply_log(product, overrides());
  }

  // With no scratch memory.
  bool multiply_log_in_place(const Product& product) const {
    return multiply_log(product, {.kernel = cuda::Kernel::kStrip, .split = When::kNever});
  }

  // `sides` holds the gradient of a, of b, or of both.
  void scatter_gradients(std::span<const Scatter> sides) const {
    if (const Size matrices =
            sides.size() == 2 ? cuda::matrices_for_both(sides[0], sides[1], device_) : 0) {
      return cuda::scatter_both_gradients(sides[0], sides[1].gradient.data, matrices, stream_);
    }
    for (const Scatter& side : sides) {
      const Scatter scatter = folded(side);
      const cuda::ScatterPlan plan = cuda::choose_plan(scatter, device_);
      const Size bytes = cuda::scratch_bytes(scatter, plan);
      cuda::scatter_gradient(scatter, plan, device_, Scratch(like_)(bytes), stream_);
    }
  }

  void run(const LogGradients& job) const { cuda::run(job, device_, stream_); }

  void run(const contract::Job& job) const {
    Scratch scratch(like_);
    const cuda::Overrides forced = overrides();
    cuda::run(job,
              {std::ref(scratch), most_scratch_bytes_, settings().sums.forced<contract::Method>(),
               forced.split, forced.pruning, forced.loop == cuda::Loop::kPortable},
              device_, stream_);
  }

  static bool takes_small_jobs(const network::ChosenReducer& /*reducer*/) { return true; }

  void run(const network::NarrowStep& step) const {
    TT_CHECK(step.k.size <= cuda::kLongestNarrowK, "K is too long for a narrow step");
    cuda::run(step, stream_);
  }
  void run(const network::TileGradients& job) const { cuda::run(job, Scratch(like_), stream_); }
  void run(const network::FusedSteps& steps) const { cuda::run(steps, device_, stream_); }

  void run(const conv::Product& product) const {
    const auto sums = settings().sums.forced<contract::Method>();
    const When tiles = sums == contract::Method::kStrided ? When::kNever : When::kAlways;
    cuda::run(product, sums ? std::optional(tiles) : std::nullopt, device_, Scratch(like_),
              stream_);
  }
  void run(const conv::WeightSums& sums) const {
    cuda::run(sums, device_, Scratch(like_), stream_);
  }
  void run(const conv::Scatter& scatter) const { cuda::run(scatter, device_, stream_); }
  void run(const sparse::Product& product) const { run_by_rows(product); }
  void run(const sparse::WeightSums& sums) const { run_by_rows(sums); }

  // SmallJobs, or a Backtrack, Draw, BeamStep, SpectrumStep or sparse::Scatter.
  void run(const auto& work) const { cuda::run(work, stream_); }

  void run_chain(const chain::Task& task) const {
    const Settings& all = settings();
    cuda::run(task, chain_overrides(all.sums, all.split), Scratch(like_), device_, stream_);
  }

  void build_route_trees(const Routes& routes) const {
    cuda::build_route_trees(routes, device_, Scratch(like_), stream_);
  }

  void run(const SourceSearch& job) const { cuda::run(job, device_, Scratch(like_), stream_); }
  void run(const RouteGradient& job) const { cuda::run(job, Scratch(like_), stream_); }

  void run(const dtw::Job& job) const { cuda::run(job, Scratch(like_), stream_); }

  // The bounded search runs on the CPU, and hands its large passes to this device.
  static cpu::Host host() {
    return {cpu::fastest_isa(), static_cast<int>(torch::stable::get_num_threads()), run_workers};
  }

  bound::Accelerator accelerator() const {
    return {
        [this](Size bytes) {
          const auto owner = std::make_shared<Tensor>(allocate(like_, {bytes}, ScalarType::Byte));
          return bound::Memory(owner, owner->mutable_data_ptr());
        },
        [this](void* to, const void* from, Size bytes) { cuda::copy(to, from, bytes, stream_); },
        [this](std::span<const bound::Phase> phases, const bound::Workspace& space) {
          cuda::run(phases, space, device_, stream_);
        }};
  }

 private:
  void run_by_rows(const auto& job) const {
    cuda::run(job, settings().split.forced<When>(), device_, Scratch(like_), stream_);
  }

  void multiply(const Product& product, const cuda::Plan& plan) const {
    const Size bytes = cuda::scratch_bytes(product, plan);
    cuda::multiply(product, plan, device_, Scratch(like_)(bytes), stream_);
  }

  bool multiply_log(const Product& product, const cuda::Overrides& forced) const {
    const std::optional<cuda::Plan> plan = cuda::choose_log_plan(product, device_, forced);
    if (plan) multiply(product, *plan);
    return plan.has_value();
  }

  const Tensor& like_;
  torch::stable::accelerator::DeviceGuard guard_;
  cuda::Device device_;
  void* stream_ = nullptr;
  Size most_scratch_bytes_;
};

void force_cuda(const std::string& setting, const std::string& value) {
  Settings& all = settings();
  force_one({&all.kernel, &all.split, &all.loop, &all.tile, &all.packing, &all.sums, &all.pruning},
            setting, value);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CUDA, m) { Operators<CudaBackend>::register_with(m); }

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  define(m, "_force_cuda(str setting, str value) -> ()", TORCH_BOX(&force_cuda));
}

}  // namespace tropical::ops
