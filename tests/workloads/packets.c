// Sends datagrams over loopback to a socket of its own that never reads them.
#include <arpa/inet.h>
#include "workload.h"

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int own = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(bind(own, (void *)&address, size) == 0 && getsockname(own, (void *)&address, &size) == 0);
    FOR_CPU_MS(1200) for (int i = 0; i < 100; i++) sendto(own, "x", 1, 0, (void *)&address, size);
}
