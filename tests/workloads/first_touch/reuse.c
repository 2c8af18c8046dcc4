// Usage: PATTERN SIZE. `leak` keeps 64 MiB in objects of SIZE bytes, and `scratch` keeps nothing.
// "alone" has no scratch. "beside" takes and frees 10 MiB before each MiB that leaks. "after" takes
// and frees 64 MiB once, before the leak. Then it says "done", and waits for a line.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB (1 << 20)

static size_t size;
void *held[64 * 1024], *taken[64 * 1024];
size_t count;

__attribute__((noinline)) void scratch(size_t bytes) {
    for (size_t n = 0; n < bytes / size; n++) taken[n] = memset(malloc(size), 1, size);
    for (size_t n = 0; n < bytes / size; n++) free(taken[n]);
}

__attribute__((noinline)) void leak(size_t bytes) {
    for (size_t n = 0; n < bytes / size; n++) held[count++] = memset(malloc(size), 1, size);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    size = atol(argv[2]);
    if (!strcmp(argv[1], "after")) scratch(64 * MIB);
    for (int round = 0; round < 64; round++) {
        if (!strcmp(argv[1], "beside")) scratch(10 * MIB);
        leak(MIB);
    }
    puts("done");
    fflush(stdout);
    getchar();
}
