#include "runtime/changes/file_patch.hpp"

#include "runtime/changes/contents.hpp"
#include "runtime/changes/libgit.hpp"

namespace space::changes {
namespace {

constexpr size_t blob_id_digits = 40;

/// As a C string, if any of its bytes needs that.
std::string git_quoted(const std::string& path) {
  constexpr std::string_view special = "\a\b\t\n\v\f\r\"\\";
  constexpr std::string_view letters = "abtnvfr\"\\";
  const auto digit = [](int value) { return static_cast<char>('0' + (value & 7)); };
  std::string escaped;
  for (const char character : path) {
    const auto byte = static_cast<unsigned char>(character);
    if (const size_t index = special.find(character); index != std::string_view::npos) {
      escaped += {'\\', letters[index]};
    } else if (byte < ' ' || byte > '~') {
      escaped += {'\\', digit(byte >> 6), digit(byte >> 3), digit(byte)};
    } else {
      escaped += character;
    }
  }
  // Git leaves a folder that ends in a space unquoted, and then cannot read its own header.
  const bool is_plain = escaped == path && path.find(" /") == std::string::npos;
  return is_plain ? path : concat('"', escaped, '"');
}

std::string_view git_mode(const archive::tree_entry& entry) {
  if (S_ISLNK(entry.status.st_mode)) return "120000";
  return (entry.status.st_mode & S_IXUSR) != 0 ? "100755" : "100644";
}

bool changes_type(const file_change& change) {
  return change.before && change.after &&
         S_ISLNK(change.before->status.st_mode) != S_ISLNK(change.after->status.st_mode);
}

result<bool> keeps_contents(const file_change& change) {
  if (!change.before || !change.after || changes_type(change)) return false;
  return have_same_contents(*change.before, *change.after);
}

std::string mode_lines(const file_change& change) {
  if (!change.before) return concat("new file mode ", git_mode(*change.after), '\n');
  if (!change.after) return concat("deleted file mode ", git_mode(*change.before), '\n');
  if (git_mode(*change.before) == git_mode(*change.after)) return "";
  return concat("old mode ", git_mode(*change.before), "\nnew mode ", git_mode(*change.after),
                '\n');
}

struct blob {
  std::string contents;
  std::string id = std::string(blob_id_digits, '0');
  std::string label = "/dev/null";
};

result<blob> load(const version& entry, const std::string& name) {
  if (!entry) return blob();
  std::string contents = SPACE_TRY(contents_of(*entry));
  std::string id = SPACE_TRY(blob_id(contents));
  // The tab shows where a name with spaces ends.
  return blob{std::move(contents), std::move(id),
              name.find(' ') == std::string::npos ? name : name + '\t'};
}

result<> write_section(const file_change& change, const archive::sink& output) {
  const std::string old_name = git_quoted("a/" + change.path);
  const std::string new_name = git_quoted("b/" + change.path);
  const std::string modes = mode_lines(change);
  std::string header = concat("diff --git ", old_name, ' ', new_name, '\n', modes);
  if (SPACE_TRY(keeps_contents(change))) return modes.empty() ? result<>() : output(header);

  const blob before = SPACE_TRY(load(change.before, old_name));
  const blob after = SPACE_TRY(load(change.after, new_name));
  const std::string body = SPACE_TRY(patch_body(before.contents, after.contents));
  header += concat("index ", before.id, "..", after.id,
                   modes.empty() ? concat(' ', git_mode(*change.after)) : "", '\n');
  if (body.starts_with("@@")) header += concat("--- ", before.label, "\n+++ ", after.label, '\n');
  SPACE_TRY(output(header));
  return output(body);
}

}  // namespace

result<> check_file_size(const file_change& change) {
  const auto size_of = [](const version& entry) -> uint64_t {
    return entry ? entry->status.st_size : 0;
  };
  const uint64_t size = std::max(size_of(change.before), size_of(change.after));
  if (size <= max_patched_file_bytes || SPACE_TRY(keeps_contents(change))) return {};
  return fail(code::LIMIT, "has ", format_size(size), ", and a patch takes files of up to ",
              format_size(max_patched_file_bytes), "; name it in .gitignore, and use `space cp`");
}

result<> write_file_patch(const file_change& change, const archive::sink& output) {
  if (!changes_type(change)) return write_section(change, output);
  SPACE_TRY(write_section({change.path, change.before, std::nullopt}, output));
  return write_section({change.path, std::nullopt, change.after}, output);
}

}  // namespace space::changes
