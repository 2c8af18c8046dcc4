// crowd PROCESSES STACKS: that many busy processes, which each go through that many distinct stacks.
#include "workload.h"

void left(unsigned path, int levels);
void right(unsigned path, int levels);

FRAME void bottom(void) { for (int i = 0; i < 100000; i++) __asm__ volatile(""); }

#define TURN(path, levels) ((levels) == 0 ? bottom() : ((path) & 1 ? right : left)((path) >> 1, (levels) - 1))

FRAME void left(unsigned path, int levels) { TURN(path, levels); }
FRAME void right(unsigned path, int levels) { TURN(path, levels); }

int main(int argc, char **argv) {
    // They would starve whoever measures them.
    CHECK(nice(19) != -1);
    for (int n = atoi(argv[1]); n > 1 && fork() > 0; n--) {}
    for (unsigned stacks = atoi(argv[2]), n = getpid();; n++) TURN(n % stacks, 16);
}
