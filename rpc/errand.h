// All of the RPC API but the loop drivers. Generated headers include it.
#pragma once

#include <errand/rpc/node.h>
#include <errand/rpc/promise.h>
#include <errand/rpc/when_all.h>
