#include "runtime/e2b/files.hpp"

#include <sys/stat.h>

#include "runtime/e2b/file_job.hpp"
#include "runtime/e2b/multipart.hpp"
#include "runtime/e2b/rpc.hpp"
#include "runtime/os/text.hpp"

namespace space::e2b {
namespace {

/// A file's metadata is in the extended attributes that start so.
constexpr std::string_view metadata_prefix = "user.e2b.";

// ---- Entries and events ----

std::string permissions_of(uint32_t mode) {
  std::string text = S_ISDIR(mode) ? "d" : S_ISLNK(mode) ? "L" : "-";
  for (size_t bit = 0; bit < 9; ++bit) text += (mode & (0400U >> bit)) != 0 ? "rwx"[bit % 3] : '-';
  return text;
}

json named_entry(const pb::FileEntry& entry) {
  json shown{{"name", entry.path().substr(entry.path().rfind('/') + 1)}, {"path", entry.path()}};
  for (const pb::Label& attribute : entry.attributes()) {
    if (attribute.key().starts_with(metadata_prefix))
      shown["metadata"][attribute.key().substr(metadata_prefix.size())] = attribute.value();
  }
  return shown;
}

json whole_entry(const pb::FileEntry& entry) {
  const uint32_t target = entry.target_mode();
  json shown = named_entry(entry);
  shown["type"] = S_ISDIR(target)   ? "FILE_TYPE_DIRECTORY"
                  : S_ISLNK(target) ? "FILE_TYPE_SYMLINK"
                                    : "FILE_TYPE_FILE";
  shown["size"] = concat(entry.size());
  shown["mode"] = target & 0777;
  shown["permissions"] = permissions_of(entry.mode());
  shown["owner"] = entry.owner();
  shown["group"] = entry.group();
  shown["modifiedTime"] = format_time(entry.modified_unix_ms());
  if (S_ISLNK(entry.mode())) {
    shown["isSymlink"] = true;
    shown["symlinkTarget"] = entry.link_target();
  }
  return shown;
}

json whole_event(const pb::FileEvent& event) {
  constexpr std::array kinds{"CREATE", "WRITE", "REMOVE", "RENAME", "CHMOD"};
  const auto kind = static_cast<size_t>(event.kind());
  json shown{{"name", event.name()},
             {"type", concat("EVENT_TYPE_", kind < kinds.size() ? kinds[kind] : "UNSPECIFIED")}};
  if (event.has_entry()) shown["entry"] = whole_entry(event.entry());
  return shown;
}

result<pb::FileEntry> only_entry(const std::vector<pb::FileNews>& news) {
  if (news.size() == 1 && news[0].has_entry()) return news[0].entry();
  return fail(code::INTERNAL, "the sandbox did not describe the file");
}

// ---- The service ----

result<std::string> path_in(const sandbox_context& at, const fields& asked,
                            const char* name = "path") {
  return at.resolve(SPACE_TRY(asked.text(name)));
}

/// For what must not fall on the working directory by oversight.
result<std::string> given_path_in(const sandbox_context& at, const fields& asked,
                                  const char* name) {
  if (SPACE_TRY(asked.text(name)).empty()) return fail(code::INVALID, name, " is required");
  return path_in(at, asked, name);
}

result<> reply_with_entry(sandbox_context& at, const std::vector<std::string>& words) {
  const pb::FileEntry entry = SPACE_TRY(file_job::run(at, words).and_then(only_entry));
  return at.http.reply(200, {{"entry", whole_entry(entry)}});
}

result<> reply_when_done(sandbox_context& at, const std::vector<std::string>& words,
                         const json& answer = json::object()) {
  SPACE_TRY(file_job::run(at, words));
  return at.http.reply(200, answer);
}

/// Written piece by piece, since a long list would take far more memory as one value.
result<> reply_with_list(sandbox_context& at, const std::vector<std::string>& words,
                         std::string_view name) {
  const std::vector<pb::FileNews> news = SPACE_TRY(file_job::run(at, words));
  std::string text = concat("{\"", name, "\":[");
  for (const pb::FileNews& item : news) {
    if (&item != news.data()) text += ',';
    text += as_text(item.has_event() ? whole_event(item.event()) : whole_entry(item.entry()));
  }
  at.http.begin(200, "Content-Type: application/json\r\n");
  at.http.write(text + "]}");
  return at.http.end();
}

result<> stat_path(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  const std::string path = SPACE_TRY(path_in(at, asked));
  return reply_with_entry(at, {"stat", path});
}

result<> make_folder(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  const std::string path = SPACE_TRY(path_in(at, asked));
  return reply_with_entry(at, {"mkdir", path});
}

result<> move_path(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  const std::string source = SPACE_TRY(given_path_in(at, asked, "source"));
  const std::string destination = SPACE_TRY(given_path_in(at, asked, "destination"));
  return reply_with_entry(at, {"move", source, destination});
}

result<> remove_path(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  const std::string path = SPACE_TRY(given_path_in(at, asked, "path"));
  return reply_when_done(at, {"remove", path});
}

result<> list_folder(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  const std::string path = SPACE_TRY(path_in(at, asked));
  const uint64_t depth = SPACE_TRY(asked.number("depth", UINT32_MAX));
  return reply_with_list(at, {"list", path, concat(depth)}, "entries");
}

result<std::vector<std::string>> watch_words(const sandbox_context& at, const fields& asked) {
  const std::string path = SPACE_TRY(path_in(at, asked));
  const bool is_deep = SPACE_TRY(asked.flag("recursive"));
  const bool with_entries = SPACE_TRY(asked.flag("includeEntry"));
  return std::vector<std::string>{"watch", path, is_deep ? "deep" : "flat",
                                  with_entries ? "entries" : "names"};
}

result<> watch_folder(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  file_job watch = SPACE_TRY(file_job::start(at, SPACE_TRY(watch_words(at, asked))));
  while (SPACE_TRY(watch.collect())) {
    watch.contents.clear();
    for (const pb::FileNews& item : std::exchange(watch.news, {})) {
      send_message(at.http, item.has_event() ? as_text({{"filesystem", whole_event(item.event())}})
                                             : R"({"start":{}})");
    }
    SPACE_TRY(await_news(at, watch.running, R"({"keepalive":{}})"));
  }
  return end_stream(at.http);
}

result<> create_watcher(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  std::vector<std::string> words = SPACE_TRY(watch_words(at, asked));
  words.push_back(random_hex(16));
  return reply_when_done(at, words, {{"watcherId", words.back()}});
}

result<> report_events(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  const std::string watcher = SPACE_TRY(asked.text("watcherId"));
  return reply_with_list(at, {"events", watcher}, "events");
}

result<> remove_watcher(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  const std::string watcher = SPACE_TRY(asked.text("watcherId"));
  return reply_when_done(at, {"unwatch", watcher});
}

// ---- Contents ----

result<> download(sandbox_context& at, const std::string& path) {
  constexpr std::string_view headers =
      "Content-Type: application/octet-stream\r\nX-Content-Type-Options: nosniff\r\n";
  file_job job = SPACE_TRY(file_job::start(at, {"read", at.resolve(path)}));
  for (;;) {
    const bool goes_on = SPACE_TRY(job.collect());
    if (!at.http.has_begun() && !goes_on) {
      size_t size = 0;
      for (const bytes& piece : job.contents) size += piece.size();
      at.http.begin(200, concat(headers, "Content-Length: ", size, "\r\n"), true);
    } else if (!at.http.has_begun() && !job.contents.empty()) {
      at.http.begin(200, headers);
    }
    for (const bytes& piece : std::exchange(job.contents, {})) at.http.write(piece.view());
    if (!goes_on) return at.http.end();
    SPACE_TRY(at.http.flush());
    SPACE_TRY(at.node.wait({&job.running}));
  }
}

/// As NAME=VALUE.
result<std::vector<std::string>> metadata_in(const exchange& http) {
  constexpr std::string_view header_prefix = "x-metadata-";
  constexpr size_t max_name_bytes = 255 - metadata_prefix.size();
  constexpr size_t max_metadata_bytes = 4096;
  std::vector<std::string> pairs;
  size_t size = 0;
  for (const egress::header& each : http.head().headers) {
    const std::string header = lower_case(each.name);
    if (!header.starts_with(header_prefix)) continue;
    const std::string name = header.substr(header_prefix.size());
    size += metadata_prefix.size() + name.size() + each.value.size();
    if (name.empty() || name.size() > max_name_bytes || size > max_metadata_bytes) {
      return fail(code::INVALID, "a file's metadata has keys of 1 to ", max_name_bytes,
                  " bytes, and at most ", max_metadata_bytes, " bytes in all");
    }
    pairs.push_back(concat(name, '=', each.value));
  }
  return pairs;
}

result<json> upload_file(sandbox_context& at, const std::string& path,
                         const std::function<result<std::string_view>()>& read) {
  if (path.empty()) return fail(code::INVALID, "a file needs a path");
  std::vector<std::string> words{"write", at.resolve(path), std::string(metadata_prefix)};
  for (std::string& pair : SPACE_TRY(metadata_in(at.http))) words.push_back(std::move(pair));
  // Read first, so that a body which is wrong from its start leaves the old file alone.
  std::string_view piece = SPACE_TRY(read());
  file_job job = SPACE_TRY(file_job::start(at, words, true));
  for (; !piece.empty(); piece = SPACE_TRY(read())) SPACE_TRY(job.write(piece));
  json shown = named_entry(SPACE_TRY(job.finish().and_then(only_entry)));
  shown["type"] = "file";
  return shown;
}

result<> upload(sandbox_context& at, const std::string& path) {
  constexpr size_t max_files = 10'000;
  body_reader body = SPACE_TRY(body_reader::open(at.http));
  json written = json::array();
  if (at.http.content_type() == "application/octet-stream") {
    const auto read = [&body] {
      auto piece = body.peek(1);
      if (piece) body.take(piece->size());
      return piece;
    };
    written.push_back(SPACE_TRY(upload_file(at, path, read)));
    return at.http.reply(200, written);
  }
  if (at.http.content_type() != "multipart/form-data")
    return fail(code::INVALID, "a file comes as application/octet-stream or multipart/form-data");
  multipart form = SPACE_TRY(multipart::open(body, at.http.header("Content-Type")));
  const auto read = [&form] { return form.read(); };
  while (const std::optional<multipart::part> part = SPACE_TRY(form.next_part())) {
    if (part->name != "file") continue;
    if (written.size() == (path.empty() ? max_files : 1))
      return fail(code::INVALID, "a form has one file for a path, or else up to ", max_files);
    written.push_back(SPACE_TRY(upload_file(at, path.empty() ? part->file_name : path, read)));
  }
  return at.http.reply(200, written);
}

}  // namespace

result<> serve_filesystem(sandbox_context& at) {
  using enum rpc_method::shape;
  static constexpr auto methods = std::to_array<rpc_method>({
      {"/filesystem.Filesystem/Stat", unary, stat_path},
      {"/filesystem.Filesystem/MakeDir", unary, make_folder},
      {"/filesystem.Filesystem/Move", unary, move_path},
      {"/filesystem.Filesystem/Remove", unary, remove_path},
      {"/filesystem.Filesystem/ListDir", unary, list_folder},
      {"/filesystem.Filesystem/WatchDir", streams_out, watch_folder},
      {"/filesystem.Filesystem/CreateWatcher", unary, create_watcher},
      {"/filesystem.Filesystem/GetWatcherEvents", unary, report_events},
      {"/filesystem.Filesystem/RemoveWatcher", unary, remove_watcher},
  });
  return serve_rpc(at, methods);
}

result<> serve_contents(sandbox_context& at, const std::string& path) {
  if (at.http.method() == "GET") return download(at, path);
  if (at.http.method() == "POST") return upload(at, path);
  return fail(code::INVALID, "/files takes GET and POST");
}

}  // namespace space::e2b
