// Spends three quarters of its CPU time in one function, and prints the total in microseconds.
#include "workload.h"

FRAME void three_parts(void) { BURN(150); }
FRAME void one_part(void) { BURN(50); }

int main(void) {
    for (int round = 0; round < 10; round++) {
        three_parts();
        one_part();
    }
    printf("%lld\n", CPU_MICROSECONDS());
}
