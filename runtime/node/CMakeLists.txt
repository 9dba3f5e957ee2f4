find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(PostgreSQL REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ../backends/*.cpp ../launcher/*.cpp ../storage/*.cpp
     ../store/*.cpp ../egress/*.cpp ../secrets/*.cpp ../audit/*.cpp ../remote/*.cpp
     ../cluster/*.cpp)
list(FILTER sources EXCLUDE REGEX ${web_pattern})
add_library(space_node STATIC ${sources})
# space-machine needs it, and none of the libraries that its neighbours would bring.
set_source_files_properties(log.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# CRIU loads this with a libc of its own. It is embedded, so that there is no file to install.
set(criu_plugin ${CMAKE_CURRENT_BINARY_DIR}/namespace-owner.so)
set(criu_plugin_source ${CMAKE_CURRENT_SOURCE_DIR}/../launcher/criu_plugin/namespace_owner.cpp)
add_custom_command(
  OUTPUT ${criu_plugin}
  COMMAND ${CMAKE_CXX_COMPILER} -O2 -Wall -Werror -fno-exceptions -fPIC -shared -s -Wl,--as-needed
          -o ${criu_plugin} ${criu_plugin_source}
  DEPENDS ${criu_plugin_source})
set_source_files_properties(
  ../launcher/criu.cpp PROPERTIES OBJECT_DEPENDS ${criu_plugin}
  COMPILE_DEFINITIONS SPACE_CRIU_PLUGIN="${criu_plugin}")

target_link_libraries(
  space_node
  PUBLIC space_os space_web space_templates space_changes
  PRIVATE spdlog::spdlog tomlplusplus::tomlplusplus prometheus-cpp-pull prometheus-cpp-core sqlite3
          PostgreSQL::PostgreSQL seccomp btrfsutil ssl crypto systemd curl z zstd nftnl mnl)
