#pragma once

#include "runtime/egress/shard.hpp"

namespace space::egress {

enum class speaks { opaque, http, https };

/// Resolves the destination once, and connects only to an address that `by` allows. The error is
/// for a destination that is allowed and cannot be reached.
task<tl::expected<std::unique_ptr<upstream>, refusal>> dial(engine& node, shard& home,
                                                            const passage& way, const grant& by,
                                                            speaks protocol);

}  // namespace space::egress
