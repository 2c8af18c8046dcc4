// Publishes labels through the header, as a program or as a library. Its last argument is how many
// rounds of 10 ms to run.
// Flags: -pthread
#include "workload.h"

#include <pthread.h>

#include "../../include/pilotlight_frames.h"

PILOTLIGHT_DEFINE_LABELS

FRAME void search(int ms) { BURN(ms); }
FRAME void checkout(int ms) { BURN(ms); }
FRAME void between(int ms) { BURN(ms); }
FRAME void stuck(void) { pause(); }

FRAME void *wait_for_ever(void *unused) {
    struct pilotlight_label endpoint;
    pilotlight_push_label(&endpoint, "endpoint", "/stuck");
    stuck();
    return unused;
}

int main(int count, char **words) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) == 0);
    GATE(1);
    for (int round = 0; round < atoi(words[count - 1]); round++) {
        struct pilotlight_label tenant, trace, span, outer, inner;
        pilotlight_push_label(&tenant, "tenant", "acme");
        pilotlight_push_label(&trace, "trace_id", "0af7651916cd43dd8448eb211c80319c");
        pilotlight_push_label(&span, "span_id", "b7ad6b7169203331");
        pilotlight_push_label(&outer, "endpoint", "/search");
        search(6);
        pilotlight_push_label(&inner, "endpoint", "/checkout");
        checkout(2);
        pilotlight_pop_label(&tenant);
        between(2);
    }
    return 0;
}
