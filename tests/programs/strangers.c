/* Over TCP: each rank plays a port scanner against its own listening port, on loopback, while the job runs. */
#include "traffic.h"

#include <arpa/inet.h>
#include <sys/socket.h>

static in_port_t own_port(void) {
    for (int descriptor = 3; descriptor < 1024; descriptor++) {
        int listening = 0;
        struct sockaddr_in6 address; /* an IPv4 address has its family and port in the same places */
        getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof listening});
        if (listening && !getsockname(descriptor, (struct sockaddr *)&address, &(socklen_t){sizeof address}) &&
            address.sin6_family != AF_UNIX)
            return address.sin6_port;
    }
    FAIL("this rank has no TCP port");
}

static int knock(size_t junk_bytes) {
    struct sockaddr_in address = {AF_INET, own_port(), {htonl(INADDR_LOOPBACK)}, {0}};
    int stranger = socket(AF_INET, SOCK_STREAM, 0);
    CHECK_EQUAL(connect(stranger, (struct sockaddr *)&address, sizeof address), 0);
    char *junk = filled(junk_bytes, junk_bytes);
    send(stranger, junk, junk_bytes, MSG_NOSIGNAL | MSG_DONTWAIT);
    free(junk);
    return stranger;
}

static void wait_to_be_dropped(int stranger) {
    for (char reply[256]; read(stranger, reply, sizeof reply) > 0;) {}
    close(stranger);
}

/* The first strangers come before the ranks have connected to each other. */
static void strangers_are_dropped_and_the_job_goes_on(void) {
    enum { SILENT = 150 };
    int silent[SILENT];
    for (int i = 0; i < SILENT; i++) silent[i] = knock(i % 2);
    for (int round = 0; round < 12; round++) {
        int noisy = knock(1000 << round % 8);
        close(knock(round * 7));
        random_traffic(WORLD, round, 0, true);
        wait_to_be_dropped(noisy);
    }
    for (int i = 0; i < SILENT; i++) wait_to_be_dropped(silent[i]);
    random_traffic(WORLD, 99, 0, true);
}

TESTS(TEST(strangers_are_dropped_and_the_job_goes_on))
