// The tools that load a page, in a Chromium that is confined like any command.
#include "runtime/mcp/execution.hpp"
#include "runtime/mcp/page_text.hpp"
#include "runtime/mcp/workspace.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::mcp {
namespace {

constexpr size_t max_page_bytes = 32 * mebibyte;
constexpr int no_browser_status = 127;

// $1 is the URL. With a size in $2 it writes a screenshot, and otherwise the document.
constexpr std::string_view browser_script = R"sh(
command -v chromium >/dev/null || { echo "the template has no chromium" >&2; exit 127; }
profile=$(mktemp -d) || exit
trap 'rm -rf "$profile"' EXIT
load() { chromium --headless --user-data-dir="$profile" --virtual-time-budget=5000 --timeout=30000 "$@"; }
if [ -z "$2" ]; then
  load --dump-dom "$1"
else
  load --hide-scrollbars --window-size="$2" --screenshot="$profile/page.png" "$1" >&2 && cat "$profile/page.png"
fi)sh";

/// It starts with a scheme, so the browser cannot take it for an option.
result<std::string> url_in(const tool_call& call) {
  const std::string_view url = trim(call.given.text("url"));
  const std::string lowered = lower_case(url);
  for (const char* scheme : {"http://", "https://", "file://"}) {
    if (lowered.starts_with(scheme)) return std::string(url);
  }
  return fail(code::INVALID, "`url` must start with http://, https:// or file://, unlike ",
              in_quotes(url));
}

result<script_result> load_beside(const tool_call& call, const std::string& session,
                                  const script& work) {
  pb::CreateSession request = SPACE_TRY(call.owned.plan_beside(call.node, session));
  request.set_template_name("browser");
  const result<pb::Session> beside = call.node.create(request);
  if (!beside) return within(beside.error(), "the page tools need the template 'browser'");
  result<script_result> ran = run_script(call, beside->id(), work);
  std::ignore = call.node.remove(beside->id());  // Otherwise it goes with the connection.
  return ran;
}

/// In the session itself if that has a browser, which then sees its servers and files.
result<script_result> load_page(const tool_call& call, const std::string& size, size_t max_bytes) {
  const std::string url = SPACE_TRY(url_in(call));
  const std::string session = SPACE_TRY(call.session());
  const script work{browser_script, {url, size}, max_bytes};
  script_result ran = SPACE_TRY(run_script(call, session, work));
  const bool is_elsewhere = ran.exit.status() == no_browser_status;
  if (is_elsewhere) ran = SPACE_TRY(load_beside(call, session, work));
  if (ran.is_cut) return fail(code::LIMIT, "the result is over ", format_size(max_bytes));

  // Chromium exits with 0 even so.
  constexpr std::string_view load_failure = "Page load failed: ";
  const std::string_view log = ran.errors.start;
  if (const size_t at = log.find(load_failure); at != log.npos) {
    std::string message(log.substr(at, log.find('\n', at) - at));
    add_explanation(message, ran.exit);
    if (is_elsewhere && ran.exit.denials().empty()) {
      add_note(message,
               "the browser has a sandbox of its own, without this one's servers or files");
    }
    return fail(code::INVALID, message);
  }
  SPACE_TRY(ran.check());
  return ran;
}

}  // namespace

result<answer> page_text_tool(const tool_call& call) {
  const script_result page = SPACE_TRY(load_page(call, "", max_page_bytes));
  long_output output;
  output.add(text_of_page(page.output));
  std::string text = call.owned.outputs.abridge(std::move(output));
  if (text.empty()) add_note(text, "the page has no text");
  add_explanation(text, page.exit);
  return answer{std::move(text)};
}

result<answer> page_screenshot_tool(const tool_call& call) {
  const std::string size =
      concat(call.given.number("width", 1280), ',', call.given.number("height", 800));
  script_result page = SPACE_TRY(load_page(call, size, max_image_bytes));
  answer shown{.image_type = image_type_of(page.output)};
  if (shown.image_type.empty()) return fail(code::INTERNAL, "the browser made no image");
  shown.image = std::move(page.output);
  add_explanation(shown.text, page.exit);
  return shown;
}

}  // namespace space::mcp
