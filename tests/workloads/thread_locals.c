// Three threads, of which two set a thread-local and a pthread key. With HOLDER, this has the
// variables. With HOST, it has `main`, and loads the holder that its argument names.
// Flags: -pthread
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#ifdef HOLDER
#ifndef PADDING
#define PADDING 21
#endif
__thread char before[PADDING] = {1};
__thread uint64_t counter;
__thread char after[3];
pthread_key_t key;

// glibc keeps its first 32 keys apart from the rest.
__attribute__((constructor)) static void make_key(void) {
    for (int i = 0; i < 40; i++) pthread_key_create(&key, NULL);
}

uint64_t *use(uint64_t value) {
    counter = value;
    after[0] = before[0]++;
    pthread_setspecific(key, (void *)value);
    return &counter;
}
#endif

#ifdef HOST
static uint64_t *(*use_it)(uint64_t);
static pthread_barrier_t loaded;

static void *report(void *value) {
    pthread_barrier_wait(&loaded);
    uint64_t *address = value ? use_it((uint64_t)value) : NULL;
    printf("thread %lu %lu %lu\n", (uint64_t)value, (uint64_t)__builtin_thread_pointer(), (uint64_t)address);
    fflush(stdout);
    for (;;) pause();
}

int main(int count, char **arguments) {
    pthread_t thread;
    pthread_barrier_init(&loaded, NULL, 3);
    pthread_create(&thread, NULL, report, (void *)0);
    pthread_create(&thread, NULL, report, (void *)7);
    use_it = dlsym(dlopen(count > 1 ? arguments[1] : NULL, RTLD_NOW), "use");
    report((void *)9);
}
#endif
