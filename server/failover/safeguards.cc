#include "server/failover/safeguards.h"

namespace embank::failover {

bool Keeps(Safeguard /*safeguard*/) { return true; }

}  // namespace embank::failover
