# Finds oneDNN 3.x and puts a copy in the wheel under a private soname. PaddlePaddle ships its own
# libdnnl.so.3, and whichever of two such libraries loads second dies on a missing symbol.

if(NOT OpenMP_CXX_FOUND AND DNNACT_ONEDNN STREQUAL "system")
  message(FATAL_ERROR "oneDNN needs OpenMP, which this build lacks")
endif()

if(DNNACT_ONEDNN STREQUAL "auto")
  # The PyPI packages install beside site-packages, in a prefix that pip chooses.
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.metadata as m, os
d = m.distribution('onednn-devel-cpu-gomp')
print(os.path.normpath(d.locate_file('../../..')))"
    OUTPUT_VARIABLE pypi_prefix OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

if(OpenMP_CXX_FOUND AND NOT DNNACT_ONEDNN STREQUAL "off")
  find_path(onednn_include oneapi/dnnl/dnnl_version.h HINTS ${pypi_prefix}/include NO_CACHE)
  find_library(onednn_library NAMES libdnnl.so.3 HINTS ${pypi_prefix}/lib NO_CACHE)
endif()

if(NOT onednn_include OR NOT onednn_library)
  if(DNNACT_ONEDNN STREQUAL "system")
    message(FATAL_ERROR "No oneDNN 3.x found: add its prefix to CMAKE_PREFIX_PATH")
  endif()
  message(WARNING "Building without oneDNN 3.x: the onednn backend will be missing")
  target_sources(core PRIVATE ${onednn_stand_ins})
  return()
endif()

# Under any other threading, oneDNN would start threads of its own inside dnnact's tasks.
file(STRINGS ${onednn_include}/oneapi/dnnl/dnnl_config.h threading
     REGEX "define DNNL_CPU_THREADING_RUNTIME")
if(NOT threading MATCHES "DNNL_RUNTIME_(OMP|SEQ)")
  message(FATAL_ERROR "${onednn_library} must be built for OpenMP or for one thread. Install such "
                      "a build, or set DNNACT_ONEDNN=off")
endif()

find_program(patchelf patchelf REQUIRED NO_CACHE)
file(REAL_PATH ${onednn_library} onednn_library)
set(private_name libdnnact_onednn.so)
set(private_copy ${CMAKE_CURRENT_BINARY_DIR}/${private_name})
# An installed oneDNN may need the libraries beside it, as conda-forge's needs its own libstdc++.
set(run_path $ORIGIN)
if(NOT pypi_prefix)
  get_filename_component(onednn_folder ${onednn_library} DIRECTORY)
  list(APPEND run_path ${onednn_folder})
endif()
# The copy needs the path too, or auditwheel would miss the bundled OpenMP and add a second one.
list(JOIN run_path : joined_run_path)
add_custom_command(
  OUTPUT ${private_copy}
  COMMAND ${patchelf} --set-soname ${private_name} --output ${private_copy} ${onednn_library}
  COMMAND ${patchelf} --set-rpath ${joined_run_path} ${private_copy}
  DEPENDS ${onednn_library}
  VERBATIM)
add_custom_target(private_onednn DEPENDS ${private_copy})
add_dependencies(_core private_onednn)

add_library(onednn_users OBJECT ${onednn_sources})
target_include_directories(onednn_users SYSTEM PRIVATE ${onednn_include})
target_link_libraries(_core PRIVATE onednn_users ${private_copy})
set_target_properties(_core PROPERTIES INSTALL_RPATH "${run_path}")
install(PROGRAMS ${private_copy} DESTINATION dnnact)

find_path(onednn_notices THIRD-PARTY-PROGRAMS HINTS ${onednn_include}/../share/doc
          PATH_SUFFIXES onednn dnnl NO_CACHE)
if(onednn_notices)
  install(FILES ${onednn_notices}/LICENSE ${onednn_notices}/THIRD-PARTY-PROGRAMS
          DESTINATION dnnact/_licenses/onednn)
endif()
