/* The thread that plays the adapter. It keeps no order, and acknowledges a message only once a posted
 * receive has taken it. */
#include "profile.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { CHUNK = 32 << 10 };

static socklen_t socket_address(const char *address, struct sockaddr_un *name) {
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(name->sun_path + 1, address, ADDRESS);
    return offsetof(struct sockaddr_un, sun_path) + 1 + ADDRESS;
}

static void complete(struct adapter *adapter, struct work *work, size_t len, int error, bool is_send) {
    REQUIRE(adapter->completion_count < adapter->queue_size);
    size_t at = (adapter->first_completion + adapter->completion_count++) % (SENDS + RECEIVES);
    adapter->completions[at] = (struct completion){work->context, len, error, is_send ? work : NULL};
    work->state = is_send ? COMPLETE : FREE;
    work->region->users--;
    if (adapter->is_armed) eventfd_write(adapter->wakeup, 1);
    adapter->is_armed = false;
}

static void append(struct frame **list, struct frame *frame) {
    while (*list) list = &(*list)->next;
    frame->next = NULL;
    *list = frame;
}

static void emit(struct adapter *adapter, const char *to, struct frame head, const char *bytes) {
    struct frame *frame = malloc(sizeof head + head.size);
    *frame = head;
    memcpy(frame->from, adapter->address, ADDRESS);
    memcpy(frame->to, to, ADDRESS);
    if (head.size) memcpy(frame->bytes, bytes, head.size);
    append(&adapter->outgoing, frame);
}

static void launch_rung_work(struct adapter *adapter) {
    for (int step = 0, first = rand_r(&adapter->seed) % SENDS; step < SENDS; step++) {
        int index = (first + step * 37) % SENDS;
        struct work *work = &adapter->sends[index];
        if (work->state != RUNG) continue;
        work->state = AWAY;
        struct frame read = {.kind = READ, .work = index, .key = work->key, .address = work->address, .len = work->len};
        struct frame message = {.kind = MESSAGE, .work = index, .size = work->len};
        if (!(work->is_read && adapter->device->loses_reads))
            emit(adapter, adapter->peers[work->peer], work->is_read ? read : message, work->buffer);
    }
}

static void serve_read(struct adapter *adapter, const struct frame *read) {
    bool is_known = false;
    for (size_t peer = 0; peer < adapter->peer_count; peer++)
        is_known |= !memcmp(adapter->peers[peer], read->from, ADDRESS);
    REQUIRE(is_known);
    struct region *region = adapter->regions;
    while (region && region->fid.key != read->key) region = region->next;
    bool is_virtual = adapter->device->memory_mode & FI_MR_VIRT_ADDR;
    uint64_t start = read->address - (region && is_virtual ? (uintptr_t)region->start : 0);
    bool is_allowed = region && region->is_enabled && region->rights & FI_REMOTE_READ && start <= region->len &&
                      read->len <= region->len - start;
    /* The last bytes land first. */
    for (size_t end = read->len, size; is_allowed && end; end -= size) {
        size = end < CHUNK ? end : CHUNK;
        struct frame data = {.kind = DATA, .work = read->work, .offset = end - size, .size = size};
        emit(adapter, read->from, data, region->start + start + data.offset);
    }
    emit(adapter, read->from, (struct frame){.kind = DONE, .work = read->work, .error = is_allowed ? 0 : FI_EACCES}, NULL);
}

static void take_frames(struct adapter *adapter) {
    for (;;) {
        struct frame *frame = malloc(sizeof *frame + CHUNK);
        if (recv(adapter->socket, frame, sizeof *frame + CHUNK, MSG_DONTWAIT) < 0) {
            free(frame);
            return;
        }
        struct work *work = &adapter->sends[frame->work];
        if (frame->kind == MESSAGE) {
            append(&adapter->arrived, frame);
            continue;
        }
        if (frame->kind == READ) serve_read(adapter, frame);
        if (frame->kind == DATA) memcpy(work->buffer + frame->offset, frame->bytes, frame->size);
        if (frame->kind == DONE) complete(adapter, work, 0, frame->error, true);
        free(frame);
    }
}

