space_library(space_templates . space_decompressors space_web crypto)
