// A program with 500,000 functions, which it visits all over.
#include "workload.h"

MANY_FUNCTIONS(function_, 500000);

int main(void) {
    long n = 0;
    FOR_CPU_MS(1000) function_table[n = (n + 7919) % 500000](500000);
}
