// Threads that stay where they are: one spins, three sleep, and the main one waits at the gate.
// With an argument, the main thread then ends and the others run on.
// Flags: -g -pthread
#include "../workload.h"
#include <pthread.h>

static pthread_barrier_t ready;

FRAME void spin(void) { for (;;) __asm__ volatile(""); }

FRAME void rest(void) { pause(); abort(); }

FRAME void *busy(void *name) {
    pthread_setname_np(pthread_self(), name);
    pthread_barrier_wait(&ready);
    spin();
    return NULL;
}

FRAME void *idle(void *name) {
    pthread_setname_np(pthread_self(), name);
    pthread_barrier_wait(&ready);
    rest();
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_barrier_init(&ready, NULL, 5);
    pthread_create(&thread, NULL, busy, "busy\033[2J");
    for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, idle, "idle");
    pthread_barrier_wait(&ready);
    GATE(1);
    if (argc > 1) pthread_exit(NULL);
}
