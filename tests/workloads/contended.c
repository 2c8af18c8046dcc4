// Threads that keep each other from one mutex.
// Flags: -g -pthread
#include "workload.h"
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// Starts a thread, and returns once it sleeps at the mutex.
static pthread_t queue_up(void *(*function)(void *)) {
    volatile pid_t id = 0;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, function, (void *)&id) == 0);
    for (int call = 0; call != 202; usleep(1000)) {
        char path[64];
        snprintf(path, sizeof path, "/proc/self/task/%d/syscall", id);
        FILE *file = fopen(path, "r");
        if (file) fscanf(file, "%d", &call), fclose(file);
    }
    return thread;
}

FRAME void hold_asleep(void) { usleep(800000); }

FRAME void hold_busy(void) { BURN(500); }

FRAME void *second(void *id) {
    *(volatile pid_t *)id = gettid();
    pthread_mutex_lock(&lock);
    hold_busy();
    pthread_mutex_unlock(&lock);
    return NULL;
}

// It does not run while the mutex passes from the main thread to the second.
FRAME void *last(void *id) {
    *(volatile pid_t *)id = gettid();
    struct timespec from, to;
    clock_gettime(CLOCK_MONOTONIC, &from);
    pthread_mutex_lock(&lock);
    clock_gettime(CLOCK_MONOTONIC, &to);
    pthread_mutex_unlock(&lock);
    printf("waited %ld\n", (to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec);
    return NULL;
}

FRAME void inside(void) { for (int i = 0; i < 600000; i++) __asm__ volatile(""); usleep(100); }

FRAME void outside(void) { for (int i = 0; i < 600000; i++) __asm__ volatile(""); usleep(100); }

// It has the mutex for much less than the time between two samples.
FRAME void *take_turns(void *unused) {
    FOR_CPU_MS(250) {
        pthread_mutex_lock(&lock);
        inside();
        pthread_mutex_unlock(&lock);
        outside();
    }
    return unused;
}

int main(int count, char **arguments) {
    pthread_t threads[4];
    if (strcmp(arguments[count - 1], "turns") == 0) {
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, take_turns, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        return 0;
    }
    pthread_mutex_lock(&lock);
    threads[0] = queue_up(second), threads[1] = queue_up(last);
    hold_asleep();
    pthread_mutex_unlock(&lock);
    pthread_join(threads[0], NULL), pthread_join(threads[1], NULL);
}
