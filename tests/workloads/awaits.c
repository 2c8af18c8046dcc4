// Each thread waits for good in one way, and is named after it. Files go in the folder given.
// Flags: -g -pthread
#include "workload.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/un.h>

static int listener, client, served, local, abstract, pair[2], ends[2];
static pthread_mutex_t plain, robust, inheriting;
static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t held, never;
static pthread_t keeper;
static char byte;

static int connected(void *address, socklen_t size) {
    int socket_ = socket(*(sa_family_t *)address, SOCK_STREAM, 0);
    CHECK(connect(socket_, address, size) == 0);
    return socket_;
}

static int listening(void *address, socklen_t size) {
    int socket_ = socket(*(sa_family_t *)address, SOCK_STREAM, 0);
    CHECK(bind(socket_, address, size) == 0 && listen(socket_, 8) == 0);
    return socket_;
}

FRAME void *keep_two(void *unused) {
    pthread_mutex_lock(&plain), pthread_rwlock_wrlock(&shared);
    pthread_barrier_wait(&held);
    pause();
    return unused;
}

FRAME void *keep_special(void *unused) {
    pthread_mutex_lock(&robust), pthread_mutex_lock(&inheriting);
    pthread_barrier_wait(&held);
    pause();
    return unused;
}

#define WAYS(WAY)                                                                                \
    WAY(nap, sleep(9999))                                                                        \
    WAY(empty_select, select(0, NULL, NULL, NULL, &(struct timeval){9999}))                      \
    WAY(timer_file, read(timerfd_create(CLOCK_MONOTONIC, 0), &(long){0}, 8))                     \
    WAY(plain_pipe, read(ends[0], &byte, 1))                                                     \
    WAY(named_pipe, read(open("fifo", O_RDWR), &byte, 1))                                        \
    WAY(tcp_client, recv(client, &byte, 1, 0))                                                   \
    WAY(tcp_server, read(served, &byte, 1))                                                      \
    WAY(tcp_accept, accept(listener, NULL, NULL))                                                \
    WAY(unix_client, read(local, &byte, 1))                                                      \
    WAY(unix_abstract, read(abstract, &byte, 1))                                                 \
    WAY(unix_pair, read(pair[0], &byte, 1))                                                      \
    WAY(poll_peer, poll((struct pollfd[]){{-1}, {eventfd(0, 0), POLLIN}, {client, POLLIN}}, 3, -1)) \
    WAY(poll_mixed, poll((struct pollfd[]){{ends[0], POLLIN}, {client, POLLIN}}, 2, -1))         \
    WAY(select_peer, ({ fd_set set = {0}; FD_SET(dup2(client, 700), &set); select(701, &set, NULL, NULL, NULL); })) \
    WAY(events, epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1))                   \
    WAY(file_lock, flock(open("locked", O_RDONLY), LOCK_EX))                                     \
    WAY(parent, wait(NULL))                                                                      \
    WAY(joiner, pthread_join(keeper, NULL))                                                      \
    WAY(barrier, pthread_barrier_wait(&never))                                                   \
    WAY(condition, pthread_cond_wait(&(pthread_cond_t){0}, &(pthread_mutex_t){0}))               \
    WAY(mutex, pthread_mutex_lock(&plain))                                                       \
    WAY(timed_mutex, pthread_mutex_timedlock(&plain, &(struct timespec){time(NULL) + 9999}))     \
    WAY(robust_mutex, pthread_mutex_lock(&robust))                                               \
    WAY(pi_mutex, pthread_mutex_lock(&inheriting))                                               \
    WAY(reader, pthread_rwlock_rdlock(&shared))                                                  \
    WAY(writer, pthread_rwlock_wrlock(&shared))                                                  \
    /* It has the bytes of a mutex that the main thread holds, and is none. */                   \
    WAY(lookalike, syscall(SYS_futex, (int[]){2, 0, getpid(), 1}, FUTEX_WAIT_PRIVATE, 2, NULL))

#define DEFINE(name, call)                          \
    FRAME void *name(void *unused) {                \
        pthread_setname_np(pthread_self(), #name);  \
        call;                                       \
        abort();                                    \
    }
WAYS(DEFINE)

int main(int count, char **arguments) {
    CHECK(count == 2 && chdir(arguments[1]) == 0 && mkfifo("fifo", 0600) == 0);
    CHECK(flock(creat("locked", 0600), LOCK_EX) == 0);
    CHECK(pipe(ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    if (fork() == 0) close(ends[1]), _exit(read(ends[0], &byte, 1));

    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    listener = listening(&address, sizeof address);
    getsockname(listener, (void *)&address, &(socklen_t){sizeof address});
    client = connected(&address, sizeof address), served = accept(listener, NULL, NULL);
    struct sockaddr_un path = {AF_UNIX}, name = {AF_UNIX};
    snprintf(path.sun_path, sizeof path.sun_path, "%s/socket", arguments[1]);
    listening(&path, sizeof path), local = connected(&path, sizeof path);
    int size = 3 + snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "%s", arguments[1]);
    listening(&name, size), abstract = connected(&name, size);

    pthread_mutexattr_t first, second;
    pthread_mutexattr_init(&first), pthread_mutexattr_setrobust(&first, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_init(&second), pthread_mutexattr_setprotocol(&second, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&robust, &first), pthread_mutex_init(&inheriting, &second);
    pthread_barrier_init(&held, NULL, 3), pthread_barrier_init(&never, NULL, 2);
    pthread_t thread;
    pthread_create(&keeper, NULL, keep_two, NULL), pthread_setname_np(keeper, "keep_two");
    pthread_create(&thread, NULL, keep_special, NULL), pthread_setname_np(thread, "keep_special");
    pthread_barrier_wait(&held);
#define START(name, call) pthread_create(&thread, NULL, name, NULL);
    WAYS(START)
    dprintf(1, "port %d\n", ntohs(address.sin_port));
    pause();
}
