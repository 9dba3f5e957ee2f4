#include "runtime/e2b/file_job.hpp"

#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::e2b {
namespace {

constexpr size_t max_file_news = 100'000;
constexpr size_t max_file_news_bytes = 16 * mebibyte;

}  // namespace

result<file_job> file_job::start(sandbox_context& at, const std::vector<std::string>& words,
                                 bool takes_input) {
  pb::Exec request;
  request.mutable_transfer()->set_direction(pb::Transfer::FILES);
  request.mutable_transfer()->mutable_arguments()->Add(words.begin(), words.end());
  request.mutable_settings()->set_user(at.user);
  request.set_no_input(!takes_input);
  return file_job(at.node, SPACE_TRY(at.node.exec(at.session.id(), std::move(request))));
}

result<std::vector<pb::FileNews>> file_job::run(sandbox_context& at,
                                                const std::vector<std::string>& words) {
  return SPACE_TRY(start(at, words)).finish();
}

result<> file_job::write(std::string_view data) {
  for (;;) {
    if (!SPACE_TRY(collect())) return fail(code::INTERNAL, "the sandbox stopped taking the file");
    contents.clear();
    running.offer_input(data);
    if (data.empty()) return {};
    SPACE_TRY(node_.wait({&running}));
  }
}

result<std::vector<pb::FileNews>> file_job::finish() {
  running.end_input();
  while (SPACE_TRY(collect())) {
    contents.clear();
    SPACE_TRY(node_.wait({&running}));
  }
  return std::move(news);
}

result<bool> file_job::collect() {
  if (news.empty()) held_bytes_ = 0;
  while (auto chunk = running.take_output()) {
    if (chunk->channel != channel::errors) {
      contents.push_back(std::move(chunk->data));
      continue;
    }
    held_bytes_ += chunk->data.size();
    for (pb::FileNews& item : SPACE_TRY(reader_.feed(chunk->data.view()))) {
      if (item.has_error())
        return failure(error{item.error().code(), item.error().message(), item.system_error()});
      news.push_back(std::move(item));
    }
    if (news.size() > max_file_news || held_bytes_ > max_file_news_bytes) {
      return fail(code::INVALID, "the list would have more than ", max_file_news, " entries or ",
                  format_size(max_file_news_bytes));
    }
  }
  if (!running.reply()) return true;
  const pb::Exit& exit = running.reply()->exit();
  if (!exit.message().empty()) return fail(code::INVALID, exit.message());
  if (exit.status() == 0) return false;
  return fail(code::INTERNAL, "the operation on files ended with status ", exit.status(),
              exit.has_out_of_memory() ? ": the sandbox is out of memory" : "");
}

}  // namespace space::e2b
