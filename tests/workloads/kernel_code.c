// kernel_code module|bpf NAME: spends its time in code that was added to the running kernel.
#include "workload.h"
#include <linux/bpf.h>
#include <linux/if_alg.h>
#include <sys/socket.h>
#include <sys/syscall.h>

static char buffer[1 << 16];

// Hashes with Whirlpool, which is the module wp512.
FRAME void in_module(void) {
    struct sockaddr_alg hash = {.salg_family = AF_ALG, .salg_type = "hash", .salg_name = "wp512"};
    int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
    CHECK(bind(algorithm, (struct sockaddr *)&hash, sizeof hash) == 0);
    int session = accept(algorithm, NULL, NULL);
    FOR_CPU_MS(400) CHECK(write(session, buffer, sizeof buffer) > 0);
}

// Loads a program that counts to 2,000, and has the kernel run it on a dummy packet.
FRAME void in_bpf(const char *name) {
    struct bpf_insn code[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K},
        {.code = BPF_ALU64 | BPF_ADD | BPF_K, .imm = 1},
        {.code = BPF_JMP | BPF_JLT | BPF_K, .imm = 2000, .off = -2},
        {.code = BPF_JMP | BPF_EXIT},
    };
    static union bpf_attr load, test;
    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    load.insns = (long)code;
    load.insn_cnt = sizeof code / sizeof *code;
    load.license = (long)"Dual MIT/GPL";
    strcpy(load.prog_name, name);
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    CHECK(program >= 0);
    test.test.prog_fd = program;
    test.test.data_in = (long)buffer;
    test.test.data_size_in = 64;
    test.test.repeat = 1000;
    GATE(1);
    FOR_CPU_MS(300) CHECK(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &test, sizeof test) == 0);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "module")) in_module();
    else in_bpf(argv[2]);
}
