// tree MS: takes 65,536 paths through 16 levels of left and right. Path N ends in leaf_N, where
// the first turn is the highest bit of N, and right is 1.
#include "workload.h"

MANY_FUNCTIONS(leaf_, 65536);

void left(unsigned path, int levels);
void right(unsigned path, int levels);

#define TURN(path, levels) \
    ((levels) == 0 ? leaf_table[path](100000) \
                   : ((path) >> ((levels) - 1) & 1 ? right : left)(path, (levels) - 1))

FRAME void left(unsigned path, int levels) { TURN(path, levels); }
FRAME void right(unsigned path, int levels) { TURN(path, levels); }

int main(int argc, char **argv) {
    unsigned short path = 0;
    GATE(1);
    FOR_CPU_MS(atoi(argv[1])) for (int i = 0; i < 16; i++) {
        path += 40503;  // Odd, so every path comes up before any repeats.
        TURN(path, 16);
    }
}
