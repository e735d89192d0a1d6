#include "shim/mad/exchange.hpp"

#include <algorithm>

namespace rdmashim::mad {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kDefaultTimeout = 1s;
constexpr milliseconds kFirstPause = 4ms;
constexpr milliseconds kLongestPause = 250ms;
constexpr int kResends = 2;
constexpr std::uint16_t kMostRedirects = 4;

milliseconds until(Clock::time_point then) {
  return std::clamp(std::chrono::ceil<milliseconds>(then - Clock::now()), 0ms, milliseconds(INT32_MAX));
}

Result<std::uint32_t> agent_for(OpenPort& port, const MadAgent& agent) {
  const Native<std::uint32_t> id = port.file.agent_id(agent);
  if (id) return *id;
  return fail(is_subnet_management(agent.management_class) ? port.facts.explain_qp0(id.error()) : id.error());
}

// Each gets a new transaction id: the kernel refuses one that is still in flight.
Result<> post(OpenPort& port, Outgoing& request, milliseconds wait, int resends) {
  RDMASHIM_TRY(agent, agent_for(port, request.agent));
  mad_header::kTransaction.set(request.packet, ++port.last_transaction);
  const Native<> sent = port.file.send(agent, request.to, request.packet, wait, resends);
  if (sent) return {};
  if (sent.error().code == EINVAL && request.to.qpn != 0 && !request.to.gid) {
    if (Result<> added = add_grh(request, port.facts); !added)
      return fail(std::move(added.error()).from(sent.error()));
    return post(port, request, wait, resends);
  }
  // The kernel checks a route's first hop itself.
  if (sent.error().code == EINVAL && !request.route.empty() && request.route.front() != port.facts.number) {
    return fail(Error("bad_argument", text("the route leaves by port {}, but port {} is the one that is open",
                                           request.route.front(), port.facts.number))
                    .from(sent.error())
                    .in("route")
                    .fix(text("start the route with 0,{}", port.facts.number)));
  }
  return fail(sent.error());
}

// One request, from its first packet to its outcome.
class Call {
 public:
  Call(OpenPort& port, const rdmashim_mad_request& request)
      : port_(port),
        timeout_(request.timeout_ms != 0 ? milliseconds(request.timeout_ms) : kDefaultTimeout),
        deadline_(Clock::now() + timeout_),
        least_data_(request.min_reply_length),
        send_once_(request.send_once) {
    Result<Outgoing> prepared = prepare(request, port.facts);
    if (!prepared) {
      end(std::move(prepared.error()));
      return;
    }
    request_ = std::move(*prepared);
    send();
  }

  bool done() const { return outcome_.has_value(); }
  Result<Reply> take_outcome() { return std::move(outcome_).value_or(fail(Error("unexplained"))); }
  Clock::time_point next_event() const { return resume_at_.value_or(deadline_); }

  void end(Error error) {
    if (error.device.empty()) error.device = port_.facts.device.name;
    outcome_ = fail(std::move(error));
  }

  void on_time(Clock::time_point now) {
    if (done() || now < next_event()) return;
    if (resume_at_) return send();
    end(silence(Error("mad_no_answer")));
  }

  // A packet too short to have a transaction id can be told only by the agent that it came to.
  bool awaits(const ReceivedMad& mad) {
    if (done() || resume_at_) return false;
    if (mad.bytes.size() < mad_header::kAttribute.offset)
      return port_.file.agent_id(request_.agent) == mad.agent_id;
    return mad_header::kTransaction.in(mad.bytes) == mad_header::kTransaction.in(request_.packet);
  }

  void on_stray() { ++strays_; }

  void on_packet(ReceivedMad mad) {
    if (Result<> delivered = check_umad_status(mad.umad_status); !delivered) {
      return end(mad.umad_status == ETIMEDOUT ? silence(delivered.error()) : std::move(delivered.error()));
    }
    if (Result<> taken = take(std::move(mad.bytes)); !taken) {
      taken.error().message = text("{} answered: {}", request_.destination(), taken.error().message);
      end(std::move(taken.error()));
    }
  }

 private:
  // The kernel repeats the packet under one id, so that a slow reply to the first copy still counts. It is
  // given a little less than all the time, so that its report comes before the deadline.
  void send() {
    resume_at_.reset();
    const MadAnswer answer = answer_to(request_.packet);
    const int resends = answer == MadAnswer::promised && !send_once_ ? kResends : 0;
    const milliseconds wait = std::max(1ms, until(deadline_) * 19 / 20 / (1 + resends));
    Result<> sent = post(port_, request_, answer == MadAnswer::none ? 0ms : wait, resends);
    if (!sent) return end(std::move(sent.error()));
    if (answer == MadAnswer::none) end(sent_with_no_reply());
  }

  Result<> take(std::vector<std::uint8_t> packet) {
    if (packet.size() < kMadHeaderSize)
      return fail(Error("mad_bad_reply", text("{} bytes, which is less than a header", packet.size())));
    RDMASHIM_CHECK(check_is_reply(request_.packet, packet));
    const auto status = static_cast<std::uint16_t>(mad_header::kStatus.in(packet));
    const std::uint8_t number = request_.agent.management_class;
    if (Result<> good = check_mad_status(status, number); !good) {
      if ((status & kMadBusy) != 0) return pause(std::move(good.error()));
      if ((status & kMadRedirect) != 0 && !is_subnet_management(number)) return follow(packet, good.error());
      return good;
    }
    RDMASHIM_TRY(data, mad_data(packet, least_data_));
    const auto offset = static_cast<std::size_t>(data.data() - packet.data());
    outcome_ = Reply{std::move(packet), offset, data.size(), request_.to, redirects_, busy_replies_};
    return {};
  }

