// loader many|swap|flood LIBRARY...: runs code from libraries that it loads with dlopen.
#include "workload.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

typedef void Run(int ms);

static Run *load(const char *path, void **library) {
    CHECK(*library = dlopen(path, RTLD_NOW));
    return (Run *)dlsym(*library, "run");
}

// The depth of this recursion tells the test which library ought to be at the end of it.
FRAME void step(int depth, Run *run, int ms) {
    if (depth > 1) step(depth - 1, run, ms);
    else run(ms);
}

// Keeps every library loaded. Library N runs under N % 16 + 1 steps.
FRAME void many(char **paths) {
    void *library;
    for (int n = 0; paths[n]; n++) step(n % 16 + 1, load(paths[n], &library), 3);
}

// Loads each library where the one before it was. Library N runs under N + 1 steps.
FRAME void swap(char **paths) {
    Dl_info first = {0}, this;
    for (int round = 0; round < 5; round++) {
        for (int n = 0; paths[n]; n++) {
            void *library;
            Run *run = load(paths[n], &library);
            dladdr(run, &this);
            if (!first.dli_fbase) first = this;
            CHECK(this.dli_fbase == first.dli_fbase);
            step(n + 1, run, 60);
            dlclose(library);
        }
    }
}

// Swaps two libraries in the midst of more mapping events than a small buffer holds.
FRAME void flood(char **paths) {
    void *library;
    Run *run = load(paths[0], &library);
    int file = open(paths[0], O_RDONLY);
    GATE(1);
    step(1, run, 200);
    GATE(2);
    for (int i = 0; i < 100000; i++)
        munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0), 4096);
    dlclose(library);
    run = load(paths[1], &library);
    GATE(3);
    step(2, run, 1500);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "many")) many(argv + 2);
    if (!strcmp(argv[1], "swap")) swap(argv + 2);
    if (!strcmp(argv[1], "flood")) flood(argv + 2);
}
