// The schemas of the operators that take tensors on any device. The CPU library defines them,
// because it is always there. Names that begin with an underscore are private.
#include <torch/csrc/stable/library.h>

#include <string>

namespace {

// See chain.h.
void define_chain_operators(torch::stable::detail::StableLibrary& library) {
  const auto define = [&](const std::string& name, const std::string& rest) {
    const std::string sequences =
        "(Tensor emissions, Tensor transitions, Tensor? initial, Tensor? final, Tensor? lengths, "
        "int? first_offset, Tensor? arcs, ";
    library.def((name + sequences + rest).c_str());
  };
  const std::string trellis = "Tensor alphas, Tensor normalizers, Tensor shifts, ";
  define("_decode", "int k) -> (Tensor, Tensor)");
  define("_score_paths", "Tensor paths) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
  define("_forward_algorithm", "bool with_weights) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");
  define("_propagate", trellis + "Tensor? sources, Tensor? last_sources, bool backward) -> Tensor");
  define("_sum_arcs",
         trellis + "Tensor? of_sources, Tensor? of_arcs, Tensor? of_targets, int onto) -> Tensor");
  const std::string upstream =
      "Tensor endings, Tensor grad, Tensor? tags, Tensor? tag_scores, bool want_transitions) -> "
      "(Tensor, Tensor, Tensor, Tensor)";
  define("_total_gradients", trellis + upstream);
  define("_checkpoints", "int interval) -> (Tensor, Tensor, Tensor)");
  define("_gradients_from_checkpoints", "int interval, Tensor alphas, " + upstream);
  library.def(
      "_align(Tensor scores, Tensor? targets, Tensor? frame_lengths, Tensor? token_lengths, "
      "int blank) -> (Tensor, Tensor)");
  define("_draw_paths", trellis + "Tensor endings, Tensor uniforms) -> Tensor");
}

}  // namespace

STABLE_TORCH_LIBRARY(torch_tropical, m) {
  m.def("matmul(Tensor a, Tensor b, str semiring=\"max_plus\") -> Tensor");
  m.def(
      "matmul_with_indices(Tensor a, Tensor b, str semiring=\"max_plus\", *, "
      "ScalarType index_dtype=long) -> (Tensor, Tensor)");
  m.def("addmm(Tensor c, Tensor a, Tensor b, str semiring=\"max_plus\") -> Tensor");
  // The index is -2 where c won.
  m.def(
      "_addmm_with_indices(Tensor c, Tensor a, Tensor b, str semiring, *, "
      "ScalarType index_dtype) -> (Tensor, Tensor)");
  // addmm, or matmul without c. If out overlaps a or b, that is an error or costs a temporary.
  m.def(
      "_multiply_into(Tensor(a!) out, Tensor? c, Tensor a, Tensor b, str semiring, "
      "bool refuse_overlap) -> ()");
  // Reads only the shapes of a and b, unless the semiring's derivative needs their values. A
  // gradient that is not wanted comes back empty.
  m.def(
      "_matmul_backward(Tensor grad, Tensor indices, Tensor a, Tensor b, str semiring, "
      "bool want_a, bool want_b, bool deterministic) -> (Tensor, Tensor)");
  // addmm in the log semiring, or matmul without c. It also returns each output's Normalizer.
  m.def("_log_product(Tensor? c, Tensor a, Tensor b) -> (Tensor, Tensor)");
  // The rest are described where they are implemented. See operators.h.
  m.def(
      "_log_weights(Tensor normalizers, Tensor a, Tensor b, Tensor? x, Tensor? y, Tensor? z, "
      "int onto) -> Tensor");
  define_chain_operators(m);
  m.def("_route_trees(Tensor paths, Tensor edges, Tensor choices, str semiring) -> Tensor");
  m.def(
      "_run_steps(Tensor(a!) arena, Tensor(b!) value, Tensor(c!)? states, Tensor(d!)? scores, "
      "Tensor? grad, Tensor(e!)[] gradients, Tensor[] operands, bool are_stacked, "
      "Tensor network, Tensor path, str reducer, int parameter, int planes, int levels, int "
      "longest_narrow_k, "
      "float least_product_terms, float kept_budget, int scratch_bytes, int first, "
      "float enough_terms) -> (int, float)");
  m.def(
      "_search(Tensor like, Tensor network, Tensor entries, Tensor(a!) status, bool of_levels, "
      "int count, int most_listed, bool are_rounded, int seed, float seconds, float most_work, "
      "float host_bytes, float device_bytes, float most_entries) -> (Tensor, Tensor, Tensor, int)");
  // These four are described in dtw.h.
  m.def(
      "_dtw(Tensor cost, Tensor? row_lengths, Tensor? column_lengths, float temperature, "
      "int? band) -> Tensor");
  m.def(
      "_dtw_with_steps(Tensor cost, Tensor? row_lengths, Tensor? column_lengths, "
      "float temperature, int? band) -> (Tensor, Tensor)");
  m.def(
      "_dtw_gradient(Tensor grad, Tensor steps, Tensor cost, Tensor? row_lengths, "
      "Tensor? column_lengths, float temperature, int? band) -> Tensor");
  m.def(
      "_dtw_visits(Tensor amounts, bool transposed, Tensor steps, Tensor cost, "
      "Tensor? row_lengths, Tensor? column_lengths, float temperature, int? band) -> Tensor");
}