  // A last try with no time left for its reply would turn "busy" into "no answer".
  Result<> pause(Error busy) {
    ++busy_replies_;
    if (until(deadline_) < 2 * pause_) {
      busy.message = text("busy, to each of {} requests in {} ms", busy_replies_, timeout_.count());
      return fail(std::move(busy));
    }
    resume_at_ = Clock::now() + pause_;
    pause_ = std::min(2 * pause_, kLongestPause);
    return {};
  }

  Result<> follow(MadBytes packet, Error redirection) {
    RDMASHIM_TRY(info, mad_data(packet, class_port_info::kSize));
    Result<MadAddress> to = redirected(request_, info, port_.facts);
    if (!to || redirects_ == kMostRedirects) {
      redirection.message = to ? text("one more redirection, after {}", redirects_) : to.error().message;
      return fail(std::move(redirection));
    }
    ++redirects_;
    request_.to = *to;
    send();
    return {};
  }

  Error sent_with_no_reply() const {
    return Error("mad_sent_no_reply", text("sent to {}, no reply", request_.destination()));
  }

  // What the port's own state shows, when a packet had to leave it.
  Result<> check_way_out() {
    RDMASHIM_CHECK(port_.refresh());
    if (!request_.directed()) return port_.facts.check_configured();
    return request_.route.empty() ? Result<>() : port_.facts.check_link();
  }

  Error silence(const Error& seen) {
    Error error("mad_no_answer",
                text("no answer from {} (time-out {} ms)", request_.destination(), timeout_.count()));
    if (busy_replies_ != 0) error.message += text(", after {} busy replies", busy_replies_);
    if (strays_ != 0) error.message += text("; packets with other transaction ids: {}", strays_);
    if (request_.to.gid && is_ipv4(*request_.to.gid))
      error.remedy = "use IPv6 GIDs: the kernel drops replies that come over IPv4";
    if (answer_to(request_.packet) != MadAnswer::promised) error = sent_with_no_reply();
    if (Result<> way_out = check_way_out(); !way_out) error = std::move(way_out.error());
    error.domain = seen.domain;
    error.code = seen.code;
    return error;
  }

  OpenPort& port_;
  milliseconds timeout_;
  Clock::time_point deadline_;
  std::size_t least_data_;
  bool send_once_;
  Outgoing request_{};
  std::optional<Clock::time_point> resume_at_;  // set while pausing for a busy agent
  milliseconds pause_ = kFirstPause;
  std::uint32_t busy_replies_ = 0;
  std::uint32_t strays_ = 0;
  std::uint16_t redirects_ = 0;
  std::optional<Result<Reply>> outcome_;
};

std::optional<Clock::time_point> next_event(const std::vector<Call>& calls) {
  std::optional<Clock::time_point> next;
  for (const Call& call : calls) {
    if (!call.done() && (!next || call.next_event() < *next)) next = call.next_event();
  }
  return next;
}

// A packet that nobody awaits is most often the late reply to an earlier call.
void deliver(std::vector<Call>& calls, ReceivedMad mad) {
  const auto owner = std::ranges::find_if(calls, [&](Call& call) { return call.awaits(mad); });
  if (owner != calls.end()) return owner->on_packet(std::move(mad));
  for (Call& call : calls) call.on_stray();
}

void run(OpenPort& port, std::vector<Call>& calls) {
  while (const auto next = next_event(calls)) {
    auto received = port.file.receive(until(*next));
    if (received && *received) deliver(calls, std::move(**received));
    const Clock::time_point now = Clock::now();
    for (Call& call : calls) {
      if (!received && !call.done()) call.end(received.error());
      call.on_time(now);
    }
  }
}

Result<> make_ready(OpenPort& port, std::span<const rdmashim_mad_request> requests) {
  port.file.make_room_for_agents(requests.size());
  return std::ranges::any_of(requests, addressed_by_port) ? port.refresh() : Result<>();
}

}  // namespace

std::vector<Result<Reply>> call_all(OpenPort& port, std::span<const rdmashim_mad_request> requests) {
  std::vector<Result<Reply>> outcomes;
  if (const Result<> ready = make_ready(port, requests); !ready) {
    outcomes.assign(requests.size(), fail(ready.error()));
    return outcomes;
  }
  std::vector<Call> calls;
  calls.reserve(requests.size());
  for (const rdmashim_mad_request& request : requests) calls.emplace_back(port, request);
  run(port, calls);
  outcomes.reserve(calls.size());
  for (Call& each : calls) outcomes.push_back(each.take_outcome());
  return outcomes;
}

Result<Reply> call(OpenPort& port, const rdmashim_mad_request& request) {
  return std::move(call_all(port, {&request, 1}).front());
}

Result<> send_only(OpenPort& port, const rdmashim_mad_request& request) {
  RDMASHIM_CHECK(make_ready(port, {&request, 1}));
  RDMASHIM_TRY(outgoing, prepare(request, port.facts));
  return post(port, outgoing, 0ms, 0);
}

Result<> check_umad_status(int status) {
  if (status == 0) return {};
  Error error =
      status == ETIMEDOUT
          ? Error("mad_no_answer", "no answer")
          : Error("unexplained", text("the kernel could not deliver the MAD: {}", errno_name(status)));
  error.domain = Domain::umad_status;
  error.code = status;
  return fail(std::move(error));
}

}  // namespace rdmashim::mad
