# Finds OpenMP, through which dnnact borrows PyTorch's threads and keeps oneDNN on one thread.

if(DNNACT_OPENMP STREQUAL "bundled")
  find_package(OpenMP REQUIRED)
elseif(DNNACT_OPENMP STREQUAL "auto")
  find_package(OpenMP)
endif()

if(NOT OpenMP_CXX_FOUND)
  target_sources(core PRIVATE ${CMAKE_CURRENT_LIST_DIR}/absent.cpp)
  return()
endif()

# Only this file gets OpenMP's flags.
add_library(openmp_user OBJECT ${CMAKE_CURRENT_LIST_DIR}/openmp.cpp)
target_link_libraries(openmp_user PUBLIC OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
target_link_libraries(_core PRIVATE openmp_user)

if(DNNACT_OPENMP STREQUAL "bundled")
  if(NOT OpenMP_gomp_LIBRARY)
    message(FATAL_ERROR "DNNACT_OPENMP=bundled needs GCC's libgomp")
  endif()
  # The copy keeps its soname, so the loader gives dnnact and PyTorch one library, whichever comes
  # first. Under the private name that auditwheel would give it, each would have threads of its own.
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} gomp)
  install(PROGRAMS ${gomp} DESTINATION dnnact RENAME libgomp.so.1)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
  # Where Debian and Red Hat keep its licence.
  file(GLOB gomp_notices /usr/share/doc/libgomp1/copyright /usr/share/common-licenses/GPL-3
       /usr/share/licenses/libgcc/COPYING3 /usr/share/licenses/libgcc/COPYING.RUNTIME)
  install(FILES ${gomp_notices} DESTINATION dnnact/_licenses/libgomp)
endif()
