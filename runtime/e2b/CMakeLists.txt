space_library(space_e2b . space_node space_client ssl crypto z)

# The kernel is embedded, so that it needs nothing of a template but Python.
file(GLOB kernel_files CONFIGURE_DEPENDS kernel/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
foreach(file ${kernel_files})
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  string(APPEND kernel_entries "{\"${name}\", R\"python(${text})python\"},\n")
endforeach()
set(kernel_source ${PROJECT_BINARY_DIR}/generated/e2b_kernel.cpp)
file(CONFIGURE OUTPUT ${kernel_source} @ONLY CONTENT [[
#include "runtime/e2b/kernel_source.hpp"
std::vector<space::e2b::source_file> space::e2b::kernel_source() { return {@kernel_entries@}; }
]])
target_sources(space_e2b PRIVATE ${kernel_source})