/* Some messages are passed over, so that later ones overtake them. */
static void deliver(struct adapter *adapter) {
    for (struct frame **at = &adapter->arrived, *frame; (frame = *at) && adapter->receive_count;) {
        if (rand_r(&adapter->seed) % 4 == 0) {
            at = &frame->next;
            continue;
        }
        struct work *receive = &adapter->receives[adapter->first_receive++ % RECEIVES];
        adapter->receive_count--;
        REQUIRE(frame->size <= receive->len);
        memcpy(receive->buffer, frame->bytes, frame->size);
        complete(adapter, receive, adapter->prefix + frame->size, 0, false);
        emit(adapter, frame->from, (struct frame){.kind = DONE, .work = frame->work}, NULL);
        *at = frame->next;
        free(frame);
    }
}

static void send_frames(struct adapter *adapter) {
    for (struct frame *frame; (frame = adapter->outgoing); adapter->outgoing = frame->next, free(frame)) {
        struct sockaddr_un name;
        socklen_t len = socket_address(frame->to, &name);
        if (sendto(adapter->socket, frame, sizeof *frame + frame->size, MSG_DONTWAIT, (void *)&name, len) >= 0) continue;
        if (errno == EAGAIN) return;
        if (frame->kind == MESSAGE || frame->kind == READ)
            complete(adapter, &adapter->sends[frame->work], 0, FI_EHOSTUNREACH, true);
    }
}

static void *run(void *argument) {
    struct adapter *adapter = argument;
    pthread_mutex_lock(&adapter->lock);
    while (adapter->is_running) {
        eventfd_t rings;
        eventfd_read(adapter->doorbell, &rings);
        launch_rung_work(adapter);
        take_frames(adapter);
        deliver(adapter);
        send_frames(adapter);
        bool has_more = adapter->outgoing || (adapter->arrived && adapter->receive_count);
        pthread_mutex_unlock(&adapter->lock);
        struct pollfd sources[] = {{adapter->socket, POLLIN, 0}, {adapter->doorbell, POLLIN, 0}};
        ppoll(sources, 2, has_more ? &(struct timespec){0, 20000} : NULL, NULL);
        pthread_mutex_lock(&adapter->lock);
    }
    pthread_mutex_unlock(&adapter->lock);
    return NULL;
}

void ring_doorbell(struct adapter *adapter) {
    for (int index = 0; index < SENDS; index++)
        if (adapter->sends[index].state == BEHIND_DOORBELL) adapter->sends[index].state = RUNG;
    eventfd_write(adapter->doorbell, 1);
}

void start_adapter(struct adapter *adapter) {
    static _Atomic unsigned count;
    adapter->seed = count++;
    snprintf(adapter->address, ADDRESS, "efa-profile-%d-%u", getpid(), adapter->seed);
    adapter->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    adapter->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct sockaddr_un name;
    socklen_t len = socket_address(adapter->address, &name);
    REQUIRE(bind(adapter->socket, (void *)&name, len) == 0);
    adapter->is_running = true;
    REQUIRE(pthread_create(&adapter->thread, NULL, run, adapter) == 0);
}

void stop_adapter(struct adapter *adapter) {
    pthread_mutex_lock(&adapter->lock);
    adapter->is_running = false;
    ring_doorbell(adapter);
    pthread_mutex_unlock(&adapter->lock);
    pthread_join(adapter->thread, NULL);
    close(adapter->socket);
    close(adapter->doorbell);
    for (struct region *region = adapter->regions; region; region = region->next) region->users = 0;
    for (struct frame *frame; (frame = adapter->outgoing); free(frame)) adapter->outgoing = frame->next;
    for (struct frame *frame; (frame = adapter->arrived); free(frame)) adapter->arrived = frame->next;
}
