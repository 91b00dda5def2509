# The tests that run under AddressSanitizer and UBSan.

STRESS_SLICES = $(wildcard $(addprefix tests/stress/test_,differential.py bad_indices.py fuzz_*.py))

# torch.compile cannot take a CXX that has arguments.
CPU_TESTS = -k "not compile" $(STRESS_SLICES) $(patsubst %,tests/%.py, \
	$(addprefix matmul/test_,products cpu pruning addmm out reduce gradients errors) \
	$(addprefix matmul/test_log_,product narrow_cpu narrow_gradients wide) \
	$(addprefix chain/test_,log_partition viterbi errors enumeration patterns alignment operators) \
	$(addprefix network/test_,networks log_networks counting sampling planner slicing) \
	$(addprefix network/test_,k_best spectrum sum_times checkpoints fused) \
	$(addprefix dtw/test_,dtw dtw_errors) \
	$(addprefix structured/test_,conv conv_errors csr_matmul malformed sparse_tensors) \
	problems/test_bound paths/test_routes paths/test_sources integration/test_stored_programs) \
	$(addprefix tests/semiring/test_products.py::test_,every_path bit_operations vectors_and_out)

# Every kernel on every instruction set, in about a minute on two cores, and the stress slices.
QUICK_CPU_TESTS = $(STRESS_SLICES) $(addprefix tests/, \
	matmul/test_products.py::test_shapes \
	matmul/test_products.py::test_narrow_indices \
	matmul/test_cpu.py::test_many_tiny_matrices_with_a_batch_that_has_no_single_stride \
	matmul/test_cpu.py::test_gradients_across_tiles \
	matmul/test_out.py::test_every_path_updates_c_in_place_and_writes_nothing_around_it \
	matmul/test_pruning.py::test_every_kind_matches_the_definition \
	matmul/test_pruning.py::test_any_number_of_threads \
	matmul/test_gradients.py::test_gradients_equal_the_reference \
	matmul/test_log_product.py::test_shapes \
	matmul/test_log_narrow_cpu.py::test_layouts \
	matmul/test_log_narrow_gradients.py::test_shapes \
	matmul/test_log_wide.py::test_every_kind \
	chain/test_log_partition.py::test_every_code_path \
	chain/test_viterbi.py::test_every_kernel \
	chain/test_patterns.py::test_best_paths_are_those_of_the_dense_matrix \
	chain/test_enumeration.py \
	chain/test_alignment.py::test_every_kernel_follows_viterbi_even_in_ties \
	chain/test_operators.py::test_malformed_arguments_raise_or_stay_in_range \
	paths/test_routes.py \
	paths/test_sources.py::test_negative_edges_and_free_cycles \
	paths/test_sources.py::test_any_indices_give_a_result_or_an_error \
	dtw/test_dtw.py::test_every_instruction_set \
	dtw/test_dtw.py::test_second_derivatives_across_strips \
	dtw/test_dtw_errors.py \
	$(patsubst %,structured/test_%.py::test_values_indices_and_gradients_match_the_definition, \
		conv csr_matmul) \
	$(patsubst %,structured/test_%.py::test_log_matches_the_definition,conv csr_matmul) \
	structured/test_conv.py::test_outputs_without_terms_are_the_zero_or_the_bias \
	structured/test_malformed.py \
	problems/test_bound.py::test_every_instruction_set_and_number_of_threads \
	problems/test_bound.py::test_few_models_of_each_kind \
	problems/test_bound.py::test_malformed_arguments_raise \
	network/test_networks.py::test_large_steps \
	network/test_networks.py::test_small_networks_in_slices \
	network/test_log_networks.py::test_dtypes_and_large_steps \
	$(addprefix network/test_fused.py::test_,narrowed_weights_are_bit_for_bit log_and_its_gradients) \
	network/test_fused.py::test_any_floats_are_bit_for_bit \
	network/test_counting.py::test_every_code_path \
	network/test_sampling.py::test_long_sums_are_drawn_in_blocks \
	network/test_k_best.py::test_small_networks \
	network/test_spectrum.py::test_small_networks \
	network/test_sum_times.py::test_derivatives_of_every_order_in_slices \
	integration/test_stored_programs.py \
	network/test_planner.py::test_paths_are_valid_and_cost_what_is_claimed \
	network/test_planner.py::test_a_small_network_gets_the_cheapest_of_all_paths \
	network/test_planner.py::test_malformed_arguments_raise \
	network/test_slicing.py::test_it_fits_or_nothing_is_left \
	semiring/test_products.py::test_bit_operations)
