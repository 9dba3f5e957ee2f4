space_library(space_registry . space_client space_web)
