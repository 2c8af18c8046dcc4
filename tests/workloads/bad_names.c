// A thread name that the kernel cuts inside a character, and a function name that is not UTF-8.
#include "workload.h"
#include <sys/prctl.h>

void odd(void) __asm__("odd\xff" "name");
FRAME void odd(void) { BURN(300); }
FRAME void plain(void) { BURN(300); }

int main(void) {
    odd();
    prctl(PR_SET_NAME, "fourteen_bytes\xc3\xa9");
    plain();
}
