// PyTorch's registration macros, without its leak: before 2.14 its headers allocate a copy of each
// string that they take off the stack, and never free it.
#pragma once

#include <torch/csrc/stable/library.h>

#include <string>

namespace tropical::ops {

struct Text : std::string {
  using std::string::string;
};

}  // namespace tropical::ops

template <>
struct torch::stable::detail::ToImpl<tropical::ops::Text> {
  static tropical::ops::Text call(StableIValue value, uint64_t /*version*/, bool /*is_internal*/) {
    auto* const handle = to<StringHandle>(value);
    size_t length = 0;
    const char* data = nullptr;
    TORCH_ERROR_CODE_CHECK(torch_string_length(handle, &length));
    TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle, &data));
    tropical::ops::Text text(data, length);
    TORCH_ERROR_CODE_CHECK(torch_delete_string(handle));
    return text;
  }
};

template <>
struct torch::stable::detail::UnboxType<std::string> {
  using type = tropical::ops::Text;
};
