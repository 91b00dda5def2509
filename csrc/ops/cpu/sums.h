// The CPU as a device for sums.
#pragma once

#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>

#include "../../cpu/sums/kernels.h"
#include "host.h"

namespace tropical::ops {

inline void multiply_panels(const sums::Panels<double>& panels) {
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

class CpuSums {
 public:
  explicit CpuSums(const Tensor& like) : like_(like) {}

  // Heeds the settings that force a method.
  void run(const sums::Job& job, Size most_scratch_bytes = highest<Size>()) const;

  // The log product on the kernels of the other semirings, unless a real product is quicker.
  bool multiply_if_narrow(const Product& product, void* normalizers) const;

  // The same for any shape. It reads the operands in place.
  bool multiply_in_place(const Product& product, void* normalizers) const;

  void draw(const sums::Draw& step, Dtype dtype) const {
    Scratch scratch(like_);
    cpu::draw(step, dtype, host_with(scratch));
  }

 private:
  const Tensor& like_;
};

}  // namespace tropical::ops
