// crowd PROCESSES STACKS TURNS: that many processes, which each go through that many distinct stacks.
// They work 5 ms at a time and pause at random, so that TURNS of them keep a core four fifths busy.
#include "workload.h"

void left(unsigned path, int levels);
void right(unsigned path, int levels);

FRAME void bottom(void) { for (int i = 0; i < 100000; i++) __asm__ volatile(""); }

#define TURN(path, levels) ((levels) == 0 ? bottom() : ((path) & 1 ? right : left)((path) >> 1, (levels) - 1))

FRAME void left(unsigned path, int levels) { TURN(path, levels); }
FRAME void right(unsigned path, int levels) { TURN(path, levels); }

int main(int argc, char **argv) {
    for (int n = atoi(argv[1]); n > 1 && fork() > 0; n--) {}
    srand48(getpid());
    for (unsigned stacks = atoi(argv[2]), n = getpid();;) {
        usleep(drand48() * 2 * 5000 * (atoi(argv[3]) / 0.8 - 1));
        FOR_CPU_MS(5) TURN(++n % stacks, 16);
    }
}
