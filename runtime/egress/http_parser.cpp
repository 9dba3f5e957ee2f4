// Beast 1.81 asserts that a last chunk has five bytes at hand, which a slow sender can make false.
#define BOOST_DISABLE_ASSERTS

#include "runtime/egress/http_parser.hpp"

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>

#include "runtime/os/units.hpp"

namespace space::egress {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;

constexpr size_t max_headers = 1000;

field kind_of(http::field known, std::string_view name) {
  switch (known) {
    case http::field::accept_encoding:
      return field::accept_encoding;
    case http::field::authorization:
      return field::authorization;
    case http::field::connection:
    case http::field::keep_alive:
    case http::field::proxy_connection:
      return field::connection;
    case http::field::content_encoding:
      return field::content_encoding;
    case http::field::content_length:
      return field::content_length;
    case http::field::content_range:
      return field::content_range;
    case http::field::range:
      return field::range;
    case http::field::host:
      return field::host;
    case http::field::proxy_authorization:
      return field::proxy_authorization;
    case http::field::transfer_encoding:
      return field::transfer_encoding;
    case http::field::upgrade:
      return field::upgrade;
    case http::field::sec_websocket_extensions:
      return field::websocket_extensions;
    default:
      break;
  }
  if (name[0] != 'x' && name[0] != 'X') return field::other;
  // To CGI and its heirs, an underscore is a hyphen.
  const auto is = [name](std::string_view wanted) {
    return std::ranges::equal(name, wanted, [](char given, char letter) {
      return (given == '_' ? '-' : given | ' ') == letter;
    });
  };
  if (is("x-http-method-override") || is("x-http-method") || is("x-method-override"))
    return field::method_override;
  return is("x-original-url") || is("x-rewrite-url") ? field::path_override : field::other;
}

struct head_extent {
  size_t size = 0;         // Zero if its end is not there.
  bool is_sloppy = false;  // A bare line feed, or a folded line.
};

head_extent measure_head(std::string_view input) {
  head_extent found;
  for (size_t start = 0, end = 0; (end = input.find('\n', start)) != std::string_view::npos;
       start = end + 1) {
    const std::string_view line = input.substr(start, end - start);
    found.is_sloppy |= !line.ends_with('\r') || line[0] == ' ' || line[0] == '\t';
    if (line.empty() || line == "\r") return {end + 1, found.is_sloppy};
  }
  return found;
}

/// As clients accept it from servers.
std::string tidied(std::string_view head) {
  std::string text;
  for (size_t end = 0; (end = head.find('\n')) != std::string_view::npos;
       head.remove_prefix(end + 1)) {
    const std::string_view line = head.substr(0, end - (end > 0 && head[end - 1] == '\r' ? 1 : 0));
    if (!text.empty() && (line.starts_with(' ') || line.starts_with('\t')))
      text.resize(text.size() - 2);
    text.append(line).append("\r\n");
  }
  return text;
}

failure too_long(const char* what) {
  return fail(code::LIMIT, what, " is longer than ", format_size(max_head_bytes));
}

}  // namespace

struct http_parser::engine {
  virtual ~engine() = default;
  virtual result<size_t> feed(std::string_view input) = 0;
  virtual bool has_head() const = 0;
  virtual bool has_all() const = 0;
};

template <bool IsRequest>
class http_parser::beast_engine final : public engine, http::basic_parser<IsRequest> {
 public:
  beast_engine(http_parser& owner, bool has_no_body) : owner_(owner), head_(owner.head_) {
    this->header_limit(2 * max_head_bytes);
    this->body_limit(boost::none);
    this->skip(has_no_body);
  }

  result<size_t> feed(std::string_view input) override {
    beast::error_code problem;
    const size_t used = this->put(boost::asio::const_buffer(input.data(), input.size()), problem);
    if (!problem || problem == http::error::need_more) return used;
    return fail(code::PROTOCOL, problem.message());
  }

  bool has_head() const override { return has_head_; }
  bool has_all() const override { return this->is_done(); }

 private:
  using text = beast::string_view;
  using status = beast::error_code;

  void on_request_impl(http::verb /*known*/, text method, text target, int version,
                       status& /*out*/) override {
    head_.method = method;
    head_.target = target;
    head_.is_http10 = version == 10;
  }

  void on_response_impl(int number, text reason, int version, status& /*out*/) override {
    head_.status = number;
    head_.reason = reason;
    head_.is_http10 = version == 10;
  }

