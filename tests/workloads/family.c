// A thread from before the gate, then a later thread, a child and a grandchild that never exec.
// Flags: -pthread
#include "workload.h"
#include <pthread.h>

#define MS 200
static pthread_barrier_t start;

FRAME void early_work(void) { BURN(MS); }
FRAME void late_work(void) { BURN(MS); }
FRAME void child_work(void) { BURN(MS); }
FRAME void grandchild_work(void) { BURN(MS); }

FRAME void *early_thread(void *unused) {
    pthread_setname_np(pthread_self(), "early");
    pthread_barrier_wait(&start);
    early_work();
    return NULL;
}

FRAME void *late_thread(void *unused) {
    pthread_setname_np(pthread_self(), "late");
    late_work();
    return NULL;
}

FRAME void descendants(void) {
    if (fork() == 0) {
        if (fork() == 0) grandchild_work();
        else child_work();
        wait(NULL);
        _exit(0);
    }
    wait(NULL);
}

int main(void) {
    pthread_t early, late;
    pthread_barrier_init(&start, NULL, 2);
    pthread_create(&early, NULL, early_thread, NULL);
    GATE(1);
    pthread_barrier_wait(&start);
    pthread_create(&late, NULL, late_thread, NULL);
    pthread_join(early, NULL);
    pthread_join(late, NULL);
    descendants();
}
