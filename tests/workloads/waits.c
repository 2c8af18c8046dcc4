// Ways of spending time, one for each first argument.
// Flags: -pthread
#include "workload.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

static long long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// Moves a thread to the nth CPU that the process may use, counting round.
static void pin(pthread_t thread, int nth) {
    static cpu_set_t allowed;
    if (!CPU_COUNT(&allowed)) sched_getaffinity(0, sizeof allowed, &allowed);
    nth %= CPU_COUNT(&allowed);
    for (int cpu = 0;; cpu++) {
        if (!CPU_ISSET(cpu, &allowed) || nth--) continue;
        cpu_set_t one = {0};
        CPU_SET(cpu, &one);
        CHECK(!pthread_setaffinity_np(thread, sizeof one, &one));
        return;
    }
}

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, body, NULL));
    return thread;
}

FRAME static void work(int milliseconds) { BURN(milliseconds); }
FRAME static void rest(int milliseconds) { usleep(milliseconds * 1000); }

// Works 30% and sleeps 70%, and reports the microseconds that it took.
FRAME static void *duty(void *unused) {
    long long began = nanoseconds();
    for (int i = 0; i < 100; i++) work(9), rest(21);
    printf("elapsed %lld\nran %lld\n", (nanoseconds() - began) / 1000, CPU_MICROSECONDS());
    return unused;
}

FRAME static void hop(void) {
    pthread_t thread = start(duty);
    for (int turn = 0; turn < 150; turn++) pin(thread, turn), usleep(13000);
    pthread_join(thread, NULL);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

FRAME static void *wait_for_lock(void *unused) {
    pthread_mutex_lock(&mutex);
    return unused;
}

FRAME static void hold_lock(void) {
    pthread_mutex_lock(&mutex);
    pthread_t thread = start(wait_for_lock);
    rest(1000);
    pthread_mutex_unlock(&mutex);
    pthread_join(thread, NULL);
}

FRAME static void wait_for_disk(const char *path) {
    static char block[1 << 20];
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    for (long long end = nanoseconds() + 1000000000; nanoseconds() < end;)
        CHECK(pwrite(file, block, sizeof block, 0) > 0 && !fsync(file));
}

FRAME static void *wait_for_cpu(void *unused) {
    work(300);
    return unused;
}

FRAME static void crowd(void) {
    pin(pthread_self(), 0);
    pthread_t threads[] = {start(wait_for_cpu), start(wait_for_cpu), start(wait_for_cpu)};
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

FRAME static void *never_wake(void *unused) {
    for (;;) pause();
    return unused;
}

FRAME static void idle(int threads) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    for (pthread_t thread; threads--;) CHECK(!pthread_create(&thread, &small, never_wake, NULL));
    usleep(100000);
    dprintf(1, "idle\n");
    never_wake(NULL);
}

FRAME static void tenth(long long end) { while (nanoseconds() < end) {} }
FRAME static void nine_tenths(long long end) { while (nanoseconds() < end) {} }

// Its phase follows the clock, as that of a game loop or a packet poller does. The tenth starts
// in mid-period, away from the scheduler's tick, which would eat into it.
FRAME static void periodic(long long period) {
    FOR_CPU_MS(3000) {
        long long begin = (nanoseconds() - period / 2) / period * period + period / 2;
        tenth(begin + period / 10), nine_tenths(begin + period);
    }
}

FRAME static void touch_pages(void) {
    for (int round = 0; round < 200; round++) {
        char *pages = mmap(NULL, 4096 * 1000, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(pages, 4096 * 1000, MADV_NOHUGEPAGE);
        for (int page = 0; page < 1000; page++) pages[page * 4096] = 1;
        munmap(pages, 4096 * 1000);
    }
}

FRAME static void doze(void) { for (int i = 0; i < 5000; i++) usleep(100); }

static int ping[2], pong[2];

FRAME static void *echo(void *unused) {
    for (char byte; read(ping[0], &byte, 1) == 1;) CHECK(write(pong[1], &byte, 1) == 1);
    return unused;
}

// Passes a byte between two threads on one CPU, and reports the round trips of each 100 ms.
FRAME static void ping_pong(void) {
    CHECK(!pipe(ping) && !pipe(pong));
    pin(pthread_self(), 1);
    start(echo);
    for (char byte = 0;;) {
        long long trips = 0, began = nanoseconds();
        for (; trips % 256 || nanoseconds() < began + 100000000; trips++)
            CHECK(write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1);
        dprintf(1, "trips %.0f\n", trips * 1e9 / (nanoseconds() - began));
    }
}

FRAME static void *on_first_cpu(void *unused) { work(500); return unused; }
FRAME static void *on_second_cpu(void *unused) { work(500); return unused; }

FRAME static void one_on_each_cpu(void) {
    pin(pthread_self(), 0);
    pthread_t first = start(on_first_cpu);
    pin(pthread_self(), 1);
    pthread_t second = start(on_second_cpu);
    pthread_setname_np(first, "left"), pthread_setname_np(second, "right");
    pthread_join(first, NULL), pthread_join(second, NULL);
}

int main(int count, char **arguments) {
    const char *way = arguments[1], *detail = arguments[count - 1];
    if (!strcmp(way, "duty")) duty(NULL);
    if (!strcmp(way, "hop")) hop();
    if (!strcmp(way, "lock")) hold_lock();
    if (!strcmp(way, "disk")) wait_for_disk(detail);
    if (!strcmp(way, "crowd")) crowd();
    if (!strcmp(way, "idle")) idle(atoi(detail));
    if (!strcmp(way, "periodic")) periodic(atoll(detail));
    if (!strcmp(way, "faults")) touch_pages();
    if (!strcmp(way, "doze")) doze();
    if (!strcmp(way, "ping-pong")) ping_pong();
    if (!strcmp(way, "cpus")) one_on_each_cpu();
}
