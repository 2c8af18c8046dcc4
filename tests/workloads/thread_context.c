// Publishes OpenTelemetry's process and thread contexts, with a key that comes late.
// Flags: -rdynamic
#include "workload.h"

#include <stdint.h>
#include <sys/mman.h>

struct record {
    uint8_t trace[16], span[8], valid, flags;
    uint16_t size;
    char attributes[256];
};
__thread struct record *volatile otel_thread_ctx_v1;

struct message { size_t size; char bytes[1024]; };
static volatile struct { char signature[8]; uint32_t version, size; uint64_t time; char *payload; } *header;

// A protobuf field of fewer than 16,384 bytes.
static void add(struct message *to, int field, const char *bytes, size_t size) {
    char head[] = {field << 3 | 2, size | 128, size >> 7};
    mempcpy(mempcpy(to->bytes + to->size, head, 3), bytes, size);
    to->size += 3 + size;
}

static struct message wrap(int field, const char *bytes, size_t size) {
    struct message message = {0};
    add(&message, field, bytes, size);
    return message;
}

static void add_pair(struct message *to, int field, const char *key, struct message value) {
    struct message pair = wrap(1, key, strlen(key));
    add(&pair, 2, value.bytes, value.size);
    add(to, field, pair.bytes, pair.size);
}

static void publish(int key_count) {
    static const char *keys[] = {"http.route", "http.request.header.cookie", "url.full", "tenant"};
    static struct message payload;
    struct message resource = {0}, list = {0};
    header->time = 0;
    add_pair(&resource, 1, "cloud.region", wrap(1, "north", 5));
    payload = wrap(1, resource.bytes, resource.size);
    for (int key = 0; key < key_count; key++) {
        struct message text = wrap(1, keys[key], strlen(keys[key]));
        add(&list, 1, text.bytes, text.size);
    }
    add_pair(&payload, 2, "threadlocal.schema_version", wrap(1, "tls_v1", 6));
    add_pair(&payload, 2, "threadlocal.attribute_key_map", wrap(5, list.bytes, list.size));
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    header->payload = payload.bytes, header->size = payload.size, header->time = key_count;
}

static void set(struct record *record, int key, const char *value) {
    char head[] = {key, strlen(value)};
    mempcpy(mempcpy(record->attributes + record->size, head, 2), value, strlen(value));
    record->size += 2 + strlen(value);
}

FRAME void traced(void) { BURN(5); }
FRAME void half_written(void) { BURN(2); }

// It reads a secret, and then runs until it is ended.
int main(void) {
    static struct record record = {.trace = {[15] = 1}, .span = {[7] = 2}};
    static char secret[64];
    int file = memfd_create("OTEL_CTX", 0);
    CHECK(ftruncate(file, 32) == 0);
    header = mmap(NULL, 32, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    memcpy((char *)header->signature, "OTEL_CTX", 8), header->version = 2;
    publish(3);
    GATE(1);
    CHECK(read(0, secret, sizeof secret - 1) > 0);
    set(&record, 0, "/early"), set(&record, 1, secret), set(&record, 2, secret);
    set(&record, 3, "acme"), set(&record, 0, "/carts/:cart");
    // What an earlier span has left behind.
    set(&record, 0, secret), record.size -= 2 + strlen(secret);
    otel_thread_ctx_v1 = &record;
    for (int round = 0;; round++) {
        if (round == 30) publish(4);
        *(volatile uint8_t *)&record.valid = 1;
        traced();
        *(volatile uint8_t *)&record.valid = 0;
        half_written();
    }
}
