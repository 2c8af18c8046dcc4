// Generates a function that keeps no frame pointer, and says how to unwind it or does not.
// Flags: -shared -fPIC -Wl,--no-as-needed -lgcc_s
#include <stdint.h>
#include <sys/mman.h>
#include "workload.h"

void __register_frame(void *);

// void (long rounds, void (*callback)(void)), with 24 bytes of frame. It counts down, then calls.
static const unsigned char CODE[] = {
    0x55,                         // push rbp
    0x48, 0x83, 0xec, 0x10,       // sub rsp, 16
    0x31, 0xed,                   // xor ebp, ebp
    0x48, 0xff, 0xcf, 0x75, 0xfb, // 1: dec rdi; jnz 1b
    0x48, 0x85, 0xf6, 0x74, 0x02, // test rsi, rsi; jz 2f
    0xff, 0xd6,                   // call rsi
    0x90,                         // 2: nop
    0x48, 0x83, 0xc4, 0x10,       // add rsp, 16
    0x5d, 0xc3,                   // pop rbp; ret
};

static struct __attribute__((packed, aligned(8))) {
    unsigned char cie[24];
    uint32_t length, cie_distance;
    void *start;
    uint64_t size;
    unsigned char rules[16];
    uint32_t end;
} frames = {
    {20, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1},
    36, 28, NULL, sizeof CODE,
    {0x41, 0x0e, 16, 0x86, 2, 0x44, 0x0e, 32, 0x53, 0x0e, 16, 0x41, 0x0e, 8},
};

// With `keeps_rbp`, the register stays what the caller had in it.
void *generate(int keeps_rbp, int registers) {
    unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(code != MAP_FAILED);
    memcpy(code, CODE, sizeof CODE);
    if (keeps_rbp) code[5] = code[6] = 0x90;
    if (registers) frames.start = code, __register_frame(&frames);
    return code;
}

#define WITH_FRAME_POINTER FRAME __attribute__((optimize("no-omit-frame-pointer")))

WITH_FRAME_POINTER static void call_kernel(void (*kernel)(long, void *), long rounds) {
    kernel(rounds, NULL);
    __asm__ volatile("");
}

// Following the frame pointer from the generated code leads here, past `call_kernel`.
WITH_FRAME_POINTER void launch(void *kernel, long rounds) {
    call_kernel(kernel, rounds);
    __asm__ volatile("");
}

// Calls back with a frame pointer that Python's own code, which has none, may leave in place.
WITH_FRAME_POINTER void call_framed(void (*kernel)(long, void *), long rounds, void *callback) {
    kernel(rounds, callback);
    __asm__ volatile("");
}
