# The shared libarchive would bring XML and ICU into every microVM. Others' programs get that one.
space_library(space_archive . space_os $<BUILD_INTERFACE:-l:libarchive.a>
              $<INSTALL_INTERFACE:archive>)

# Only those that compress or decompress link these. space-guest does not, since liblzma would add a
# constructor to each of its starts.
add_library(space_decompressors INTERFACE)
target_link_libraries(space_decompressors INTERFACE space_archive z zstd lzma bz2)

# Nettle's SHA-256 adds kilobytes to the static `space`, where OpenSSL's would add megabytes.
set(SPACE_CLIENT_ARCHIVE_LIBRARIES space_decompressors nettle CACHE INTERNAL "")
