// Registers the CPU kernels, and the errors for tensors that no kernel takes.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include "../cpu/kernels.h"
#include "operators.h"
#include "setting.h"

namespace tropical::ops {
namespace {

// The kernels and the splits are listed in the order of their enums.
struct Settings {
  Setting isa{"TORCH_TROPICAL_CPU_ISA", cpu::instruction_sets()};
  Setting kernel{"TORCH_TROPICAL_CPU_KERNEL", {"packed", "along_k", "along_outputs"}};
  Setting split{"TORCH_TROPICAL_CPU_SPLIT", {"never", "always"}};
};

Settings& settings() {
  static Settings settings;
  return settings;
}

int chosen_isa() {
  return settings().isa.forced().value_or(static_cast<int>(settings().isa.options().size()) - 1);
}

void run_workers(int workers, const std::function<void(int)>& body) {
  torch::stable::parallel_for(0, workers, 1, [&](int64_t begin, int64_t end) {
    for (int64_t worker = begin; worker < end; ++worker) body(static_cast<int>(worker));
  });
}

cpu::Host host_with(Scratch& scratch) {
  return {static_cast<int>(torch::stable::get_num_threads()), run_workers, std::ref(scratch)};
}

struct CpuBackend {
  static void multiply(const Product& product, const Tensor& like) {
    Scratch scratch(like);
    const cpu::Forced choices{settings().kernel.forced<cpu::Kernel>(),
                              settings().split.forced<cpu::Split>()};
    cpu::multiply(product, chosen_isa(), choices, host_with(scratch));
  }
  static void scatter_gradients(std::span<const Scatter> sides, const Tensor& like) {
    for (const Scatter& scatter : sides) {
      Scratch scratch(like);
      cpu::scatter_gradient(folded(scatter), host_with(scratch));
    }
  }
};

// Stands wherever no kernel is registered. The operators' own checks catch sparse tensors first.
struct MissingBackend {
  static void multiply(const Product& /*product*/, const Tensor& like) { refuse(like); }
  static void scatter_gradients(std::span<const Scatter> /*sides*/, const Tensor& like) {
    refuse(like);
  }

  static void refuse(const Tensor& like) {
    TT_CHECK(like.is_cuda(), "a and b are on ", device_of(like),
             ", but the accepted devices are cpu, cuda");
    TT_CHECK(false, "a and b are on ", device_of(like),
             ", but torch_tropical was built without CUDA. Put nvcc on PATH or set "
             "CUDA_HOME, then run `pip install --force-reinstall --no-deps .` in its source");
  }
};

std::vector<std::string> cpu_isas() { return settings().isa.options(); }
std::string cpu_isa() { return settings().isa.options().at(chosen_isa()); }
std::vector<std::string> cpu_kernels() { return settings().kernel.options(); }

void force_cpu(const std::string& setting, const std::string& value) {
  Settings& all = settings();
  force_one({&all.isa, &all.kernel, &all.split}, setting, value);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CPU, m) { Operators<CpuBackend>::register_with(m); }

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  m.def("_cpu_isas() -> str[]");
  m.def("_cpu_isa() -> str");
  m.def("_cpu_kernels() -> str[]");
  m.def("_force_cpu(str setting, str value) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CompositeExplicitAutograd, m) {
  Operators<MissingBackend>::register_with(m);
  m.impl("_cpu_isas", TORCH_BOX(&cpu_isas));
  m.impl("_cpu_isa", TORCH_BOX(&cpu_isa));
  m.impl("_cpu_kernels", TORCH_BOX(&cpu_kernels));
  m.impl("_force_cpu", TORCH_BOX(&force_cpu));
}

}  // namespace tropical::ops
