# A static link takes only the objects that it uses, so space-guest carries no decompressor.
space_library(space_archive . space_os archive z zstd lzma bz2)

# What runtime/client needs besides. Nettle's SHA-256 adds kilobytes to `space`, OpenSSL's megabytes.
set(SPACE_CLIENT_ARCHIVE_LIBRARIES nettle CACHE INTERNAL "")
