// All of the messaging API: workers, endpoints, active messages, tags and remote memory.
#pragma once

#include <errand/protocols/remote_memory.h>
#include <errand/protocols/when_all.h>
#include <errand/protocols/worker.h>
#include <errand/transport/base/units.h>
