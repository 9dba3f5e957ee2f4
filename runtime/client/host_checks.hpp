#pragma once

#include "messages/api.pb.h"

namespace space {

/// Whether this host has what a node needs, as far as any user can tell without one. Changes
/// nothing.
pb::Diagnosis check_host();

}  // namespace space
