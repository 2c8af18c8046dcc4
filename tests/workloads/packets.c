// packets N: sends N bursts of datagrams over loopback to a socket of its own that never reads them.
#include <arpa/inet.h>
#include "workload.h"

int main(int count, char **arguments) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int own = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(bind(own, (void *)&address, size) == 0 && getsockname(own, (void *)&address, &size) == 0);
    // A flood would be left to ksoftirqd, which is a task like any other.
    for (int i = atoi(arguments[1]); i > 0; i--) {
        for (int burst = 0; burst < 4; burst++) CHECK(sendto(own, "x", 1, 0, (void *)&address, size) == 1);
        usleep(300);
    }
}
