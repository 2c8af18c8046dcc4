// A 32-bit program that divides a fixed amount of work between itself and the kernel.
// It does without libc, so that no 32-bit libraries are needed.
// Flags: -m32 -static -nostdlib -ffreestanding -fno-pie -no-pie -fno-stack-protector

enum { EXIT = 1, READ = 3, OPEN = 5, CLOCK_GETTIME = 265, THREAD_CPU_CLOCK = 3 };
static char buffer[1 << 20];

static long call(long number, long a, long b, long c) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
    return number;
}

void _start(void) {
    long zero = call(OPEN, (long)"/dev/zero", 0, 0), used[2] = {0, 0};
    while (used[0] < 1) {
        for (int i = 0; i < 100000; i++) __asm__ volatile("");
        call(READ, zero, (long)buffer, sizeof buffer);
        call(CLOCK_GETTIME, THREAD_CPU_CLOCK, (long)used, 0);
    }
    call(EXIT, 0, 0, 0);
}
