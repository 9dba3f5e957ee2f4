#pragma once

#include "runtime/cli/console.hpp"

namespace space::admin {

using cli::exit_status;
using cli::print;

constexpr int failure_status = 1;

/// One "space-admin: …" line on stderr, made printable.
void remark(std::string_view message);

/// Says the error, if it is one. No destructor runs: see node_link.
[[noreturn]] void exit_with(const exit_status& outcome);

}  // namespace space::admin
