// The main thread ends before the gate, and another works on for the milliseconds given.
// Flags: -pthread
#include "workload.h"
#include <pthread.h>

static pthread_t main_thread;
static int ms;

FRAME void work(void) { BURN(ms); }

FRAME void *survivor(void *unused) {
    pthread_join(main_thread, NULL);
    GATE(1);
    work();
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    ms = atoi(argv[1]);
    main_thread = pthread_self();
    pthread_create(&thread, NULL, survivor, NULL);
    pthread_exit(NULL);
}
