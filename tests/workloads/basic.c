// basic MS [COMMAND...]: burns in main;outer;inner, then becomes the command.
#include "workload.h"

#ifndef INNER
#define INNER inner
#endif
#ifndef PADDING
#define PADDING 8
#endif

FRAME void INNER(int ms) {
    volatile char padding[PADDING];
    padding[0] = 0;
    BURN(ms);
}

FRAME void outer(int ms) { INNER(ms); }

int main(int argc, char **argv) {
    GATE(1);
    outer(atoi(argv[1]));
    if (argc > 2) CHECK(execv(argv[2], argv + 2) == 0);
}
