# Two libraries, so that the package imports where there is no CUDA driver: _cpu and _cuda.

# Users' semirings are compiled at run time with the same flags.
set(flags_file ${PROJECT_SOURCE_DIR}/torch_tropical/_semiring/jit/flags.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${flags_file})
file(READ ${flags_file} flags_json)

function(get_flags variable name)
  string(JSON flags GET ${flags_json} ${name})
  separate_arguments(flags UNIX_COMMAND "${flags}")
  set(${variable} ${flags} PARENT_SCOPE)
endfunction()

get_flags(host_flags host)
list(JOIN host_flags "," nvcc_host_flags)
include_directories(.)
# nvcc's level is that of the host's code, which only launches kernels.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-O3;${host_flags}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-O1;-Xcompiler=${nvcc_host_flags}>")

# What both devices' kernels share. Like all but torch/, it knows nothing of LibTorch.
file(GLOB sources CONFIGURE_DEPENDS contract/*.cpp matmul/*.cpp network/*.cpp)
add_library(shared STATIC ${sources})
target_include_directories(shared INTERFACE .)

add_library(operators OBJECT torch/checks.cpp torch/user_semirings.cpp)
target_compile_definitions(operators PUBLIC USE_CUDA TORCH_TARGET_VERSION=${TORCH_TARGET_VERSION})
target_include_directories(operators SYSTEM PUBLIC ${TORCH_ROOT}/include)
target_link_directories(operators PUBLIC ${TORCH_ROOT}/lib)
target_link_libraries(operators PUBLIC shared torch_cpu)

function(add_python_library name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX .abi3.so SKIP_BUILD_RPATH ON)
  target_link_libraries(${name} PRIVATE operators)
  install(TARGETS ${name} DESTINATION .)
endfunction()

# The CPU. See platform/cpu/isa.h for the files that are compiled once for each instruction set.
set(isa_sources
  matmul/cpu/dense_kernels.cpp matmul/cpu/pruned/pruned_kernels.cpp chain/cpu/step_kernels.cpp
  chain/cpu/alignment_kernel.cpp chain/cpu/arc_sums_kernel.cpp bound/cpu/message_kernel.cpp
  dtw/cpu/strip_kernels.cpp structured/cpu/line_kernels.cpp network/cpu/step_kernels.cpp
  contract/cpu/scan_kernel.cpp matmul/cpu/log_gradient_kernel.cpp)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  */cpu/*.cpp */cpu/*/*.cpp network/planner/*.cpp bound/*.cpp)
list(REMOVE_ITEM sources ${isa_sources})
add_library(cpu STATIC ${sources})
target_link_libraries(cpu PUBLIC shared)

set(isas Baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND isas Avx2 Avx512)
endif()
foreach(isa ${isas})
  string(TOLOWER ${isa} name)
  get_flags(isa_flags ${name})
  add_library(${name} OBJECT ${isa_sources})
  target_compile_options(${name} PRIVATE ${isa_flags} -DTT_ISA=k${isa})
  target_sources(cpu PRIVATE $<TARGET_OBJECTS:${name}>)
endforeach()

add_python_library(_cpu torch/cpu_backend.cpp torch/planner.cpp torch/schemas.cpp)
target_link_libraries(_cpu PRIVATE cpu)

install(DIRECTORY ./ DESTINATION include FILES_MATCHING PATTERN *.h PATTERN *.cuh
  PATTERN torch EXCLUDE PATTERN planner EXCLUDE PATTERN bound EXCLUDE)

# CUDA. Its plans are host code, which the C++ tests take without nvcc too.
file(GLOB sources CONFIGURE_DEPENDS */cuda/*.cpp */cuda/*/*.cpp)
add_library(cuda_plans STATIC EXCLUDE_FROM_ALL ${sources})
target_link_libraries(cuda_plans PUBLIC shared)
if(NOT GENCODE_FLAGS)
  return()
endif()

# Each dtype's product kernels compile on their own, and so in parallel.
set(dense matmul/cuda/dense_kernels.cu)
set(pruned matmul/cuda/pruned/pruned_kernels.cu)
set(sources_fringe ${dense})
set(definitions_fringe TT_FRINGE)
set(dtypes float32 float64 float16 bfloat16 int8 int16 int32 int64 bool)
set(entries float double Float16 BFloat16 Int8 short int Size Bool)
foreach(dtype entry IN ZIP_LISTS dtypes entries)
  set(sources_${dtype} ${dense} ${pruned})
  set(definitions_${dtype} TT_ENTRY=${entry})
endforeach()
file(GLOB sources_rest CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  */cuda/*.cu */cuda/*/*.cu)
list(REMOVE_ITEM sources_rest ${dense} ${pruned})

# `part` is a dtype, fringe or rest. The other arguments are nvcc's.
function(add_cuda_kernels name part)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${sources_${part}})
  target_compile_definitions(${name} PRIVATE ${definitions_${part}})
  target_compile_options(${name} PRIVATE ${ARGN})
endfunction()

add_python_library(_cuda torch/cuda_backend.cpp)
foreach(part ${dtypes} fringe rest)
  add_cuda_kernels(cuda_${part} ${part} ${GENCODE_FLAGS} -Xfatbin=-compress-all)
  target_link_libraries(_cuda PRIVATE cuda_${part})
endforeach()
# The bounded search takes its host code from `cpu`.
# libtorch brings in libtorch_cuda at run time. A CPU build of PyTorch has none to link against.
target_link_libraries(_cuda PRIVATE cuda_plans cpu -Wl,--no-as-needed torch)

# `make architectures` compiles the code that a build for sm_90 leaves out. Turing has its own
# copies, float maximum, and loops for narrow entries. Blackwell lowers TMA in its own way.
add_custom_target(other_architectures)
foreach(part float32 fringe float64 float16 bfloat16 int8 int16 rest)
  add_cuda_kernels(sm_75_${part} ${part} -gencode=arch=compute_75,code=sm_75)
  add_dependencies(other_architectures sm_75_${part})
endforeach()
foreach(part float16 bfloat16)
  add_cuda_kernels(sm_120_${part} ${part} -gencode=arch=compute_120,code=sm_120 --no-compress)
  set_property(TARGET sm_120_${part} PROPERTY SOURCES ${pruned})
  add_dependencies(other_architectures sm_120_${part})
endforeach()
