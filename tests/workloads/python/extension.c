// Native code that Python calls, and that calls it back.
// Flags: -shared -fPIC -pthread
#include <pthread.h>
#include "../workload.h"

FRAME void spin(int milliseconds) { BURN(milliseconds); }

FRAME void call_back(void (*callback)(int), int argument) { callback(argument); }

void *PyObject_CallFunction(void *callable, const char *format, ...);

FRAME void call_object(void *callable, int argument) { PyObject_CallFunction(callable, "i", argument); }

FRAME static void *foreign_thread(void *callback) {
    call_back(callback, 0);
    return NULL;
}

void call_in_thread(void *callback) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, foreign_thread, callback) == 0);
    pthread_join(thread, NULL);
}

// Spins while each of the places holds `junk`.
FRAME void spin_with(int milliseconds, void **places[], int count, void *junk) {
    void *saved[count];
    for (int i = 0; i < count; i++) saved[i] = *places[i], *places[i] = junk;
    spin(milliseconds);
    for (int i = 0; i < count; i++) *places[i] = saved[i];
}
