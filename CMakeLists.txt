# setup.py configures this in build/cmake, and installs the libraries into the package.
cmake_minimum_required(VERSION 3.24)
project(torch_tropical LANGUAGES CXX)

set(TORCH_ROOT "" CACHE PATH "The folder of the torch package, or an unpacked LibTorch")
set(TORCH_TARGET_VERSION 0x020a000000000000 CACHE STRING "The oldest PyTorch to run with")
set(GENCODE_FLAGS "" CACHE STRING "nvcc's -gencode flags. Without any, CUDA is left out")
option(USE_CCACHE "Use ccache where it is installed" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(GENCODE_FLAGS)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
endif()

find_program(CCACHE ccache NO_CACHE)
if(CCACHE AND USE_CCACHE)
  # Otherwise ccache hashes preprocessed code, which shows only one architecture's branches.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_DEPEND=1 ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

add_subdirectory(csrc)

# Neither is built by default.
enable_testing()
add_subdirectory(tests/cpp EXCLUDE_FROM_ALL)
add_subdirectory(examples EXCLUDE_FROM_ALL)
