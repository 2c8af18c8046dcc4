// What the C and C++ workloads share. These are macros so that they add no frames.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// A function that keeps its own name and its own frame.
#define FRAME __attribute__((noipa))

#define CHECK(condition) do { if (!(condition)) { perror(#condition); exit(1); } } while (0)

#define CPU_MICROSECONDS() ({                        \
    struct timespec now_;                            \
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now_);   \
    now_.tv_sec * 1000000LL + now_.tv_nsec / 1000;   \
})

// Repeats the next statement for this much CPU time, however busy the machine is.
// An emulated machine is sampled less often, and sets SLOWDOWN to make up for it.
#define FOR_CPU_MS(ms)                                                                   \
    for (long long end_ = CPU_MICROSECONDS()                                             \
             + (ms) * 1000LL * (getenv("SLOWDOWN") ? atoi(getenv("SLOWDOWN")) : 1);      \
         CPU_MICROSECONDS() < end_;)

#define BURN(ms) FOR_CPU_MS(ms) for (int i_ = 0; i_ < 300000; i_++) __asm__ volatile("")

// If the test has set GATED, says "gate N" and waits for it to answer.
#define GATE(n) do {                                                   \
    char answer_;                                                      \
    if (getenv("GATED")) {                                             \
        dprintf(1, "gate %d\n", n);                                    \
        CHECK(read(0, &answer_, 1) == 1);                              \
    }                                                                  \
} while (0)

// Defines PREFIX0, PREFIX1... and the array PREFIXtable. Each counts its argument down to zero.
#define MANY_FUNCTIONS(prefix, count)                                                    \
    extern void (*const prefix##table[])(long);                                          \
    __asm__(".altmacro\n"                                                                \
            ".macro define_one n\n"                                                      \
            ".text\n.type " #prefix "\\n, @function\n" #prefix "\\n:\n.cfi_startproc\n"  \
            "push %rbx\n.cfi_def_cfa_offset 16\n"                                        \
            "1: dec %rdi\njnz 1b\n"                                                      \
            "pop %rbx\n.cfi_def_cfa_offset 8\nret\n.cfi_endproc\n"                       \
            ".size " #prefix "\\n, . - " #prefix "\\n\n"                                 \
            ".data\n.quad " #prefix "\\n\n"                                              \
            ".endm\n"                                                                    \
            ".data\n.balign 8\n" #prefix "table:\n"                                      \
            ".set next, 0\n.rept " #count "\ndefine_one %next\n.set next, next + 1\n.endr\n" \
            ".noaltmacro\n.text\n")
