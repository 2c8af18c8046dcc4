// Stripped, the nearest symbol before the hot code is `marker`, which has no size.
// Flags: -s -rdynamic -fno-toplevel-reorder
#include "workload.h"

__asm__(".text\n.globl marker\n.type marker, @function\nmarker: ret\n");

FRAME static void hot(void) { BURN(500); }

int main(void) { hot(); }
