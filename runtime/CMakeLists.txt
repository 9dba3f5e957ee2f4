# Linked into the static `space` and `space-guest` too, so these use only libraries that Debian
# also ships as archives.
space_library(space_os os space_messages)
# The pure parts of egress, which the client needs for registries.
set(web_pattern "egress/(address|encodings|http_parser|rule|scrubber|upstream_proxy)\\.cpp$")
file(GLOB web_sources egress/*.cpp)
list(FILTER web_sources INCLUDE REGEX ${web_pattern})
add_library(space_web STATIC ${web_sources})
target_link_libraries(space_web PUBLIC space_os crypto)
add_subdirectory(archive)
add_subdirectory(templates)
add_subdirectory(client)
add_subdirectory(registry)
add_subdirectory(cli)
add_subdirectory(mcp)

# spaced's own.
add_subdirectory(changes)
add_subdirectory(node)
add_subdirectory(e2b)
add_subdirectory(machine)
add_subdirectory(files)
