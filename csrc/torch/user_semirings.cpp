// Asks Python about users' semirings. No lock is held meanwhile: a thread that has the GIL may be
// waiting for it.
#include <array>
#include <memory>
#include <sstream>

#include "torch/user_semirings.h"

namespace tropical::ops {
namespace {

// Python answers with a string: integers, or ! and an error message. The stable ABI passes on no
// exception, and mixes up results of different types.
template <class... Arguments>
std::array<int64_t, 2> ask_python(const char* name, const Arguments&... arguments) {
  std::array stack{torch::stable::detail::from(arguments)...};
  TT_CHECK(torch_call_dispatcher(name, "", stack.data(), TORCH_ABI_VERSION) == AOTI_TORCH_SUCCESS,
           "a semiring from define_semiring needs Python, with torch_tropical imported");
  const auto answer = torch::stable::detail::to<Text>(stack[0]);
  TT_CHECK(!answer.starts_with('!'), answer.substr(1));
  std::array<int64_t, 2> numbers{};
  std::istringstream(answer) >> numbers[0] >> numbers[1];
  return numbers;
}

}  // namespace

DefinedSemiring::DefinedSemiring(std::string definition, ScalarType dtype)
    : definition_(std::move(definition)), dtype_(dtype) {
  const auto results = ask_python("torch_tropical::_describe_semiring", definition_, dtype_);
  addition_ = static_cast<Addition>(results[0]);
  zero_ = bit_cast<double>(results[1]);
}

const DefinedSemiring& DefinedSemiring::find(const std::string& definition, ScalarType dtype) {
  static std::mutex mutex;
  static std::map<std::tuple<ScalarType, std::string>, std::unique_ptr<DefinedSemiring>,
                  std::less<>>
      known;
  {
    const std::scoped_lock lock(mutex);
    const auto found = known.find(std::tie(dtype, definition));
    if (found != known.end()) return *found->second;
  }
  auto semiring = std::make_unique<DefinedSemiring>(definition, dtype);
  const std::scoped_lock lock(mutex);
  auto& entry = known[{dtype, definition}];
  if (!entry) entry = std::move(semiring);  // Another thread may have been first.
  return *entry;
}

void* DefinedSemiring::kernel(const std::string& target, OperandOrder order,
                              const std::string& name) const {
  const std::tuple key{target, order, name};
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
  }
  const auto results = ask_python("torch_tropical::_compile_kernel", definition_, dtype_, target,
                                  static_cast<int64_t>(order), name);
  const std::scoped_lock lock(mutex_);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): operators have no type for addresses.
  return kernels_[key] = reinterpret_cast<void*>(results[0]);
}

}  // namespace tropical::ops
