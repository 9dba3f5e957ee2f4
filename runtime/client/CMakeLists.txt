space_library(space_client . space_os space_archive ssl crypto ${SPACE_CLIENT_ARCHIVE_LIBRARIES})
