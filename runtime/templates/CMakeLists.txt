space_library(space_templates . space_archive crypto)
