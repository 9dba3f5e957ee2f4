# Linked into the static `space` and `space-guest` too, so these use only libraries that Debian
# also ships as archives.
space_library(space_os os space_messages)
add_subdirectory(archive)
add_subdirectory(templates)
add_subdirectory(client)
add_subdirectory(cli)

# spaced's own.
add_subdirectory(changes)
add_subdirectory(node)
add_subdirectory(machine)
add_subdirectory(files)
