// Counts the distinct visitors in a web server's log, which it makes up as it goes.
// It is slower than it should be: docs/tutorial.md finds out why.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUESTS 2000000
#define BUCKETS 8

struct visitor {
    uint32_t address;
    struct visitor *next;
};

static struct visitor *table[BUCKETS];
static long visitors;

// Writes a line such as "0000012345 GET /".
static void read_request(char line[static 17]) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    snprintf(line, 17, "%010u GET /", (unsigned)(state >> 33) % 5000);
}

static uint32_t parse_address(const char *line) {
    uint32_t address = 0;
    for (; *line != ' '; line++)
        address = address * 10 + (uint32_t)(*line - '0');
    return address;
}

static struct visitor *find_visitor(uint32_t address) {
    struct visitor *visitor = table[address % BUCKETS];
    while (visitor && visitor->address != address) visitor = visitor->next;
    return visitor;
}

static void count_visit(uint32_t address) {
    if (find_visitor(address))
        return;
    struct visitor *visitor = malloc(sizeof *visitor);
    if (!visitor)
        abort();
    *visitor = (struct visitor){address, table[address % BUCKETS]};
    table[address % BUCKETS] = visitor;
    visitors++;
}

int main(void) {
    char line[17];
    for (int request = 0; request < REQUESTS; request++) {
        read_request(line);
        count_visit(parse_address(line));
    }
    printf("%d requests from %ld visitors\n", REQUESTS, visitors);
}
