// The node's answers, in words and tables.
#pragma once

#include "messages/result.hpp"
#include "runtime/cli/table.hpp"

namespace space::cli {

template <class Item>
using list_of = google::protobuf::RepeatedPtrField<Item>;

/// Quoted where a shell would need it.
std::string shell_words(const std::vector<std::string>& words);

std::string joined(const list_of<std::string>& words, std::string_view separator);

/// "exited (1)", "timed out (124)".
std::string outcome_of(const pb::Exit& exit);

/// "running" or "exited".
std::string_view state_of(const pb::Process& process);

/// "2027-01-31 14:05:09", in the user's time zone.
std::string local_time(int64_t unix_ms);

/// A folder's ends with a slash.
std::string path_of(const pb::Change& change);

/// For what is printed as it comes. Printable, with a newline.
std::string text_line(const pb::Change& change);
std::string text_line(const pb::Lifecycle& event);

table session_table(const list_of<pb::Session>& sessions);
table session_details(const pb::Session& session);
table process_table(const list_of<pb::Process>& processes);
table template_table(const list_of<pb::Template>& templates);
table secret_table(const list_of<pb::Secret>& secrets);
table key_table(const list_of<pb::ApiKey>& keys);
table check_table(const list_of<pb::Check>& checks);

}  // namespace space::cli
