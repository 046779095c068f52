cmake_minimum_required(VERSION 3.21)
project(dnnact LANGUAGES CXX)

set(DNNACT_ONEDNN "auto" CACHE STRING
    "auto: the PyPI build, else an installed 3.x, else none; system: an installed 3.x; off")
# On macOS, PyTorch's OpenMP ends the process if it meets a second one.
if(APPLE)
  set(usual_openmp off)
else()
  set(usual_openmp auto)
endif()
set(DNNACT_OPENMP ${usual_openmp} CACHE STRING
    "auto: the compiler's, if it has one; bundled: GCC's, with a copy in the wheel; off")
set(DNNACT_OS "auto" CACHE STRING "auto: Linux's own calls on Linux; posix: only portable ones")
option(DNNACT_WERROR "Treat compiler warnings as errors" OFF)
set(DNNACT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

function(check_choice name)
  string(TOLOWER "${${name}}" value)
  if(NOT value IN_LIST ARGN)
    list(JOIN ARGN ", " choices)
    message(FATAL_ERROR "${name} is '${${name}}', but must be one of ${choices}")
  endif()
  set(${name} ${value} PARENT_SCOPE)
endfunction()
check_choice(DNNACT_ONEDNN auto system off)
check_choice(DNNACT_OPENMP auto bundled off)
check_choice(DNNACT_OS auto posix)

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
find_package(Threads REQUIRED)

include_directories(src_cpp)
# Contraction would let an element's value depend on how the compiler inlined its loop.
add_compile_options(-Wall -Wextra -ffp-contract=off -fopenmp-simd $<$<PLATFORM_ID:Linux>:-fno-plt>
                    $<$<BOOL:${DNNACT_WERROR}>:-Werror>)
if(DNNACT_SANITIZE)
  add_compile_options(-fsanitize=${DNNACT_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${DNNACT_SANITIZE})
endif()

# The kernels and the binding have flags of their own, and the rest of these depend on the build.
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
take_sources(openmp_sources "runtime/openmp/[a-z_]+\\.cpp")
take_sources(os_sources "runtime/os/[a-z_]+\\.cpp")
take_sources(binding_sources "python/[a-z_]+\\.cpp")

pybind11_add_module(_core NO_EXTRAS ${binding_sources})
add_library(core OBJECT ${sources})
target_link_libraries(core PUBLIC Threads::Threads)
target_link_libraries(_core PRIVATE core Python::NumPy)
install(TARGETS _core LIBRARY DESTINATION dnnact)

if(DNNACT_OS STREQUAL "auto" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_sources(core PRIVATE src_cpp/runtime/os/linux.cpp)
else()
  target_sources(core PRIVATE src_cpp/runtime/os/posix.cpp)
endif()

function(add_kernels isa)
  foreach(bits 32 64)
    set(name kernels_${isa}_${bits})
    add_library(${name} OBJECT ${kernel_sources})
    target_compile_definitions(${name} PRIVATE DNNACT_LANE_BITS=${bits} DNNACT_KERNEL_SET=${name})
    # GCC's expression replacement would undo the interleaving of a Vec's registers.
    target_compile_options(${name} PRIVATE ${ARGN} $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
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

include(src_cpp/runtime/openmp/openmp.cmake)
include(src_cpp/onednn/onednn.cmake)

# NVRTC compiles these at run time.
install(DIRECTORY src_cpp/math src_cpp/cuda DESTINATION dnnact/_kernels PATTERN driver.h EXCLUDE)
install(FILES src_cpp/base/signature.h DESTINATION dnnact/_kernels/base)
install(DIRECTORY src_cpp/ops/elementwise/formulas src_cpp/ops/elementwise/cuda
        DESTINATION dnnact/_kernels/ops/elementwise REGEX "(launch\\.h|\\.cpp)$" EXCLUDE)
