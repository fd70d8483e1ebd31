// What the admin port answers.
#pragma once

#include <errand/rpc/admin/collector.h>

#include <string>
#include <string_view>

namespace errand::detail {

struct AdminPage {
  std::string_view status = "200 OK";
  std::string_view contentType = "text/plain; charset=utf-8";
  std::string body;
};

AdminPage homePage();
/// It fails once a member has not answered for `patience`.
AdminPage livenessPage(const std::vector<NodeReport>& reports, Duration patience);
AdminPage readinessPage(const std::vector<NodeReport>& reports, Duration patience);
AdminPage metricsPage(const std::vector<NodeReport>& reports, bool showPeers);
/// The JSON that the home page shows.
AdminPage statusPage(const std::vector<NodeReport>& reports, Duration patience, bool showPeers);

}  // namespace errand::detail
