// churn TEMPLATE FOLDER: writes, runs and deletes 2,000 programs, with a gate before each thousand
// and at the end. Program run_N is the template with its function run_0000_inner renamed to match.
#include "workload.h"
#include <fcntl.h>

static char image[1 << 20];

int main(int argc, char **argv) {
    ssize_t size = read(open(argv[1], O_RDONLY), image, sizeof image);
    char *function = memmem(image, size, "run_0000_inner", 14), name[16];
    CHECK(function && chdir(argv[2]) == 0);
    unsetenv("SLOWDOWN");
    for (int n = 0; n < 2000; n++) {
        if (n % 1000 == 0) GATE(n / 1000 + 1);
        sprintf(name, "run_%04d", n);
        memcpy(function, name, 8);
        int file = open(name, O_WRONLY | O_CREAT | O_EXCL, 0755);
        CHECK(write(file, image, size) == size && close(file) == 0);
        if (fork() == 0) CHECK(execle(name, name, "3", NULL, (char *[]){NULL}) == 0);
        CHECK(wait(NULL) > 0 && unlink(name) == 0);
    }
    GATE(3);
}
