// In each round, `leak` keeps 4 MiB in small blocks, and `scratch` takes ten times that and frees it.
#include "../workload.h"

#define ROUNDS 8
#define BLOCK 4096
#define LEAK (4 << 20)

static void *volatile last;

FRAME void leak(void) {
    for (int i = 0; i < LEAK / BLOCK; i++)
        last = memset(malloc(BLOCK), 1, BLOCK);
}

FRAME void scratch(void) {
    last = memset(malloc(10 * LEAK), 1, 10 * LEAK);
    free(last);
}

int main(void) {
    GATE(1);
    for (int round = 0; round < ROUNDS; round++) {
        scratch();
        leak();
    }
    GATE(2);
}
