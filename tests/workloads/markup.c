// One of each thing that the viewer shows: a name that is markup, recursion, an inlined call,
// time in the kernel, and a sleep.
// Flags: -g
#include <fcntl.h>
#include "workload.h"

FRAME void hostile(void) __asm__("\"</script><img src=x onerror=alert(1)>\"");
FRAME void hostile(void) { BURN(600); }

static inline __attribute__((always_inline)) void folded_in(void) { BURN(300); }

FRAME void descend(int depth) {
    if (depth) descend(depth - 1);
    else folded_in();
}

FRAME void read_zeros(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    FOR_CPU_MS(100) CHECK(read(zeros, buffer, sizeof buffer) > 0);
}

FRAME void doze(void) { usleep(400000); }

int main(void) {
    GATE(1);
    hostile();
    descend(5);
    read_zeros();
    doze();
}
