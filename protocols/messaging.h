// All of the messaging API: workers, endpoints, active messages and tags. docs/messaging.md describes it.
#pragma once

#include <errand/protocols/remote_memory.h>
#include <errand/protocols/worker.h>
