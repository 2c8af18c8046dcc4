// A program that has Python as a library. Its first argument is the library; the rest are Python's.
#include <dlfcn.h>
#include "../workload.h"

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    CHECK(library);
    int (*run)(int, char **) = dlsym(library, "Py_BytesMain");
    return run(count - 2, arguments + 2);
}
