// Burns in a function that exists only in the debug information.
// Flags: -g
#include "workload.h"

static inline __attribute__((always_inline)) void folded_in(void) {
    BURN(500);  // The hot line.
}

FRAME static void caller(void) {
    folded_in();  // The inlined call.
}

int main(void) {
    caller();  // The real call.
}
