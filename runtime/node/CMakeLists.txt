find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ../backends/*.cpp ../launcher/*.cpp ../storage/*.cpp
     ../store/*.cpp ../egress/*.cpp ../secrets/*.cpp ../audit/*.cpp ../remote/*.cpp)
add_library(space_node STATIC ${sources})
target_link_libraries(
  space_node
  PUBLIC space_os space_templates space_changes
  PRIVATE spdlog::spdlog tomlplusplus::tomlplusplus prometheus-cpp-pull prometheus-cpp-core sqlite3
          seccomp btrfsutil ssl crypto systemd curl z zstd nftnl mnl)
