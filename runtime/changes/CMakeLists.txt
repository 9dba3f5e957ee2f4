space_library(space_changes . space_archive git2)
