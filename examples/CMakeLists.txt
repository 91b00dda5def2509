# It loads the operators at run time, so it needs only LibTorch.
add_executable(libtorch_example libtorch.cpp)
target_include_directories(libtorch_example SYSTEM PRIVATE ${TORCH_ROOT}/include)
target_link_directories(libtorch_example PRIVATE ${TORCH_ROOT}/lib)
target_link_libraries(libtorch_example PRIVATE torch_cpu c10 ${CMAKE_DL_LIBS})

add_dependencies(cpp_tests libtorch_example _cpu)
# A test of the output ignores the exit status.
add_test(NAME libtorch_status COMMAND libtorch_example $<TARGET_FILE:_cpu>)
add_test(NAME libtorch_output COMMAND libtorch_example $<TARGET_FILE:_cpu>)
set_tests_properties(libtorch_output PROPERTIES PASS_REGULAR_EXPRESSION "^0 1 3 ?\n6 0 2 ?\n4 5 0 ?\n$")
