#include "report.h"

#include <sysexits.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <utility>

#include "settings.h"

namespace nic {
namespace {

constexpr std::pair<std::string_view, uint64_t Counters::*> kCounterNames[] = {
    {"contexts_opened", &Counters::contextsOpened},
    {"queue_pairs", &Counters::queuePairs},
    {"regions", &Counters::regions},
    {"pinned_bytes", &Counters::pinnedBytes},
    {"registrations", &Counters::registrations},
    {"commands", &Counters::commands},
    {"port_queries", &Counters::portQueries},
    {"windows", &Counters::windows},
    {"umems", &Counters::umems},
    {"binds", &Counters::binds},
    {"invalidations", &Counters::invalidations},
    {"relaxed_regions", &Counters::relaxedRegions},
    {"relaxed_remote_changes", &Counters::relaxedRemoteChanges},
    {"largest_registration_bytes", &Counters::largestRegistrationBytes},
    {"dma_buf_registrations", &Counters::dmaBufRegistrations},
    {"peer_memory_registrations", &Counters::peerMemoryRegistrations},
    {"traffic_class", &Counters::trafficClass},
    {"completion_vector", &Counters::completionVector},
    {"sends", &Counters::sends},
    {"writes", &Counters::writes},
    {"reads", &Counters::reads},
    {"read_bytes", &Counters::readBytes},
    {"atomics", &Counters::atomics},
    {"masked_atomics", &Counters::maskedAtomics},
    {"device_memory_sends", &Counters::deviceMemorySends},
    {"device_memory_bytes", &Counters::deviceMemoryBytes},
    {"tags", &Counters::tags},
    {"tag_appends", &Counters::tagAppends},
    {"tag_removes", &Counters::tagRemoves},
    {"tag_removes_failed", &Counters::tagRemovesFailed},
    {"tag_syncs", &Counters::tagSyncs},
    {"tag_matches", &Counters::tagMatches},
    {"tag_unexpected", &Counters::tagUnexpected},
    {"untagged_messages", &Counters::untaggedMessages},
    {"rendezvous_reads", &Counters::rendezvousReads},
    {"rendezvous_fins", &Counters::rendezvousFins},
    {"rendezvous_handed_back", &Counters::rendezvousHandedBack},
    {"completions", &Counters::completions},
    {"error_completions", &Counters::errorCompletions},
    {"scattered_32", &Counters::scattered32},
    {"scattered_64", &Counters::scattered64},
    {"cq_events", &Counters::cqEvents},
    {"rnr_naks", &Counters::rnrNaks},
    {"timeouts", &Counters::timeouts},
    {"blueflame_copies", &Counters::blueflameCopies},
    {"devx_queues", &Counters::devxQueues},
    {"devx_events", &Counters::devxEvents},
    {"cyclic_receives", &Counters::cyclicReceives},
    {"strides", &Counters::strides},
    {"fillers", &Counters::fillers},
    {"target_dscp", &Counters::targetDscp},
    {"packets_per_ack", &Counters::packetsPerAck},
    {"last_timeout_us", &Counters::lastTimeoutUs},
    {"violations", &Counters::violations},
};

// Not through stderr: a client may hold that stream's lock while it waits for the model.
void print(const char* label, const char* format, va_list arguments) {
  char text[512];
  vsnprintf(text, sizeof(text), format, arguments);
  dprintf(STDERR_FILENO, "NIC model [%d]: %s%s\n", getpid(), label, text);
}

}  // namespace

const uint64_t* Counters::find(std::string_view name) const {
  for (const auto& [known, field] : kCounterNames) {
    if (known == name) return &(this->*field);
  }
  return nullptr;
}

void trace(const char* format, ...) {
  if (defaultSettings().log < 2) return;
  va_list arguments;
  va_start(arguments, format);
  print("", format, arguments);
  va_end(arguments);
}

void explain(const char* format, ...) {
  if (defaultSettings().log < 1) return;
  va_list arguments;
  va_start(arguments, format);
  print("", format, arguments);
  va_end(arguments);
}

void violation(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print("violation: ", format, arguments);
  va_end(arguments);
  ++counters.violations;
  if (defaultSettings().countViolations == 0) _exit(EX_SOFTWARE);
}

void fatal(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print("", format, arguments);
  va_end(arguments);
  _exit(EX_CONFIG);
}

}  // namespace nic
