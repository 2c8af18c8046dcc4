// same_pid PROGRAM...: runs each program in turn, all with one PID.
#include "workload.h"
#include <linux/sched.h>
#include <sys/syscall.h>

int main(int argc, char **argv) {
    pid_t pid = 30000;
    struct clone_args how = {.exit_signal = SIGCHLD, .set_tid = (long)&pid, .set_tid_size = 1};
    for (int i = 1; i < argc; i++) {
        long child = syscall(SYS_clone3, &how, sizeof how);
        if (child == 0) CHECK(execl(argv[i], argv[i], "300", NULL) == 0);
        CHECK(child == pid && wait(NULL) == pid);
    }
}
