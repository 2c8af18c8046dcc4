// bare_reads HZ MS ROUNDS: samples itself with an eBPF program that does nothing but ROUNDS of one
// 8-byte bpf_probe_read_user and one array lookup. Prints the program's nanoseconds for a sample.
#include "workload.h"
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#define BPF(command, ...) syscall(SYS_bpf, command, &(union bpf_attr){__VA_ARGS__}, sizeof(union bpf_attr))
#define EMIT(op, to, from, offset, value) (code[length++] = (struct bpf_insn){op, to, from, offset, value})
#define LOAD_WIDE(to, kind, value) (EMIT(BPF_LD | BPF_DW | BPF_IMM, to, kind, 0, (long)(value)), EMIT(0, 0, 0, 0, (long)(value) >> 32))
#define STACK_SLOT(to, offset) (EMIT(BPF_ALU64 | BPF_MOV | BPF_X, to, 10, 0, 0), EMIT(BPF_ALU64 | BPF_ADD | BPF_K, to, 0, 0, offset))

static struct bpf_insn code[8192];

int main(int argc, char **argv) {
    volatile long words[1024] = {1};
    int length = 0, map = BPF(BPF_MAP_CREATE, .map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = 8, .max_entries = 512);
    CHECK(map >= 0 && BPF(BPF_ENABLE_STATS, .enable_stats.type = BPF_STATS_RUN_TIME) >= 0);
    for (int round = 0; round < atoi(argv[3]); round++) {
        STACK_SLOT(1, -16);
        EMIT(BPF_ALU64 | BPF_MOV | BPF_K, 2, 0, 0, 8);
        LOAD_WIDE(3, 0, &words[2 * round]);
        EMIT(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_probe_read_user);
        EMIT(BPF_ST | BPF_MEM | BPF_W, 10, 0, -4, round);
        LOAD_WIDE(1, BPF_PSEUDO_MAP_FD, map);
        STACK_SLOT(2, -4);
        EMIT(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_map_lookup_elem);
    }
    EMIT(BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 0);
    EMIT(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
    int program = BPF(BPF_PROG_LOAD, .prog_type = BPF_PROG_TYPE_PERF_EVENT, .insn_cnt = length, .insns = (long)code, .license = (long)"Dual MIT/GPL");
    struct perf_event_attr clock = {.type = PERF_TYPE_SOFTWARE, .size = sizeof clock, .sample_period = 1000000000 / atoi(argv[1])};
    int event = syscall(SYS_perf_event_open, &clock, 0, -1, -1, 0);
    CHECK(program >= 0 && event >= 0 && ioctl(event, PERF_EVENT_IOC_SET_BPF, program) == 0);
    BURN(atoi(argv[2]));
    struct bpf_prog_info info = {};
    CHECK(BPF(BPF_OBJ_GET_INFO_BY_FD, .info = {program, sizeof info, (long)&info}) == 0);
    printf("%f\n", (double)info.run_time_ns / info.run_cnt);
}
