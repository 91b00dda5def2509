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

// See conv.h and sparse.h, and structured.h for what they share.
void define_structured_operators(torch::stable::detail::StableLibrary& library) {
  const auto define = [&](const std::string& schema) { library.def(schema.c_str()); };
  const auto define_all = [&](const std::string& name, const std::string& pattern,
                              const char* weights) {
    const std::string product =
        "(Tensor? c, Tensor a, Tensor b, " + pattern + ", str semiring) -> ";
    define(name + product + "Tensor");
    define(name + "_with_indices" + product + "(Tensor, Tensor)");
    define(name + "_with_normalizers" + product + "(Tensor, Tensor)");
    define(name + "_backward(Tensor? to_a, Tensor? to_b, Tensor indices, Tensor a, Tensor b, " +
           pattern + ") -> (Tensor, Tensor)");
    define(name + weights +
           "(Tensor normalizers, Tensor a, Tensor b, Tensor? x, Tensor? y, Tensor? z, int onto, "
           "str semiring, " +
           pattern + ") -> Tensor");
    return product;
  };
  define_all("_conv", "int[] stride, int[] padding, int[] dilation, bool channels_last",
             "_weights_by_window");
  const std::string product =
      define_all("_csr", "Tensor row_offsets, Tensor columns, bool sparse_is_a", "_weights_by_row");
  define("_csr_with_columns" + product + "(Tensor, Tensor, Tensor)");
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
  // addmm, or matmul without c, where the terms share the gradient. It also returns each output's
  // Normalizer, which is empty for a plain sum.
  m.def("_sum_terms(Tensor? c, Tensor a, Tensor b, str semiring) -> (Tensor, Tensor)");
  // The rest are described where they are implemented. See operators.h.
  m.def(
      "_weigh_terms(Tensor normalizers, Tensor a, Tensor b, Tensor? x, Tensor? y, Tensor? z, "
      "int onto, str semiring) -> Tensor");
  m.def("_narrow_log_gradients(Tensor grad, Tensor a, Tensor b) -> (Tensor, Tensor)");
  define_structured_operators(m);
  define_chain_operators(m);
  m.def("_route_trees(Tensor paths, Tensor edges, Tensor choices, str semiring) -> Tensor");
  m.def(
      "_search_from_sources(Tensor row_offsets, Tensor columns, Tensor weights, Tensor sources, "
      "int n, bool rounds_up) -> (Tensor, Tensor, Tensor, Tensor)");
  m.def(
      "_route_gradient(Tensor grad, Tensor predecessors, Tensor last_edges, int edges) -> Tensor");
  m.def(
      "_run_steps(Tensor(a!) arena, Tensor(b!) value, Tensor(c!)? states, Tensor(d!)? scores, "
      "Tensor(e!)? grad, Tensor(f!)[] gradients, Tensor[] operands, bool are_stacked, "
      "Tensor network, Tensor path, str reducer, int parameter, int planes, int levels, "
      "int[] machine, float kept_budget, float hoisted_budget, int scratch_bytes, int first, "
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
