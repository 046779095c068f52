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

# With paths relative to the checkout, a copy of it elsewhere finds the same objects.
find_program(ccache ccache NO_CACHE)
if(ccache AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${CMAKE_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${ccache})
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

include_directories(src_cpp)
# Contraction would let an element's value depend on how the compiler inlined its loop.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-plt $<$<BOOL:${DNNACT_WERROR}>:-Werror>)
if(DNNACT_SANITIZE)
  add_compile_options(-fsanitize=${DNNACT_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${DNNACT_SANITIZE})
endif()

# The kernels, the folders named onednn and the binding each have flags of their own.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src_cpp/*.cpp)
function(take_sources name pattern)
  set(${name} ${sources})
  list(FILTER ${name} INCLUDE REGEX "/src_cpp/${pattern}$")
  list(REMOVE_ITEM sources ${${name}})
  set(${name} ${${name}} PARENT_SCOPE)
  set(sources ${sources} PARENT_SCOPE)
endfunction()
take_sources(kernel_sources "ops/[a-z]+/simd/kernels\\.cpp")
take_sources(onednn_stand_ins "(ops/[a-z]+/)?onednn/absent\\.cpp")
take_sources(onednn_sources "(ops/[a-z]+/)?onednn/[a-z_]+\\.cpp")
take_sources(binding_sources "python/[a-z_]+\\.cpp")

pybind11_add_module(_core NO_EXTRAS ${binding_sources})
add_library(core OBJECT ${sources})
target_link_libraries(core PUBLIC OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
target_link_libraries(_core PRIVATE core Python::NumPy)
install(TARGETS _core LIBRARY DESTINATION dnnact)

function(add_kernels isa)
  foreach(bits 32 64)
    set(name kernels_${isa}_${bits})
    add_library(${name} OBJECT ${kernel_sources})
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

include(src_cpp/onednn/onednn.cmake)

# NVRTC compiles these at run time.
install(DIRECTORY src_cpp/math src_cpp/cuda DESTINATION dnnact/_kernels PATTERN driver.h EXCLUDE)
install(FILES src_cpp/base/signature.h DESTINATION dnnact/_kernels/base)
install(DIRECTORY src_cpp/ops/elementwise/formulas src_cpp/ops/elementwise/cuda
        DESTINATION dnnact/_kernels/ops/elementwise REGEX "(launch\\.h|\\.cpp)$" EXCLUDE)
