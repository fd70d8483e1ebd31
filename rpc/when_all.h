// `whenAll`, which calls share with the messaging API.
#pragma once

#include <errand/protocols/when_all.h>
#include <errand/rpc/pending.h>
