// awkward PLACE: spends its time in a place where stacks are hard to walk.
// Flags: -fno-builtin -Wl,-z,lazy
#include "workload.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

#define MS 700
static char buffer[1 << 20];
static volatile sig_atomic_t handled;

FRAME void in_kernel(void) {
    int zero = open("/dev/zero", O_RDONLY);
    FOR_CPU_MS(MS) for (int i = 0; i < 10; i++) CHECK(read(zero, buffer, sizeof buffer) > 0);
}

FRAME void handler(int signal) {
    BURN(MS);
    handled = 1;
}

FRAME void interrupted(void) {
    while (!handled) {}
}

FRAME void in_signal(void) {
    // The timer counts user time, so it cannot fire before the loop is reached.
    struct itimerval soon = {.it_value.tv_usec = 50000};
    signal(SIGVTALRM, handler);
    setitimer(ITIMER_VIRTUAL, &soon, NULL);
    interrupted();
}

FRAME void in_plt(void) {
    FOR_CPU_MS(MS) for (long i = 0; i < 100000; i++) {
        long result = labs(i);
        __asm__ volatile("" : : "r"(result));
    }
}

FRAME void in_vdso(void) {
    struct timespec now;
    FOR_CPU_MS(MS) for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

FRAME void only_prologue(void) {
#ifdef __aarch64__
    __asm__ volatile("" ::: "x19", "x20", "x21", "x22", "x23", "x24", "x29", "x30");
#else
    __asm__ volatile("" ::: "rbx", "rbp", "r12", "r13", "r14", "r15");
#endif
}

FRAME void in_prologue(void) {
    FOR_CPU_MS(MS) for (int i = 0; i < 100000; i++) only_prologue();
}

FRAME void in_assembly(void) {
    FOR_CPU_MS(MS) for (int i = 0; i < 10; i++) {
        memset(buffer, 'x', sizeof buffer - 1);
        memmove(buffer, buffer + 1, strlen(buffer) / 2);
    }
}

FRAME void called_back(void) { BURN(MS); }

// Calls generated code that keeps a frame pointer, as a JIT compiler's does.
FRAME void in_anonymous(void) {
#ifdef __aarch64__
    // stp x29, x30, [sp, #-16]!; mov x29, sp; sub sp, sp, #64; blr x0; mov sp, x29; ldp x29, x30, [sp], #16; ret
    static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd10103ff, 0xd63f0000, 0x910003bf, 0xa8c17bfd, 0xd65f03c0};
#else
    // push %rbp; mov %rsp,%rbp; sub $64,%rsp; call *%rdi; leave; ret
    static const char code[] = "\x55\x48\x89\xe5\x48\x83\xec\x40\xff\xd7\xc9\xc3";
#endif
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
    ((void (*)(void (*)(void)))page)(called_back);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "kernel")) in_kernel();
    if (!strcmp(argv[1], "signal")) in_signal();
    if (!strcmp(argv[1], "plt")) in_plt();
    if (!strcmp(argv[1], "vdso")) in_vdso();
    if (!strcmp(argv[1], "prologue")) in_prologue();
    if (!strcmp(argv[1], "assembly")) in_assembly();
    if (!strcmp(argv[1], "anonymous")) in_anonymous();
}
