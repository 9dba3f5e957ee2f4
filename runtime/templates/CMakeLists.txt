space_library(space_templates . space_decompressors crypto)
