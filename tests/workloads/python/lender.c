// Runs Python on a thread state that another thread has made, as application servers do.
// Flags: -shared -fPIC -pthread
#include <pthread.h>
#include "../workload.h"

void *PyInterpreterState_Main(void), *PyThreadState_New(void *), *PyEval_SaveThread(void);
void *PyObject_CallObject(void *, void *), PyEval_RestoreThread(void *);

static void *state;

FRAME static void *borrower(void *callable) {
    PyEval_RestoreThread(state);
    PyObject_CallObject(callable, NULL);
    return PyEval_SaveThread();
}

void lend(void *callable) {
    pthread_t thread;
    state = PyThreadState_New(PyInterpreterState_Main());
    void *own = PyEval_SaveThread();
    CHECK(pthread_create(&thread, NULL, borrower, callable) == 0);
    pthread_join(thread, NULL);
    PyEval_RestoreThread(own);
}
