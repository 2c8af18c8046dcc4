// Generated code with the frames of HHVM's, and a perf map in its form, in a /tmp of its own.
// HHVM links its frames by rbp, but they lie on a stack of its own, far from the one in rsp.
#include "../workload.h"
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>

// push rbp; mov rbp, rsi; again: dec rdi; jnz again; pop rbp; ret
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xf5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
static const char *const NAMES[] = {
    "PHP::/srv/cart.hack::Shop\\Cart::total",
    "PHP::/srv/cart.hack::Shop\\Cart::total$prologue",
    "PHP::/srv/cart.hack::Closure$Shop\\Cart::total#2::__invoke",
    "HHVM::freeLocalsHelpers",
    "\"HHVM::pcre_jit::^secret\"",
};

int main(void) {
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(0, "/", 0, MS_REC | MS_PRIVATE, 0) == 0);
    CHECK(mount("tmpfs", "/tmp", "tmpfs", 0, 0) == 0);
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    int map = open(path, O_WRONLY | O_CREAT, 0644), count = sizeof NAMES / sizeof *NAMES;
    for (int n = 0; n < count; n++) {
        memcpy(page + 16 * n, CODE, sizeof CODE);
        dprintf(map, "%lx %zx %s\n", (long)(page + 16 * n), sizeof CODE, NAMES[n]);
    }
    void *frame = calloc(4, sizeof(long));
    GATE(1);
    for (int n = 0; n < count; n++) FOR_CPU_MS(120) ((void (*)(long, void *))(page + 16 * n))(300000, frame);
    GATE(2);
}
