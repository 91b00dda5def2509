// Asks Python about users' semirings. No lock is held meanwhile: a thread that has the GIL may be
// waiting for it.
#include <array>
#include <memory>

#include "torch/user_semirings.h"

namespace tropical::ops {
namespace {

template <class Result, class... Arguments>
Result call_python(const char* name, const Arguments&... arguments) {
  std::array<StableIValue, sizeof...(Arguments) + 1> stack{
      torch::stable::detail::from(arguments)...};
  TT_CHECK(torch_call_dispatcher(name, "", stack.data(), TORCH_ABI_VERSION) == AOTI_TORCH_SUCCESS,
           "a semiring from define_semiring needs Python, with torch_tropical imported");
  return torch::stable::detail::to<Result>(stack[0]);
}

// The stable ABI passes on no exception, so Python keeps the message for a second call.
template <class Result, class... Arguments>
Result ask_python(const char* name, const Arguments&... arguments) {
  const auto answer = call_python<Result>(name, arguments...);
  const auto error = call_python<Text>("torch_tropical::_take_error");
  TT_CHECK(error.empty(), error);
  return answer;
}

}  // namespace

DefinedSemiring::DefinedSemiring(std::string definition, ScalarType dtype)
    : definition_(std::move(definition)),
      dtype_(dtype),
      addition_(Addition(ask_python<int64_t>("torch_tropical::_addition_of", definition_, dtype))),
      zero_(ask_python<double>("torch_tropical::_zero_of", definition_, dtype)) {}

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
  const auto address = ask_python<int64_t>("torch_tropical::_compile", definition_, dtype_, target,
                                           static_cast<int64_t>(order), name);
  const std::scoped_lock lock(mutex_);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): operators have no type for addresses.
  return kernels_[key] = reinterpret_cast<void*>(address);
}

}  // namespace tropical::ops
