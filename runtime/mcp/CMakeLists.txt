# A subcommand of `space`: it uses the command line's parts, whose table names it in turn.
space_library(space_mcp . space_cli space_web)
target_link_libraries(space_cli PUBLIC space_mcp)
