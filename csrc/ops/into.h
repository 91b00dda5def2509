// Writes a product into the caller's tensor: directly where that is safe, else through a temporary.
#pragma once

#include <torch/csrc/stable/ops.h>

#include <optional>
#include <string>

#include "forward.h"
#include "overlap.h"

namespace tropical::ops {

inline Overlap overlap(const Tensor& x, const Tensor& y) {
  if (x.numel() == 0 || y.numel() == 0) return Overlap::kNo;
  const auto footprint = [](const Tensor& tensor) {
    const auto rank = static_cast<size_t>(tensor.dim());
    return Footprint{reinterpret_cast<intptr_t>(tensor.const_data_ptr()),
                     {tensor.sizes().data(), rank},
                     {tensor.strides().data(), rank}};
  };
  return overlap(footprint(x), footprint(y), static_cast<int64_t>(x.element_size()));
}

// Each output may replace the very entry of c that it was compared with, but no other.
inline bool spares_addend(const Tensor& contiguous_out, const Tensor& c) {
  const bool same = c.const_data_ptr() == contiguous_out.const_data_ptr() && c.is_contiguous() &&
                    c.numel() == contiguous_out.numel();
  return same || overlap(contiguous_out, c) == Overlap::kNo;
}

template <class Backend>
void multiply_into(Tensor out, const std::optional<Tensor>& c, const Tensor& a, const Tensor& b,
                   const std::string& semiring, bool refuse_overlap) {
  const Forward<Backend> forward(c ? &*c : nullptr, a, b, semiring);
  check_like_output(out, "out", a, forward.geometry());
  check_same_dtype(a, out, "out");
  if (out.numel() == 0) return;
  for (int64_t dim = 0; dim < out.dim(); ++dim) {
    TT_CHECK(out.size(dim) == 1 || out.stride(dim) != 0, "out is expanded along dimension ", dim,
             ", but each of its elements must have its own memory location. Clone it first");
  }
  out.mutable_data_ptr();  // A lazy clone leaves its original here, before addresses are compared.

  bool direct = out.is_contiguous() && (!c || spares_addend(out, *c));
  for (const auto& [operand, name] : {std::pair{&a, "a"}, std::pair{&b, "b"}}) {
    const Overlap found = overlap(out, *operand);
    TT_CHECK(found != Overlap::kYes || !refuse_overlap, "out overlaps ", name,
             ", but may share memory only with the c of addmm. Clone ", name, " first");
    direct = direct && found == Overlap::kNo;
  }
  if (direct) {
    forward.write(out);
  } else {
    torch::stable::copy_(out, forward.values());
  }
}

}  // namespace tropical::ops
