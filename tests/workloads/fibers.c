// Runs a loop on a stack of its own, which is full of frames that once were real.
// The argument says how the stack is started.
#include "workload.h"
#include <stdint.h>
#include <sys/mman.h>
#include <ucontext.h>

#define STACK_BYTES (1 << 16)

#ifdef __aarch64__
#define PLANT "mov sp, %0; mov x30, %1; mov x16, %2; br x16"
#define PLANTED_IN "x16", "x30"
#define CALL_AND_TRAP "blr x16\nbrk #1\n"
#define JUMP(top, function) __asm__ volatile("mov sp, %0; mov x16, %1; b trampoline" ::"r"(top), "r"(function) : "x16")
#define RETURNS_TO(context) ((context).uc_mcontext.regs[30])
#else
#define PLANT "mov %0, %%rsp; push %1; jmp *%2"
#define PLANTED_IN "memory"
#define CALL_AND_TRAP "call *%rax\nud2\n"
#define JUMP(top, function) __asm__ volatile("mov %0, %%rsp; jmp trampoline" ::"r"(top), "a"(function))
#define RETURNS_TO(context) (*(uintptr_t *)(context).uc_mcontext.gregs[REG_RSP])
#endif

static ucontext_t scheduler, fiber;
static char *stack;

FRAME void crunch(void) { BURN(400); }

FRAME void fiber_main(void) {
    crunch();
    exit(0);
}

FRAME void pong(void) {
    for (;;) swapcontext(&fiber, &scheduler);
}

FRAME void ping(void) {
    FOR_CPU_MS(600) for (int i = 0; i < 1000; i++) swapcontext(&scheduler, &fiber);
}

// Fills the stack with return addresses.
FRAME void stale(void) {
    void **words = (void **)stack;
    for (int i = 0; i < 2 * STACK_BYTES / 8; i++) words[i] = __builtin_return_address(0);
}

FRAME void long_gone(void) { stale(); }

// Starts `fiber_main` as if it had been called from `address`.
FRAME void plant(uintptr_t address) {
    __asm__ volatile(PLANT ::"r"(stack + STACK_BYTES), "r"(address), "r"(fiber_main) : PLANTED_IN);
}

void trampoline(void);
__asm__(".text\n.type trampoline, @function\ntrampoline:\n.cfi_startproc\n"
        CALL_AND_TRAP ".cfi_endproc\n.size trampoline, . - trampoline");

FRAME __attribute__((aligned(16))) void on_return(void) { abort(); }

int main(int count, char **arguments) {
    const char *how = arguments[1];
    CHECK(count == 2 && (stack = malloc(2 * STACK_BYTES)));
    long_gone();
    GATE(1);
    if (!strcmp(how, "zero")) plant(0);
    if (!strcmp(how, "poison")) plant(0xdeaddeaddeaddead);
    if (!strcmp(how, "function")) plant((uintptr_t)on_return);
    if (!strcmp(how, "trampoline")) JUMP(stack + STACK_BYTES, fiber_main);
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&fiber, strcmp(how, "switches") ? fiber_main : pong, 0);
    if (!strcmp(how, "unmapped")) {
        // The code that the fiber would return to has never run, so it need not be resident.
        long page = getpagesize();
        CHECK(madvise((void *)(RETURNS_TO(fiber) & -page), page, MADV_DONTNEED) == 0);
    }
    ping();
}
