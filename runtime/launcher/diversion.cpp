#include "runtime/launcher/diversion.hpp"

// glibc's own definitions must come before the kernel's.
#include "runtime/os/tcp.hpp"
//
#include <libmnl/libmnl.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/table.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/ip.h>

#include <array>
#include <memory>

#include "messages/guest_contract.hpp"
#include "runtime/launcher/seccomp.hpp"

namespace space::launcher {
namespace {

using guest_contract::congestion_control;
using guest_contract::dns_port;

constexpr int loopback_index = 1;
constexpr const char* table_name = "space";
constexpr const char* chain_name = "outbound";

/// Netlink messages that go in one write.
class netlink_batch {
 public:
  char* next() {
    if (last_ != nullptr) size_ += std::exchange(last_, nullptr)->nlmsg_len;
    last_ = reinterpret_cast<nlmsghdr*>(&buffer_.at(size_));
    return &buffer_.at(size_);
  }

  template <class Body>
  nlmsghdr* add(uint16_t type, uint16_t flags, const Body& body) {
    nlmsghdr* message = ::mnl_nlmsg_put_header(next());
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | flags;
    *static_cast<Body*>(::mnl_nlmsg_put_extra_header(message, sizeof body)) = body;
    return message;
  }

  std::string finish() {
    next();
    return {buffer_.data(), size_};
  }

 private:
  alignas(nlmsghdr) std::array<char, 2048> buffer_{};
  size_t size_ = 0;
  nlmsghdr* last_ = nullptr;
};

// With an address beyond 127.0.0.1, resolvers and browsers do not take the sandbox for offline.
std::string route_to_loopback() {
  const uint32_t own = htonl(guest_contract::own_address);
  netlink_batch batch;
  batch.add(RTM_SETLINK, 0,
            ifinfomsg{.ifi_index = loopback_index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP});
  nlmsghdr* address =
      batch.add(RTM_NEWADDR, NLM_F_CREATE,
                ifaddrmsg{.ifa_family = AF_INET, .ifa_prefixlen = 32, .ifa_index = loopback_index});
  ::mnl_attr_put_u32(address, IFA_LOCAL, own);
  nlmsghdr* route = batch.add(RTM_NEWROUTE, NLM_F_CREATE,
                              rtmsg{.rtm_family = AF_INET,
                                    .rtm_table = RT_TABLE_MAIN,
                                    .rtm_protocol = RTPROT_STATIC,
                                    .rtm_scope = RT_SCOPE_LINK,
                                    .rtm_type = RTN_UNICAST});
  ::mnl_attr_put_u32(route, RTA_OIF, loopback_index);
  ::mnl_attr_put_u32(route, RTA_PREFSRC, own);
  nlattr* metrics = ::mnl_attr_nest_start(route, RTA_METRICS);
  ::mnl_attr_put_strz(route, RTAX_CC_ALGO, congestion_control);
  ::mnl_attr_nest_end(route, metrics);
  return batch.finish();
}

class rule_builder {
 public:
  rule_builder() {
    ::nftnl_rule_set_str(rule.get(), NFTNL_RULE_TABLE, table_name);
    ::nftnl_rule_set_str(rule.get(), NFTNL_RULE_CHAIN, chain_name);
  }

  /// `value` is in network order.
  template <class Value>
  void require(nft_payload_bases header, uint32_t offset, nft_cmp_ops relation, Value value) {
    add("payload", {{NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1},
                    {NFTNL_EXPR_PAYLOAD_BASE, header},
                    {NFTNL_EXPR_PAYLOAD_OFFSET, offset},
                    {NFTNL_EXPR_PAYLOAD_LEN, sizeof value}});
    ::nftnl_expr_set(add("cmp", {{NFTNL_EXPR_CMP_SREG, NFT_REG_1}, {NFTNL_EXPR_CMP_OP, relation}}),
                     NFTNL_EXPR_CMP_DATA, &value, sizeof value);
  }

  template <class Value>
  void load(nft_registers into, Value value) {
    ::nftnl_expr_set(add("immediate", {{NFTNL_EXPR_IMM_DREG, into}}), NFTNL_EXPR_IMM_DATA, &value,
                     sizeof value);
  }

  nftnl_expr* add(const char* kind, std::initializer_list<std::pair<uint16_t, uint32_t>> settings) {
    nftnl_expr* expression = ::nftnl_expr_alloc(kind);
    for (const auto& [key, value] : settings) ::nftnl_expr_set_u32(expression, key, value);
    ::nftnl_rule_add_expr(rule.get(), expression);
    return expression;
  }

  const std::unique_ptr<nftnl_rule, void (*)(const nftnl_rule*)> rule{::nftnl_rule_alloc(),
                                                                      ::nftnl_rule_free};
};

// tproxy, unlike a redirect, needs no connection tracking, whose table the whole host shares.
std::string divert_to_guest() {
  const std::unique_ptr<nftnl_table, void (*)(const nftnl_table*)> table(::nftnl_table_alloc(),
                                                                         ::nftnl_table_free);
  ::nftnl_table_set_str(table.get(), NFTNL_TABLE_NAME, table_name);
  const std::unique_ptr<nftnl_chain, void (*)(const nftnl_chain*)> chain(::nftnl_chain_alloc(),
                                                                         ::nftnl_chain_free);
  ::nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_TABLE, table_name);
  ::nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_NAME, chain_name);
  ::nftnl_chain_set_u32(chain.get(), NFTNL_CHAIN_HOOKNUM, NF_INET_PRE_ROUTING);
  ::nftnl_chain_set_s32(chain.get(), NFTNL_CHAIN_PRIO, 0);
  rule_builder divert;
  divert.require(NFT_PAYLOAD_NETWORK_HEADER, offsetof(iphdr, daddr), NFT_CMP_NEQ,
                 uint8_t{IN_LOOPBACKNET});
  divert.require(NFT_PAYLOAD_NETWORK_HEADER, offsetof(iphdr, daddr), NFT_CMP_NEQ,
                 htonl(guest_contract::own_address));
  divert.require(NFT_PAYLOAD_NETWORK_HEADER, offsetof(iphdr, protocol), NFT_CMP_EQ,
                 uint8_t{IPPROTO_TCP});
  divert.load(NFT_REG_1, htonl(guest_contract::resolver_address));
  divert.load(NFT_REG_2, htons(dns_port));
  divert.add("tproxy", {{NFTNL_EXPR_TPROXY_FAMILY, NFPROTO_IPV4},
                        {NFTNL_EXPR_TPROXY_REG_ADDR, NFT_REG_1},
                        {NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_2}});

  netlink_batch batch;
  const auto message = [&](uint16_t type) {
    return ::nftnl_nlmsg_build_hdr(batch.next(), type, NFPROTO_IPV4, NLM_F_CREATE, 0);
  };
  ::nftnl_batch_begin(batch.next(), 0);
  ::nftnl_table_nlmsg_build_payload(message(NFT_MSG_NEWTABLE), table.get());
  ::nftnl_chain_nlmsg_build_payload(message(NFT_MSG_NEWCHAIN), chain.get());
  ::nftnl_rule_nlmsg_build_payload(message(NFT_MSG_NEWRULE), divert.rule.get());
  ::nftnl_batch_end(batch.next(), 0);
  return batch.finish();
}

}  // namespace

os::confinement plan_confinement() {
  return {route_to_loopback(), divert_to_guest(), seccomp_program()};
}

}  // namespace space::launcher
