// Runs a loop on a fiber of Boost.Context, and yields now and then.
// Flags: -Wl,--no-as-needed -lboost_context
#include <boost/context/fiber.hpp>
#include "workload.h"

namespace context = boost::context;

FRAME void crunch() { BURN(1); }

FRAME context::fiber fiber_main(context::fiber &&scheduler) {
    for (;;) {
        crunch();
        scheduler = std::move(scheduler).resume();
    }
}

int main() {
    context::fiber fiber{fiber_main};
    GATE(1);
    FOR_CPU_MS(500) fiber = std::move(fiber).resume();
    _exit(0);
}
