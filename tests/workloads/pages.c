// Takes memory in each of the ways that the kernel has. A function that holds any holds 32 MiB.
// Flags: -g
#include "workload.h"
#include <fcntl.h>
#include <sys/mman.h>

#define MIB (1L << 20)
#define SIZE (32 * MIB)
#define PAGE 4096
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

#define WRITE(start, size) for (long at_ = 0; at_ < (size); at_ += PAGE) ((volatile char *)(start))[at_] = 1
#define READ(start, size) for (long at_ = 0; at_ < (size); at_ += PAGE) ((volatile char *)(start))[at_]

static char *map(long size, int flags, int file) {
    char *start = mmap(0, size, PROT_READ | PROT_WRITE, flags, file, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static char *small(long size) {
    char *start = map(size, PRIVATE, -1);
    madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

static char *huge(void) {
    char *start = (char *)(((long)map(SIZE + 2 * MIB, PRIVATE, -1) + 2 * MIB - 1) & -(2 * MIB));
    madvise(start, SIZE, MADV_HUGEPAGE);
    return start;
}

static int cached_file(void) {
    static char block[PAGE];
    int file = open(getenv("FOLDER"), O_TMPFILE | O_RDWR, 0600);
    for (int i = 0; i < SIZE / PAGE; i++) CHECK(write(file, block, PAGE) == PAGE);
    return file;
}

FRAME void written(char *start) { WRITE(start, SIZE); }
FRAME void given_back(char *start) { WRITE(start, SIZE); madvise(start, SIZE, MADV_DONTNEED); }
FRAME void unmapped(char *start) { WRITE(start, SIZE); munmap(start, SIZE); }
FRAME void only_read(char *start) { READ(start, SIZE); }
FRAME void written_after_reading(char *start) { WRITE(start, SIZE); }
FRAME void in_huge_pages(char *start) { WRITE(start, SIZE); }
FRAME void file_read(char *start) { READ(start, SIZE); }
FRAME void file_copied(char *start) { WRITE(start, SIZE); }
FRAME void shared(char *start) { WRITE(start, SIZE); }
FRAME void moved(char *start) { WRITE(start, SIZE); }
FRAME void moved_to_a_place(char *start) { WRITE(start, SIZE); }
FRAME void moved_and_freed(char *start) { WRITE(start, SIZE); }
FRAME void in_its_place(char *start) { WRITE(start, SIZE); }
FRAME void written_again(char *start) { WRITE(start, SIZE); }
FRAME void before_the_fork(char *start) { WRITE(start, SIZE); }
FRAME void at_the_peak(char *start) { WRITE(start, SIZE); }
FRAME void in_child(char *start) { WRITE(start, SIZE); }

FRAME void scattered_in_huge_pages(char *start) {
    for (long i = 0; i < SIZE / PAGE; i++) ((volatile char *)start)[(i * 2731 + 99) % (SIZE / PAGE) * PAGE] = 1;
}

FRAME void in_a_system_call(char *start) {
    int file = open("/dev/zero", O_RDONLY);
    for (long at = 0; at < SIZE; at += MIB) CHECK(read(file, start + at, MIB) == MIB);
}

// The page after it is taken, so it cannot grow where it is.
static char *move(char *start, long size) {
    char *end = mremap(start, SIZE, size, MREMAP_MAYMOVE);
    CHECK(end != MAP_FAILED && end != start);
    return end;
}

static void plain(void) {
    char *start = small(SIZE);
    given_back(start);
    written(start);
    given_back(small(SIZE));
    unmapped(small(SIZE));
    only_read(small(SIZE));
    only_read(start = small(SIZE));
    written_after_reading(start);
    in_a_system_call(small(SIZE));
    map(SIZE, PRIVATE | MAP_POPULATE, -1);
}

static void huge_pages(void) {
    char *start = huge();
    given_back(start);
    in_huge_pages(start);
    given_back(start = huge());
    scattered_in_huge_pages(start);
    only_read(huge());
}

static void files(void) {
    file_read(map(SIZE, MAP_SHARED, cached_file()));
    file_copied(map(SIZE, MAP_PRIVATE, cached_file()));
    shared(map(SIZE, MAP_SHARED | MAP_ANONYMOUS, -1));
}

static void moves(void) {
    char *start = small(SIZE + PAGE);
    moved(start);
    move(start, 2 * SIZE);
    in_its_place(mmap(start, SIZE, PROT_READ | PROT_WRITE, PRIVATE | MAP_FIXED, -1, 0));

    moved_to_a_place(start = small(SIZE));
    CHECK(mremap(start, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, small(SIZE)) != MAP_FAILED);

    moved_and_freed(start = small(SIZE + PAGE));
    start = move(start, SIZE + 2 * PAGE);
    madvise(start, SIZE, MADV_DONTNEED);
    written(start);
}

FRAME void churn(long size) {
    char *start = small(size);
    WRITE(start, size);
    munmap(start, size);
}

FRAME void without_end(void) {
    char *start = small(MIB);
    WRITE(start, MIB);
}

// Does nothing but fault, and prints the faults in each tenth of a second of its CPU time.
static void faults(long size) {
    for (;;) {
        long count = 0;
        long long start = CPU_MICROSECONDS();
        for (; CPU_MICROSECONDS() < start + 100000; count += size / PAGE) churn(size);
        dprintf(1, "faults %lld\n", count * 1000000 / (CPU_MICROSECONDS() - start));
    }
}

int main(int count, char **words) {
    const char *scene = words[1];
    char *early = small(SIZE);
    if (!strcmp(scene, "idle")) written(early);
    GATE(1);
    if (!strcmp(scene, "plain")) plain();
    if (!strcmp(scene, "huge")) huge_pages();
    if (!strcmp(scene, "files")) files();
    if (!strcmp(scene, "moves")) moves();
    if (!strcmp(scene, "fork")) {
        char *kept = small(SIZE), byte;
        written(early);
        before_the_fork(kept);
        int done[2];
        CHECK(pipe(done) == 0);
        if (fork() == 0) {
            in_child(early);
            dprintf(1, "child %d\n", getpid());
            CHECK(write(done[1], "", 1) == 1);
            pause();
        }
        CHECK(read(done[0], &byte, 1) == 1);
        written_again(kept);
    }
    if (!strcmp(scene, "swap")) {
        written(early);
        CHECK(madvise(early, SIZE, MADV_PAGEOUT) == 0);
        GATE(3);
        only_read(early);
    }
    if (!strcmp(scene, "peak")) {
        char *large[] = {small(SIZE), small(SIZE), small(SIZE)};
        for (int i = 0; i < 3; i++) at_the_peak(large[i]);
        usleep(300000);
        for (int i = 0; i < 3; i++) munmap(large[i], SIZE);
        written(early);
    }
    if (!strcmp(scene, "vast"))
        for (int i = 0; i < atoi(words[2]); i++) in_huge_pages(huge());
    if (!strcmp(scene, "faults")) faults(atol(words[2]) << 10);
    if (!strcmp(scene, "endless"))
        for (;;) churn(4 * MIB), without_end(), usleep(5000);
    GATE(2);
}
