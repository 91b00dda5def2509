// The CPU as a backend of operators.h. It also refuses tensors on a device that has no kernels.
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>

#include "chain/cpu/chain.h"
#include "contract/cpu/contract.h"
#include "conv/cpu/conv.h"
#include "dtw/cpu/wavefront.h"
#include "matmul/cpu/multiply.h"
#include "network/cpu/steps.h"
#include "sparse/cpu/sparse.h"
#include "torch/checkpoints.h"
#include "torch/operators.h"
#include "torch/setting.h"

namespace tropical::ops {
namespace {

// The options are listed in the order of their enums.
struct Settings {
  Setting isa{"TORCH_TROPICAL_CPU_ISA",
              {cpu::kIsaNames, cpu::kIsaNames + static_cast<int>(cpu::fastest_isa()) + 1}};
  Setting kernel{"TORCH_TROPICAL_CPU_KERNEL", {"packed", "along_k", "along_outputs"}};
  Setting split{"TORCH_TROPICAL_CPU_SPLIT", {"never", "always"}};
  Setting pruning{"TORCH_TROPICAL_PRUNING", {"never", "always"}};
  Setting sums{"TORCH_TROPICAL_CPU_SUMS", {"strided", "tiled", "factored"}};
};

Settings& settings() {
  static Settings settings;
  return settings;
}

cpu::Isa chosen_isa() {
  const Setting& isa = settings().isa;
  return isa.forced<cpu::Isa>().value_or(static_cast<cpu::Isa>(isa.options().size() - 1));
}

// The real product of contract/factored.h, by PyTorch's bmm.
void multiply_panels(const contract::Panels<double>& panels) {
  const auto& [batches, rows, columns, terms, split_terms] = panels.shape;
  const auto matrices = [&](double* data, Size down, Size across, Size pitch) {
    return torch::stable::from_blob(data, {batches, down, across}, {down * pitch, pitch, 1},
                                    torch::stable::Device(torch::headeronly::DeviceType::CPU),
                                    ScalarType::Double);
  };
  const Size pitch = panels.shape.column_pitch();
  const Tensor left =
      torch::stable::transpose(matrices(panels.left, terms, rows, panels.shape.row_pitch()), 1, 2);
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_cpu_bmm_out(matrices(panels.products, rows, columns, pitch).get(), left.get(),
                             matrices(panels.right, terms, columns, pitch).get()));
}

class CpuBackend {
 public:
  // `subject` names the tensors in an error.
  explicit CpuBackend(const Tensor& like, const char* subject = "a and b are",
                      Size most_scratch_bytes = highest<Size>())
      : like_(like), most_scratch_bytes_(most_scratch_bytes) {
    if (like.is_cpu()) return;
    TT_CHECK(like.is_cuda(), subject, " on ", device_of(like),
             ", but the accepted devices are cpu, cuda");
    TT_CHECK(false, subject, " on ", device_of(like),
             ", but torch_tropical was built without CUDA. Put nvcc on PATH or set "
             "CUDA_HOME, then run `pip install --force-reinstall --no-deps .` in its source");
  }

  void multiply(const Product& product) const {
    const Settings& all = settings();
    cpu::multiply(
        product,
        {all.kernel.forced<cpu::Kernel>(), all.split.forced<When>(), all.pruning.forced<When>()},
        host());
  }

  // Returns false, having done nothing, if the factored method of contract/ is quicker.
  bool multiply_log_if_narrow(const Product& product) const {
    if (settings().sums.forced()) return false;
    auto kernel = settings().kernel.forced<cpu::Kernel>();
    if (kernel == cpu::Kernel::kPacked) kernel.reset();  // It has no loop for log.
    if (!kernel && !cpu::prefers_narrow_log(product, chosen_isa())) return false;
    cpu::multiply(product, {kernel, settings().split.forced<When>()}, host());
    return true;
  }

  // With the least scratch memory.
  bool multiply_log_in_place(const Product& product) const {
    cpu::multiply(product, {.split = When::kNever}, host());
    return true;
  }

  void scatter_gradients(std::span<const Scatter> sides) const {
    for (const Scatter& scatter : sides) cpu::scatter_gradient(folded(scatter), host());
  }

  void run(const contract::Job& job) const {
    const cpu::Host own = host();
    cpu::run(
        job,
        {std::ref(own.allocate), most_scratch_bytes_, settings().sums.forced<contract::Method>(),
         settings().split.forced<When>(), settings().pruning.forced<When>()},
        multiply_panels, own);
  }

  // The other reducers' own kernels start as quickly.
  static bool takes_small_jobs(const network::ChosenReducer& reducer) {
    return reducer.number == kLog;
  }

  void run(const network::NarrowStep& step) const {
    TT_CHECK(step.k.size <= highest<int>(), "K is too long for a narrow step");
    cpu::run(step, host());
  }

  // Any other job for which there is a cpu::run.
  void run(const auto& work) const { cpu::run(work, host()); }

  void run_chain(const chain::Task& task) const {
    const Settings& all = settings();
    cpu::run(task, chain_overrides(all.sums, all.split), host());
  }

  void build_route_trees(const Routes& routes) const { cpu::build_route_trees(routes, host()); }

  // It owns the scratch memory that it hands out.
  cpu::Host host() const {
    return {isa_, threads_, run_workers, Scratch(like_), most_scratch_bytes_};
  }
  static std::optional<bound::Accelerator> accelerator() { return std::nullopt; }

 private:
  const Tensor& like_;
  Size most_scratch_bytes_;
  cpu::Isa isa_ = chosen_isa();
  int threads_ = static_cast<int>(torch::stable::get_num_threads());
};

std::vector<std::string> cpu_isas() { return settings().isa.options(); }
std::string cpu_isa() { return cpu::name_of(chosen_isa()); }
std::vector<std::string> cpu_kernels() { return settings().kernel.options(); }

void force_cpu(const std::string& setting, const std::string& value) {
  Settings& all = settings();
  force_one({&all.isa, &all.kernel, &all.split, &all.sums, &all.pruning}, setting, value);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CPU, m) {
  Operators<CpuBackend>::register_with(m);
  m.impl("_checkpoints", TORCH_BOX(&checkpoints<CpuBackend>));
  m.impl("_gradients_from_checkpoints", TORCH_BOX(&gradients_from_checkpoints<CpuBackend>));
}

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  define(m, "_cpu_isas() -> str[]", TORCH_BOX(&cpu_isas));
  define(m, "_cpu_isa() -> str", TORCH_BOX(&cpu_isa));
  define(m, "_cpu_kernels() -> str[]", TORCH_BOX(&cpu_kernels));
  define(m, "_force_cpu(str setting, str value) -> ()", TORCH_BOX(&force_cpu));
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CompositeExplicitAutograd, m) {
  Operators<CpuBackend>::register_with(m);
}

}  // namespace tropical::ops
