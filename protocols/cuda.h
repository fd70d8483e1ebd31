// GPU memory. docs/bulk.md describes it.
#pragma once

#include <errand/transport/cuda/cuda_memory.h>
