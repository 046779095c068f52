cmake_minimum_required(VERSION 3.21)
project(dnnact LANGUAGES CXX)

set(DNNACT_ONEDNN "auto" CACHE STRING
    "auto: the PyPI build, else an installed 3.x, else none; system: an installed 3.x; off")
option(DNNACT_WERROR "Treat compiler warnings as errors" OFF)
set(DNNACT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

include_directories(src_cpp)
# Contraction would let an element's value depend on how the compiler inlined its loop.
add_compile_options(-Wall -Wextra -ffp-contract=off $<$<BOOL:${DNNACT_WERROR}>:-Werror>)
if(DNNACT_SANITIZE)
  add_compile_options(-fsanitize=${DNNACT_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${DNNACT_SANITIZE})
endif()

file(GLOB sources CONFIGURE_DEPENDS
     src_cpp/core/*.cpp src_cpp/cpu/*.cpp src_cpp/cuda/*.cpp src_cpp/python/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${sources})
target_link_libraries(_core PRIVATE OpenMP::OpenMP_CXX Python::NumPy ${CMAKE_DL_LIBS})
install(TARGETS _core LIBRARY DESTINATION dnnact)

function(add_kernels isa)
  foreach(bits 32 64)
    set(name kernels_${isa}_${bits})
    add_library(${name} OBJECT src_cpp/cpu/simd/kernels.cpp)
    target_compile_definitions(${name} PRIVATE DNNACT_LANE_BITS=${bits} DNNACT_KERNEL_SET=${name})
    # GCC's expression replacement would undo the interleaving of a Vec's registers.
    target_compile_options(${name} PRIVATE ${ARGN} -fopenmp-simd
                           $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
    if(DNNACT_SANITIZE)
      # These checks would keep every Vec in memory, and make the build five times as long.
      target_compile_options(${name} PRIVATE -fno-sanitize-address-use-after-scope
                             -fno-sanitize=null,alignment,object-size,pointer-overflow)
    endif()
    target_link_libraries(_core PRIVATE ${name})
  endforeach()
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma -mf16c)
  add_kernels(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c)
endif()

include(src_cpp/cpu/onednn/onednn.cmake)

# NVRTC compiles these at run time.
install(DIRECTORY src_cpp/ops src_cpp/cuda DESTINATION dnnact/_kernels
        PATTERN "launch.*" EXCLUDE)
