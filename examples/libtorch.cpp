// Calls the product through LibTorch, with no Python. docs/pytorch.md says how to build it.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>
#include <dlfcn.h>

#include <array>
#include <exception>
#include <iostream>
#include <limits>
#include <string>

namespace {

at::Tensor tropical_matmul(const at::Tensor& a, const at::Tensor& b, const std::string& semiring) {
  static const c10::OperatorHandle matmul =
      c10::Dispatcher::singleton().findSchemaOrThrow("torch_tropical::matmul", "");
  torch::jit::Stack stack{a, b, semiring};
  matmul.callBoxed(stack);
  return stack.front().toTensor();
}

void print_distances() {
  constexpr float kNoEdge = std::numeric_limits<float>::infinity();
  std::array<float, 9> lengths{0, 1, 9, kNoEdge, 0, 2, 4, kNoEdge, 0};
  const at::Tensor edges = at::from_blob(lengths.data(), {3, 3});
  const at::Tensor distances = tropical_matmul(edges, edges, "min_plus");
  const auto entries = distances.accessor<float, 2>();
  for (int from = 0; from < 3; ++from) {
    std::cout << entries[from][0] << ' ' << entries[from][1] << ' ' << entries[from][2] << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(misc-const-correctness): the standard form.
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " PATH/TO/torch_tropical/_cpu.abi3.so\n";
    return 2;
  }
  // Loading the library registers its operators.
  // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the user names it.
  if (dlopen(argv[1], RTLD_NOW) == nullptr) {
    std::cerr << dlerror() << '\n';
    return 1;
  }
  try {
    print_distances();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
