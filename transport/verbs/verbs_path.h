#pragma once

namespace errand::detail {

struct DataPathKind;

/// The portable data path: RC queue pairs, through libibverbs' own posting and polling.
const DataPathKind& verbsDataPath();

}  // namespace errand::detail
