// The RPC API, less the loop drivers and the tools for threads. Generated headers include it.
#pragma once

#include <errand/rpc/bytes.h>
#include <errand/rpc/node.h>
#include <errand/rpc/promise.h>
#include <errand/rpc/sync.h>
#include <errand/rpc/when_all.h>
#include <errand/rpc/when_any.h>
#include <errand/transport/base/units.h>
