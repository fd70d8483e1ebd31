// `whenAny`, `whenFirst` and `withTimeout`, which calls share with the messaging API.
#pragma once

#include <errand/protocols/when_any.h>
#include <errand/rpc/pending.h>
