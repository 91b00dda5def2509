// Registers the product's CUDA kernels.
#include "../../cuda/pruned/layout.h"
#include "../../cuda/sums/kernels.h"
#include "../boxing.h"
#include "../operators.h"
#include "../setting.h"
#include "queue.h"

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

class CudaSums {
 public:
  explicit CudaSums(const Tensor& like) : like_(like), queue_(like) {}

  void run(const sums::Job& job, Size most_scratch_bytes = highest<Size>()) const {
    Scratch scratch(like_);
    const sums::Workspace workspace{std::ref(scratch), most_scratch_bytes,
                                    settings().sums.forced<sums::Method>(),
                                    settings().split.forced<When>()};
    cuda::run(job, workspace, queue_.card, queue_.stream);
  }
  bool multiply_if_narrow(const Product& product, void* normalizers) const {
    if (settings().sums.forced()) return false;
    return multiply(product, cuda::choose_log_plan(product, queue_.card, overrides()), normalizers);
  }
  bool multiply_in_place(const Product& product, void* normalizers) const {
    const cuda::Overrides frugal{.kernel = cuda::Kernel::kStrip, .split = When::kNever};
    return multiply(product, cuda::choose_log_plan(product, queue_.card, frugal), normalizers);
  }
  void draw(const sums::Draw& step, Dtype dtype) const { cuda::draw(step, dtype, queue_.stream); }

 private:
  bool multiply(const Product& product, const std::optional<cuda::Plan>& plan,
                void* normalizers) const {
    if (!plan) return false;
    Scratch scratch(like_);
    cuda::multiply_log(product, *plan, normalizers, queue_.card, std::ref(scratch), queue_.stream);
    return true;
  }

  const Tensor& like_;
  Queue queue_;
};

struct CudaBackend {
  using Sums = CudaSums;

  static void multiply(const Product& product, const Tensor& like) {
    multiply_on_cuda(product, Queue(like), like);
  }

  static void scatter_gradients(std::span<const Scatter> sides, const Tensor& like) {
    const Queue queue(like);
    if (const Size matrices =
            sides.size() == 2 ? cuda::matrices_for_both(sides[0], sides[1], queue.card) : 0) {
      cuda::scatter_both_gradients(sides[0], sides[1].gradient.data, matrices, queue.stream);
      return;
    }
    for (const Scatter& side : sides) {
      const Scatter scatter = folded(side);
      const cuda::ScatterPlan plan = cuda::choose_plan(scatter, queue.card);
      Scratch scratch(like);
      const Size bytes = cuda::scratch_bytes(scatter, plan);
      cuda::scatter_gradient(scatter, plan, queue.card, bytes > 0 ? scratch(bytes) : nullptr,
                             queue.stream);
    }
  }
};

void force_cuda(const std::string& setting, const std::string& value) {
  Settings& all = settings();
  force_one({&all.kernel, &all.split, &all.loop, &all.tile, &all.packing, &all.sums, &all.pruning},
            setting, value);
}

}  // namespace

void multiply_on_cuda(const Product& product, const Queue& queue, const Tensor& like) {
  cuda::Plan plan = cuda::choose_plan(product, queue.card, overrides());
  Scratch scratch(like);
  void* memory = nullptr;
  for (Size bytes = cuda::scratch_bytes(product, plan); bytes > 0 && memory == nullptr;) {
    try {
      memory = scratch(bytes);
    } catch (const OutOfMemory&) {
      plan = cuda::choose_plan_within(product, queue.card, bytes / 2);
      bytes = cuda::scratch_bytes(product, plan);
    }
  }
  cuda::multiply(product, plan, queue.card, memory, queue.stream);
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CUDA, m) { Operators<CudaBackend>::register_with(m); }

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  m.def("_force_cuda(str setting, str value) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CompositeExplicitAutograd, m) {
  m.impl("_force_cuda", TORCH_BOX(&force_cuda));
}

}  // namespace tropical::ops
