// deep DEPTH MS: burns in main;descend (DEPTH times);bottom.
#include "workload.h"

FRAME void bottom(int ms) { BURN(ms); }

FRAME void descend(int depth, int ms) {
    if (depth > 1) descend(depth - 1, ms);
    else bottom(ms);
}

int main(int argc, char **argv) {
    GATE(1);
    descend(atoi(argv[1]), atoi(argv[2]));
}
