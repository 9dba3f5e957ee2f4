cmake_minimum_required(VERSION 3.25)
project(space VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
option(SPACE_TESTS "Build the tests and the benchmark" ON)
set(SPACE_SANITIZERS "" CACHE STRING "What follows -fsanitize=; only for the stages asan and tsan")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")  # Assertions stay on.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
find_program(CCACHE ccache)
if(CCACHE)
  # Without these two, it would pass over whatever uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
  add_compile_options(-fpch-preprocess)
  # When a header is precompiled anew, ccache must not hash its old .gch in place of its text.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    string(REPLACE "-include;" "-fno-pch-preprocess;--ccache-skip;-include"
           CMAKE_CXX_COMPILE_OPTIONS_CREATE_PCH "${CMAKE_CXX_COMPILE_OPTIONS_CREATE_PCH}")
  endif()
endif()

add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers -fstack-protector-strong
                    -ffunction-sections -fdata-sections)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(-Wno-subobject-linkage)  # It takes a batch's sources for headers.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # It finds these in sound uses of std::string, depending on what it has inlined.
  add_compile_options(-Wno-array-bounds -Wno-restrict -Wno-stringop-overflow -Wno-stringop-overread)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # Each optimiser has false alarms of its own, which must not stop an installation.
  add_compile_options($<$<CONFIG:Release>:-Wno-error>)
endif()
add_compile_definitions(SPACE_VERSION="${PROJECT_VERSION}" _GLIBCXX_ASSERTIONS)
add_link_options(-fuse-ld=mold -Wl,--gc-sections -Wl,-z,relro,-z,now)
if(SPACE_SANITIZERS)
  add_compile_options(-fsanitize=${SPACE_SANITIZERS} -Og -g1 -fno-omit-frame-pointer -w)
endif()
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)

# One library from the sources of one folder, less its main.cpp.
function(space_library name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "main\\.cpp$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_subdirectory(messages)
add_subdirectory(runtime)
add_subdirectory(guest)
add_subdirectory(actors)

if(SPACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

if(SPACE_SANITIZERS)
  include(tests/sanitizers/link.cmake)
else()
  include(config/packaging/install.cmake)
endif()

# Reading these headers would be half the work of compiling most files.
target_precompile_headers(
  space_messages PRIVATE <algorithm> <array> <chrono> <deque> <filesystem> <functional> <map>
  <memory> <mutex> <optional> <set> <span> <vector> <messages/result.hpp>)
foreach(target space_os space_archive space_templates space_changes space_client space_cli
               space_node space_machine space_guest space-bench
               space_web space_registry space_mcp space_e2b)
  if(TARGET ${target})
    target_precompile_headers(${target} REUSE_FROM space_messages)
  endif()
endforeach()

# For the same reason, a folder's files are compiled a dozen at a time. So their private names must
# differ. The archive's stay apart, since space-guest links only some of them.
function(compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(NORMAL_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    math(EXPR seen_in_${folder} "${seen_in_${folder}} + 1")
    math(EXPR batch "(${seen_in_${folder}} - 1) / 12")
    set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                PROPERTIES UNITY_GROUP ${folder}_${batch})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
foreach(target space_os space_templates space_changes space_client space_cli space_node
               space_machine space_guest space_actor_support space_actors space_admin space-bench
               space_web space_registry space_mcp space_e2b
               space-unit-tests space-cluster-tests)
  if(TARGET ${target})
    compile_by_folder(${target})
  endif()
endforeach()
