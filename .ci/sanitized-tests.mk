# The tests that run under AddressSanitizer and UBSan.

STRESS_SLICES = $(wildcard $(addprefix tests/stress/test_,differential.py bad_indices.py fuzz_*.py))

# torch.compile cannot take a CXX that has arguments.
CPU_TESTS = -k "not compile" $(STRESS_SLICES) $(patsubst %,tests/test_%.py, \
	products cpu pruning addmm out reduce gradients errors \
	log_product log_narrow_cpu log_partition viterbi viterbi_errors routes \
	networks log_networks counting sampling stored_programs planner slicing) \
	$(addprefix tests/test_user_products.py::test_,every_path bit_operations vectors_and_out)

# Every kernel on every instruction set, in about a minute on two cores, and the stress slices.
QUICK_CPU_TESTS = $(STRESS_SLICES) $(addprefix tests/test_, \
	products.py::test_shapes \
	products.py::test_narrow_indices \
	cpu.py::test_many_tiny_matrices_with_a_batch_that_has_no_single_stride \
	cpu.py::test_gradients_across_tiles \
	out.py::test_every_path_updates_c_in_place_and_writes_nothing_around_it \
	pruning.py::test_every_kind_matches_the_definition \
	pruning.py::test_any_number_of_threads \
	gradients.py::test_gradients_equal_the_reference \
	log_product.py::test_shapes \
	log_narrow_cpu.py::test_layouts \
	log_partition.py::test_every_code_path \
	viterbi.py::test_every_kernel \
	routes.py \
	networks.py::test_large_steps \
	networks.py::test_small_networks_in_slices \
	log_networks.py::test_dtypes_and_large_steps \
	counting.py::test_every_code_path \
	sampling.py::test_long_sums_are_drawn_in_blocks \
	stored_programs.py \
	planner.py::test_paths_are_valid_and_cost_what_is_claimed \
	planner.py::test_a_small_network_gets_the_cheapest_of_all_paths \
	planner.py::test_malformed_arguments_raise \
	slicing.py::test_it_fits_or_nothing_is_left \
	user_products.py::test_bit_operations)
