#pragma once

#include <errand/transport/memory/memory_kind.h>