  void on_field_impl(http::field known, text name, text value, status& out) override {
    const header found{kind_of(known, name), name, value};
    if (!has_head_) {
      head_.headers.push_back(found);
      if (head_.headers.size() > max_headers) out = http::error::header_limit;
    } else if (found.kind == field::other) {
      owner_.trailers_.append(found.name).append(": ").append(found.value).append("\r\n");
    }
  }

  void on_header_impl(status& /*out*/) override {
    has_head_ = true;
    head_.keeps_alive = this->keep_alive();
    head_.upgrades = this->upgrade();
    head_.is_chunked = this->chunked();
    head_.ends_with_connection = this->need_eof();
  }

  size_t on_body_impl(text body, status& /*out*/) override { return (owner_.piece_ = body).size(); }
  size_t on_chunk_body_impl(uint64_t /*left*/, text body, status& out) override {
    return on_body_impl(body, out);
  }
  void on_body_init_impl(const boost::optional<uint64_t>& /*size*/, status& /*out*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, text /*extensions*/, status& /*out*/) override {}
  void on_finish_impl(status& /*out*/) override {}

  http_parser& owner_;
  message_head& head_;
  bool has_head_ = false;
};

const header* message_head::find(field kind) const {
  const auto found = std::ranges::find(headers, kind, &header::kind);
  return found == headers.end() ? nullptr : &*found;
}

http_parser::http_parser(reads what) : is_request_(what == reads::request) {
  if (is_request_) {
    engine_ = std::make_unique<beast_engine<true>>(*this, false);
  } else {
    engine_ = std::make_unique<beast_engine<false>>(*this, what == reads::response_to_head);
  }
}

http_parser::~http_parser() = default;

bool http_parser::is_done() const { return engine_->has_all(); }

result<bool> http_parser::read_head(std::string_view& input) {
  constexpr size_t bare_status_bytes = std::string_view("HTTP/1.1 200").size();
  constexpr size_t usual_headers = 16;
  while (input.starts_with("\r\n")) input.remove_prefix(2);  // Some clients end a body with one.
  const auto [size, is_sloppy] = measure_head(input.substr(0, max_head_bytes));
  if (is_sloppy && is_request_)
    return fail(code::PROTOCOL, "a line is folded, or does not end in CR LF");
  if (size == 0 && input.size() >= max_head_bytes) return too_long("the head");
  if (size == 0) return false;
  text_ = is_sloppy ? tidied(input.substr(0, size)) : std::string(input.substr(0, size));
  input.remove_prefix(size);
  if (!is_request_ && text_.find('\r') == bare_status_bytes)
    text_.insert(bare_status_bytes, 1, ' ');
  head_.headers.reserve(usual_headers);
  if (SPACE_TRY(engine_->feed(text_)) != text_.size() || !engine_->has_head())
    return fail(code::PROTOCOL, "a malformed head");
  SPACE_TRY(check_framing());
  return true;
}

result<> http_parser::check_framing() const {
  const auto count = [this](field kind) {
    return std::ranges::count(head_.headers, kind, &header::kind);
  };
  if (const header* coding = head_.find(field::transfer_encoding)) {
    if (!equal_but_for_case(coding->value, "chunked") || (is_request_ && head_.is_http10))
      return fail(code::PROTOCOL, "a Transfer-Encoding other than HTTP/1.1's chunked");
  }
  if (!is_request_) return {};
  const header* length = head_.find(field::content_length);
  if (count(field::content_length) > 1 ||
      (length != nullptr &&
       length->value.find_first_not_of("0123456789") != std::string_view::npos))
    return fail(code::PROTOCOL, "Content-Length is not one number");
  if (count(field::host) > 1 || (count(field::host) == 0 && !head_.is_http10))
    return fail(code::PROTOCOL, "it needs exactly one Host");
  if (head_.target.find('#') != std::string_view::npos)
    return fail(code::PROTOCOL, "its target has a fragment");
  return {};
}

result<std::string_view> http_parser::read_body(std::string_view& input) {
  piece_ = {};
  while (piece_.empty() && !input.empty() && !is_done()) {
    const size_t used = SPACE_TRY(engine_->feed(input));
    if (used == 0 && input.size() > max_head_bytes)
      return too_long("a chunk's line or the trailer");
    if (used == 0) break;
    const std::string_view last_lines =
        is_request_ && !trailers_.empty() ? input.substr(0, used) : "";
    if (last_lines.find("\n ") != std::string_view::npos ||
        last_lines.find("\n\t") != std::string_view::npos)
      return fail(code::PROTOCOL, "a line of its trailer is folded");
    input.remove_prefix(used);
  }
  return piece_;
}

bool equal_but_for_case(std::string_view first, std::string_view second) {
  return beast::iequals(first, second);
}

}  // namespace space::egress
