// `Pending` and `sleep`, which calls share with the messaging API.
#pragma once

#include <errand/protocols/pending.h>
#include <errand/rpc/task.h>
