// A JIT in miniature, with a /tmp of its own. Its code calls back into one of two functions, so
// each sample shows which name its generated frame should have: `for_even` above `even`, and so on.
#include "../workload.h"
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

// push rbp; mov rbp, rsp; call rdi; pop rbp; ret
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
static char *page, path[64];

FRAME void even(void) { BURN(250); }
FRAME void odd(void) { BURN(250); }
FRAME void sleeper(void) { GATE(1); }

FRAME void run(int offset, void (*callback)(void)) {
    memcpy(page + offset, CODE, sizeof CODE);
    ((void (*)(void (*)(void)))(page + offset))(callback);
}

static int create(const char *name) {
    int file = open(name, O_RDWR | O_CREAT | O_TRUNC, 0644);
    CHECK(file >= 0);
    return file;
}

static void list(int map, int offset, const char *name) {
    dprintf(map, "%lx %zx %s\n", (long)(page + offset), sizeof CODE, name);
}

// Writes bytes `from` to `to` of the 80 that record the loading of this code.
static void dump(int file, int offset, const char *name, int from, int to) {
    static struct {
        uint32_t kind, size;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t vma, address, length, index;
        char name[16], code[8];
    } record;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t address = (uint64_t)(page + offset);
    record = (typeof(record)){0, sizeof record, now.tv_sec * 1000000000ULL + now.tv_nsec,
                              getpid(), getpid(), address, address, sizeof CODE};
    strcpy(record.name, name);
    CHECK(write(file, (char *)&record + from, to - from) == to - from);
}

static int start_dump(void) {
    sprintf(path, "/tmp/jit-%d.dump", getpid());
    int file = create(path);
    uint32_t header[10] = {0x4a695444, 1, 40, 62, 0, getpid()};
    CHECK(write(file, header, 40) == 40);
    CHECK(mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) != MAP_FAILED);
    return file;
}

#define MODE(name) (!strcmp(argv[1], name))

int main(int argc, char **argv) {
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(0, "/", 0, MS_REC | MS_PRIVATE, 0) == 0);
    CHECK(mount("tmpfs", "/tmp", "tmpfs", 0, 0) == 0);
    page = mmap((void *)0x700000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    int map = -1;
    if (MODE("named")) {
        list(create(path), 0, argv[2]);
    } else if (MODE("asleep")) {
        list(create(path), 0, "for_sleeper");
        run(0, sleeper);
        return 0;
    } else if (MODE("messy")) {
        map = create(path);
        dprintf(map, "junk\n\nzz 8 bad\n0x%016lx 0x8 _ZN4demo8for_even17h0123456789abcdefE\r\n", (long)page);
        dprintf(map, "%lx 8 half_writ", (long)page + 16);
    } else if (MODE("huge")) {
        FILE *out = fdopen(map = create(path), "w");
        fprintf(out, "%lx 8 for_even\n", (long)page);
        for (long n = 0; n < 2000000; n++) fprintf(out, "%lx 10 filler_%ld\n", 0x800000000 + 16 * n, n);
        fflush(out);
    } else if (MODE("symlink") || MODE("hardlink")) {
        list(create("/tmp/other"), 0, "secret");
        CHECK((MODE("symlink") ? symlink : link)("/tmp/other", path) == 0);
    } else if (MODE("fifo")) {
        CHECK(mkfifo(path, 0644) == 0);
    } else if (MODE("stranger")) {
        list(map = create(path), 0, "secret");
        CHECK(fchown(map, 65534, 65534) == 0);
    } else if (MODE("stale")) {
        list(map = create(path), 0, "secret");
        CHECK(futimens(map, (struct timespec[2]){{time(0) - 60}, {time(0) - 60}}) == 0);
    } else if (MODE("cut")) {
        map = start_dump();
        dump(map, 0, "for_even", 0, 80);
        dump(map, 16, "half_written", 0, 76);
    } else if (MODE("append") || MODE("rewrite")) {
        map = create(path);
    } else if (MODE("dump")) {
        map = start_dump();
    }
    GATE(1);

    if (MODE("append") || MODE("rewrite") || MODE("dump")) {
        for (int round = 0; round < 4; round++) {
            const char *name = round % 2 ? "for_odd" : "for_even";
            if (MODE("dump")) dump(map, 0, name, 0, 80);
            else list(MODE("rewrite") ? create(path) : map, 0, name);
            run(0, round % 2 ? odd : even);
        }
    } else {
        run(0, even);
        if (MODE("messy") || MODE("cut")) run(16, odd);
    }
    if (MODE("late")) {
        GATE(2);
        list(create(path), 0, "for_even");
    }
    GATE(3);
}
