// Registers the product's CPU kernels, and the errors for tensors that no kernel takes.
#include "../boxing.h"
#include "../missing_device.h"
#include "../operators.h"
#include "../setting.h"
#include "host.h"
#include "sums.h"

namespace tropical::ops {
namespace {

// The options are listed in the order of their enums.
struct Settings {
  Setting isa{"TORCH_TROPICAL_CPU_ISA", cpu::instruction_sets()};
  Setting kernel{"TORCH_TROPICAL_CPU_KERNEL", {"packed", "along_k", "along_outputs"}};
  Setting split{"TORCH_TROPICAL_CPU_SPLIT", {"never", "always"}};
  Setting pruning{"TORCH_TROPICAL_PRUNING", {"never", "always"}};
  Setting sums{"TORCH_TROPICAL_CPU_SUMS", {"strided", "tiled", "factored"}};
};

Settings& settings() {
  static Settings settings;
  return settings;
}

struct CpuBackend {
  using Sums = CpuSums;

  static void multiply(const Product& product, const Tensor& like) {
    Scratch scratch(like);
    multiply_on_cpu(product, host_with(scratch));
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
  struct Sums {
    explicit Sums(const Tensor& like) { refuse_device(like, "the operands are"); }
    static void run(const sums::Job& /*job*/, Size /*most_scratch_bytes*/ = 0) {}
    static bool multiply_if_narrow(const Product& /*product*/, void* /*normalizers*/) {
      return false;
    }
    static bool multiply_in_place(const Product& /*product*/, void* /*normalizers*/) {
      return false;
    }
    static void draw(const sums::Draw& /*step*/, Dtype /*dtype*/) {}
  };

  static void multiply(const Product& /*product*/, const Tensor& like) { refuse(like); }
  static void scatter_gradients(std::span<const Scatter> /*sides*/, const Tensor& like) {
    refuse(like);
  }

  static void refuse(const Tensor& like) { refuse_device(like, "a and b are"); }
};

std::vector<std::string> cpu_isas() { return settings().isa.options(); }
std::string cpu_isa() { return settings().isa.options().at(chosen_isa()); }
std::vector<std::string> cpu_kernels() { return settings().kernel.options(); }

void force_cpu(const std::string& setting, const std::string& value) {
  Settings& all = settings();
  force_one({&all.isa, &all.kernel, &all.split, &all.sums, &all.pruning}, setting, value);
}

}  // namespace

int chosen_isa() {
  return settings().isa.forced().value_or(static_cast<int>(settings().isa.options().size()) - 1);
}

void multiply_on_cpu(const Product& product, const cpu::Host& host) {
  const cpu::Forced choices{settings().kernel.forced<cpu::Kernel>(),
                            settings().split.forced<When>(), settings().pruning.forced<When>()};
  cpu::multiply(product, chosen_isa(), choices, host);
}

void CpuSums::run(const sums::Job& job, Size most_scratch_bytes) const {
  Scratch scratch(like_);
  const cpu::Host host = host_with(scratch);
  const sums::Workspace workspace{host.allocate, most_scratch_bytes,
                                  settings().sums.forced<sums::Method>(),
                                  settings().split.forced<When>()};
  cpu::run(job, workspace, multiply_panels, chosen_isa(), host);
}

bool CpuSums::multiply_if_narrow(const Product& product, void* normalizers) const {
  if (settings().sums.forced()) return false;
  auto kernel = settings().kernel.forced<cpu::Kernel>();
  if (kernel == cpu::Kernel::kPacked) kernel.reset();  // It only takes maxima.
  if (!kernel && !cpu::is_narrow(product, chosen_isa())) return false;
  Scratch scratch(like_);
  cpu::multiply(product, chosen_isa(), {kernel, settings().split.forced<When>()},
                host_with(scratch), normalizers);
  return true;
}

bool CpuSums::multiply_in_place(const Product& product, void* normalizers) const {
  Scratch scratch(like_);
  cpu::multiply(product, chosen_isa(), {.split = When::kNever}, host_with(scratch), normalizers);
  return true;
}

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
