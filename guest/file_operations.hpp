#pragma once

#include <span>
#include <string>

#include "runtime/archive/header.hpp"

namespace space::guest {

/// One operation of `space-guest files`, which runs as transfer.hpp describes:
///
///     stat PATH
///     list PATH DEPTH                    sorted, each folder before what it holds
///     mkdir PATH
///     move PATH DESTINATION
///     remove PATH                        with all beneath it; it need not exist
///     read PATH                          to stdout
///     write PATH PREFIX [NAME=VALUE...]  from stdin, if all of that arrives; these replace the
///                                        extended attributes whose names start with PREFIX
///     replace PATH                       likewise, but by a rename, with the rights of `owner`
///     watch PATH flat|deep names|entries [WATCHER]
///     events WATCHER                     since the last time
///     unwatch WATCHER
///
/// A path, but that of `replace`, may start with "~", the owner's home. Missing folders above a new
/// file are made, and all that is new belongs to `owner`. A watch with a name goes on in the
/// background.
///
/// Entries, events and a failure go to stderr, as messages/files.proto's FileNews, each after its
/// length as a varint. Returns the exit status.
int operate_on_files(std::span<const std::string> words, const archive::ownership& owner);

}  // namespace space::guest
