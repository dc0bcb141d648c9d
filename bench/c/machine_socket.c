/* A bare, polled TCP socket on loopback. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "machine.h"

/* The receive buffer and the congestion control are those that measure fastest on loopback. */
enum { LARGEST_BURST = 256 << 10, RECEIVE_BUFFER = 256 << 10 };

static int ends[2];

void prepare_sockets(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *generic = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    setsockopt(ends[0], IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    if (bind(listener, generic, sizeof address) || listen(listener, 1) ||
        getsockname(listener, generic, &(socklen_t){sizeof address}) || connect(ends[0], generic, sizeof address) ||
        (ends[1] = accept(listener, NULL, NULL)) < 0)
        fail("cannot connect over loopback: %m");
    for (int i = 0; i < 2; i++) {
        setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(ends[i], SOL_SOCKET, SO_RCVBUF, &(int){RECEIVE_BUFFER}, sizeof(int));
    }
}

typedef struct {
    Pattern pattern;
    bool touch;
    /* Small messages of one window share a system call. */
    size_t burst;
    int bursts;
    char *out, *in;
} Stream;

static size_t moved(ssize_t result) {
    if (result == 0 || (result < 0 && errno != EAGAIN)) fail("the socket closed");
    return result < 0 ? 0 : result;
}

static void exchange(const Stream *s, size_t to_send, size_t to_receive) {
    if (s->touch) write_all(s->out, to_send);
    for (size_t sent = 0, received = 0; sent < to_send || received < to_receive;) {
        if (sent < to_send) sent += moved(send(ends[rank], s->out + sent, to_send - sent, MSG_DONTWAIT));
        if (received < to_receive)
            received += moved(recv(ends[rank], s->in + received, to_receive - received, MSG_DONTWAIT));
    }
    if (s->touch) read_all(s->in, to_receive);
}

static void pass(const Stream *s, int sender, size_t bytes) {
    exchange(s, rank == sender ? bytes : 0, rank == sender ? 0 : bytes);
}

static void step(void *state) {
    const Stream *s = state;
    for (int i = 0; i < s->bursts; i++) {
        if (s->pattern == BOTH_WAYS) exchange(s, s->burst, s->burst);
        else pass(s, 0, s->burst);
    }
    if (s->pattern != BOTH_WAYS) pass(s, 1, s->pattern == PING_PONG ? s->burst : 1);
}

double socket_limit(const Case *c, Pattern pattern) {
    size_t size = c->size + !c->size;
    int window = pattern == PING_PONG ? 1 : window_for(c), together = c->touch ? 1 : window;
    while (together > 1 && together * size > LARGEST_BURST) together /= 2;
    Stream s = {pattern, c->touch, together * size, window / together, allocate(together * size),
                allocate(together * size)};
    double seconds = time_steps(step, &s);
    free(s.out);
    free(s.in);
    return seconds / (s.bursts * together) / (pattern == ONE_WAY ? 1 : 2);
}
