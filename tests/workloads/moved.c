// Copies the 2 MiB of its code that hold `inner` into anonymous memory at the same addresses.
#include <stdint.h>
#include <sys/mman.h>
#include "workload.h"

#define HUGE_PAGE (2 << 20)

__asm__(".section .text.sorted.0, \"ax\"\n.skip 2 << 20, 0xcc\n.section .text.sorted.2, \"ax\"\n.skip 2 << 20, 0xcc\n.text");

FRAME __attribute__((section(".text.sorted.1"))) void inner(void) { BURN(400); }

FRAME void outer(void) { inner(); }

int main(void) {
    void *start = (void *)((uintptr_t)inner & -HUGE_PAGE), *copy = malloc(HUGE_PAGE);
    memcpy(copy, start, HUGE_PAGE);
    CHECK(mmap(start, HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start);
    madvise(start, HUGE_PAGE, MADV_HUGEPAGE);
    memcpy(start, copy, HUGE_PAGE);
    CHECK(mprotect(start, HUGE_PAGE, PROT_READ | PROT_EXEC) == 0);
    GATE(1);
    outer();
}
