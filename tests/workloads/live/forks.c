// A forking server: each of its workers lives for a few milliseconds.
#include "../workload.h"

FRAME void serve(void) { BURN(5); }

int main(void) {
    GATE(1);
    for (int i = 0; i < 40; i++) {
        if (fork() == 0) {
            serve();
            _exit(0);
        }
        wait(NULL);
    }
    GATE(2);
}
