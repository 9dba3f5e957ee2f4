#include "actors/admin/line_editor.hpp"

#include <histedit.h>

#include <clocale>
#include <cstdio>
#include <set>

#include "runtime/os/text.hpp"

namespace space::admin {
namespace {

constexpr int history_lines = 1000;
constexpr size_t most_listed = 200;

const char* prompt_of(EditLine* /*editor*/) { return "space> "; }

unsigned char on_interrupt(EditLine* editor, int /*key*/) {
  std::fputs("^C\n", stdout);
  ::el_reset(editor);
  ::el_set(editor, EL_PREP_TERM, 1);
  return CC_REDISPLAY;
}

EditLine* new_editor() {
  std::setlocale(LC_CTYPE, "");
  return ::el_init("space-admin", stdin, stdout, stderr);
}

void list_choices(const std::set<std::string>& choices) {
  std::string listed = "\n";
  size_t count = 0;
  for (const std::string& choice : choices) {
    if (++count <= most_listed) listed += choice + "  ";
  }
  if (count > most_listed) listed += concat("and ", count - most_listed, " more");
  std::puts(listed.c_str());
}

}  // namespace

result<word_list> split_line(const std::string& line) {
  const std::unique_ptr<Tokenizer, void (*)(Tokenizer*)> tokenizer(::tok_init(nullptr), ::tok_end);
  int count = 0;
  const char** words = nullptr;
  if (::tok_str(tokenizer.get(), std::string(trim(line)).c_str(), &count, &words) != 0)
    return fail(code::INVALID, "a quote is not closed in ", in_quotes(trim(line)));
  return word_list(words, words + count);
}

line_editor::line_editor(std::string history_file, completer complete)
    : history_file_(std::move(history_file)),
      complete_(std::move(complete)),
      history_(::history_init(), ::history_end),
      editor_(new_editor(), ::el_end) {
  HistEvent ignored{};
  ::history(history_.get(), &ignored, H_SETSIZE, history_lines);
  ::history(history_.get(), &ignored, H_SETUNIQUE, 1);
  ::history(history_.get(), &ignored, H_LOAD, history_file_.c_str());

  EditLine* editor = editor_.get();
  ::el_set(editor, EL_CLIENTDATA, this);
  ::el_set(editor, EL_EDITOR, "emacs");
  ::el_set(editor, EL_SIGNAL, 1);
  ::el_set(editor, EL_PROMPT, prompt_of);
  ::el_set(editor, EL_HIST, ::history, history_.get());
  ::el_set(editor, EL_ADDFN, "complete", "Complete a word", on_tab);
  ::el_set(editor, EL_ADDFN, "interrupt", "Drop the line", on_interrupt);
  // Ctrl-C is a key here: as a signal, it could come just before the read that it should end.
  ::el_set(editor, EL_SETTY, "-d", "-isig", nullptr);
  for (const auto& [keys, action] : {std::pair("^I", "complete"),
                                     {"^C", "interrupt"},
                                     {"^R", "em-inc-search-prev"},
                                     {"^W", "ed-delete-prev-word"},
                                     {"\\e[3~", "ed-delete-next-char"}}) {
    ::el_set(editor, EL_BIND, keys, action, nullptr);
  }
  ::el_source(editor, nullptr);
}

std::optional<std::string> line_editor::read() {
  int length = 0;
  ::el_set(editor_.get(), EL_PREP_TERM, 1);
  const char* typed = ::el_gets(editor_.get(), &length);
  std::fflush(stdout);
  if (typed == nullptr) return std::nullopt;
  std::string line(trim(typed));
  if (!line.empty()) {
    HistEvent ignored{};
    ::history(history_.get(), &ignored, H_ENTER, line.c_str());
    ::history(history_.get(), &ignored, H_SAVE, history_file_.c_str());
  }
  return line;
}

unsigned char line_editor::on_tab(editline* editor, int /*key*/) {
  void* self = nullptr;
  ::el_get(editor, EL_CLIENTDATA, &self);
  const LineInfo* line = ::el_line(editor);
  const std::string typed(line->buffer, line->cursor);
  const size_t start = typed.rfind(' ') + 1;
  const std::string begun = typed.substr(start);
  const word_list before = split_line(typed.substr(0, start)).value_or(word_list());

  std::set<std::string> choices;
  for (const std::string& word : static_cast<line_editor*>(self)->complete_(before)) {
    if (lower_case(word).starts_with(lower_case(begun))) choices.insert(word);
  }
  if (choices.empty()) return CC_ERROR;
  const std::string& first = *choices.begin();
  std::string shared(first.begin(), std::ranges::mismatch(first, *choices.rbegin()).in1);
  if (choices.size() == 1) shared += ' ';
  if (shared.size() <= begun.size()) {
    list_choices(choices);
    return CC_REDISPLAY;
  }
  ::el_insertstr(editor, shared.substr(begun.size()).c_str());
  return CC_REFRESH;
}

}  // namespace space::admin
