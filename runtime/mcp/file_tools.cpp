// The tools for files. They act as the session's user, unlike an upload or a download.
#include "messages/files.pb.h"
#include "runtime/client/message_reader.hpp"
#include "runtime/mcp/execution.hpp"
#include "runtime/mcp/workspace.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::mcp {
namespace {

constexpr size_t max_edited_bytes = 16 * mebibyte;

constexpr std::string_view reading_script = R"sh(
[ -e "$1" ] || { echo "$1: no such file" >&2; exit 1; }
[ -f "$1" ] || { echo "$1: not a regular file" >&2; exit 1; }
exec tail -n "+$2" "$1")sh";

/// With a slash in it, and so never like an option.
result<std::string> path_in(const tool_call& call) {
  const std::string_view path = call.given.text("path");
  if (trim(path).empty()) return fail(code::INVALID, "`path` is empty");
  if (path.ends_with('/')) return fail(code::INVALID, in_quotes(path), " names a folder");
  if (path.starts_with("~/")) return fail(code::INVALID, "`path` takes no '~'; spell it out");
  return concat(path.starts_with('/') ? "" : "./", path);
}

result<script_result> read_from_line(const tool_call& call, const std::string& session,
                                     const std::string& path, int64_t line, size_t max_bytes) {
  script_result ran =
      SPACE_TRY(run_script(call, session, {reading_script, {path, concat(line)}, max_bytes}));
  SPACE_TRY(ran.check());
  return ran;
}

result<> write_whole(const tool_call& call, const std::string& session, const std::string& path,
                     std::string_view content) {
  SPACE_TRY(call.check_wanted());
  const tool_call to_its_end{call.node, call.owned, call.given, -1};  // A kill would leave a draft.
  pb::Exec request;
  request.mutable_transfer()->set_direction(pb::Transfer::FILES);
  request.mutable_transfer()->add_arguments("replace");
  request.mutable_transfer()->add_arguments(path);
  const script_result ran =
      SPACE_TRY(run_to_end(to_its_end, session, std::move(request), content, 0));
  const auto news = message_reader<pb::FileNews>().feed(ran.errors.start);
  if (news && !news->empty()) return fail(code::INVALID, news->back().error().message());
  if (ran.is_cut) return fail(code::PROTOCOL, "the sandbox did not confirm the write");
  return ran.check();
}

result<answer> read_image(const tool_call& call, const std::string& session,
                          const std::string& path) {
  script_result whole = SPACE_TRY(read_from_line(call, session, path, 1, max_image_bytes));
  if (whole.is_cut) {
    return fail(code::LIMIT, "the image is over ", format_size(max_image_bytes), "; scale it down");
  }
  const std::string_view type = image_type_of(whole.output);
  return answer{.image = std::move(whole.output), .image_type = type};
}

/// As many whole lines as are wanted and fit. `text` starts at line `first`.
std::string page_of_lines(std::string_view text, int64_t first, int64_t wanted) {
  size_t end = 0;
  int64_t count = 0;
  for (; count < wanted && end < text.size(); ++count) {
    const size_t next = std::min(text.find('\n', end), text.size() - 1) + 1;
    if (next > max_shown_bytes) break;
    end = next;
  }
  std::string page(count > 0 ? text.substr(0, end) : whole_characters(text, max_shown_bytes));
  if (text.empty()) {
    add_note(page, first == 1 ? "the file is empty" : concat("the file has no line ", first));
  } else if (count == 0) {
    add_note(page, concat("line ", first, " is cut here; `run` can read the rest of it"));
  } else if (end < text.size()) {
    add_note(page, concat("the file goes on: line=", first + count));
  }
  return page;
}

size_t occurrences(std::string_view text, std::string_view part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + part.size()))
    ++count;
  return count;
}

std::string replaced(std::string_view text, std::string_view part, std::string_view other) {
  std::string changed;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part)) {
    changed.append(text.substr(0, at)).append(other);
    text.remove_prefix(at + part.size());
  }
  return changed.append(text);
}

std::string with_crlf(std::string_view text) {
  return replaced(replaced(text, "\r\n", "\n"), "\n", "\r\n");
}

}  // namespace

result<answer> read_file_tool(const tool_call& call) {
  const std::string path = SPACE_TRY(path_in(call));
  const std::string session = SPACE_TRY(call.session());
  const int64_t first = call.given.number("line", 1);
  const std::string text =
      SPACE_TRY(read_from_line(call, session, path, first, max_shown_bytes)).output;
  if (first == 1 && !image_type_of(text).empty()) return read_image(call, session, path);
  if (text.find('\0') < max_shown_bytes) {
    return fail(code::INVALID, in_quotes(path), " is not text; `run` can show it with od");
  }
  return answer{page_of_lines(text, first, call.given.number("lines", max_shown_bytes))};
}

result<answer> write_file_tool(const tool_call& call) {
  const std::string path = SPACE_TRY(path_in(call));
  const std::string session = SPACE_TRY(call.session());
  const std::string_view content = call.given.text("content");
  const std::lock_guard one_at_a_time(call.owned.editing);
  SPACE_TRY(write_whole(call, session, path, content));
  return answer{concat("wrote ", content.size(), " bytes")};
}

result<answer> edit_file_tool(const tool_call& call) {
  const std::string path = SPACE_TRY(path_in(call));
  std::string old_text(call.given.text("old_text"));
  std::string new_text(call.given.text("new_text"));
  if (old_text.empty()) return fail(code::INVALID, "`old_text` is empty");
  const std::string session = SPACE_TRY(call.session());

  const std::lock_guard one_at_a_time(call.owned.editing);
  const script_result file = SPACE_TRY(read_from_line(call, session, path, 1, max_edited_bytes));
  if (file.is_cut) return fail(code::LIMIT, "the file is over ", format_size(max_edited_bytes));
  // Models write LF whatever they have read.
  if (const size_t lines = occurrences(file.output, "\r\n");
      lines > 0 && lines == occurrences(file.output, "\n")) {
    old_text = with_crlf(old_text);
    new_text = with_crlf(new_text);
  }
  const size_t count = occurrences(file.output, old_text);
  if (count == 0) return fail(code::INVALID, "`old_text` is not in the file; nothing was changed");
  if (count > 1 && !call.given.flag("replace_all")) {
    return fail(code::INVALID, "`old_text` is in the file ", count,
                " times; give more of its surroundings, or `replace_all`");
  }
  if (file.output.size() - count * old_text.size() + count * new_text.size() > max_edited_bytes) {
    return fail(code::LIMIT, "the file would be over ", format_size(max_edited_bytes));
  }
  SPACE_TRY(write_whole(call, session, path, replaced(file.output, old_text, new_text)));
  return answer{concat("replaced ", count, count == 1 ? " occurrence" : " occurrences")};
}

}  // namespace space::mcp
