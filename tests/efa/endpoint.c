/* The profile's endpoint and completion queue, and the rules for each post. */
#include "profile.h"

#include <sys/eventfd.h>
#include <unistd.h>

enum { MAX_MSG_SIZE = 12, MAX_RMA_SIZE = 14, EMULATED_READ = -(0xefa << 16) + 1 };

static struct work describe(struct adapter *adapter, char *buffer, size_t len, size_t prefix, void *descriptor,
                            uint64_t right, void *context) {
    struct region *region = adapter->regions;
    while (region && region != descriptor) region = region->next;
    REQUIRE(region && region->is_enabled && region->rights & right);
    REQUIRE(buffer >= region->start && buffer + len <= region->start + region->len && len >= prefix);
    REQUIRE(region->is_refreshed || !(adapter->device->memory_mode & FI_MR_MMU_NOTIFY));
    region->users++;
    memset(buffer, 0xa5, prefix);
    memset(context, 0xa5, sizeof(struct fi_context2));
    return (struct work){BEHIND_DOORBELL, .buffer = buffer + prefix, .len = len - prefix, .region = region, .context = context};
}

/* A refusal stands until the completion queue is read, so a bare retry loop hangs. */
static bool is_refused_on_a_whim(struct adapter *adapter) {
    bool is_refused = adapter->whim == REFUSING || (adapter->whim == UNDECIDED && rand_r(&adapter->seed) % 4 == 0);
    adapter->whim = is_refused ? REFUSING : UNDECIDED;
    return is_refused;
}

/* A place in the send queue stays taken until its completion has been read. */
static struct work *free_send(struct adapter *adapter, fi_addr_t peer, void *context) {
    REQUIRE(peer < adapter->peer_count);
    struct work *found = NULL;
    for (struct work *work = adapter->sends; work < adapter->sends + SENDS; work++) {
        REQUIRE(work->state == FREE || work->context != context);
        if (work->state == FREE) found = work;
    }
    return is_refused_on_a_whim(adapter) ? NULL : found;
}

static ssize_t post_send(struct fid_ep *endpoint, const struct fi_msg *message, uint64_t flags) {
    struct adapter *adapter = OWNER(endpoint, endpoint);
    pthread_mutex_lock(&adapter->lock);
    struct work *work = free_send(adapter, message->addr, message->context);
    if (work) {
        struct iovec part = *message->msg_iov;
        *work = describe(adapter, part.iov_base, part.iov_len, adapter->prefix, *message->desc, FI_SEND, message->context);
        work->peer = message->addr;
        REQUIRE(message->iov_count == 1 && work->len <= LONGEST_SEND);
    }
    if (!work || !(flags & FI_MORE)) ring_doorbell(adapter);
    pthread_mutex_unlock(&adapter->lock);
    return work ? 0 : -FI_EAGAIN;
}

static ssize_t post_read(struct fid_ep *endpoint, void *buffer, size_t len, void *descriptor, fi_addr_t peer,
                         uint64_t address, uint64_t key, void *context) {
    struct adapter *adapter = OWNER(endpoint, endpoint);
    REQUIRE(len <= adapter->device->longest_read && !adapter->device->imitates_reads);
    pthread_mutex_lock(&adapter->lock);
    struct work *work = free_send(adapter, peer, context);
    if (work) {
        *work = describe(adapter, buffer, len, 0, descriptor, FI_READ, context);
        work->is_read = true, work->peer = peer, work->address = address, work->key = key;
    }
    ring_doorbell(adapter);
    pthread_mutex_unlock(&adapter->lock);
    return work ? 0 : -FI_EAGAIN;
}

static ssize_t post_receive(struct fid_ep *endpoint, void *buffer, size_t len, void *descriptor, fi_addr_t peer,
                            void *context) {
    struct adapter *adapter = OWNER(endpoint, endpoint);
    REQUIRE(peer == FI_ADDR_UNSPEC && len <= adapter->prefix + LONGEST_SEND);
    pthread_mutex_lock(&adapter->lock);
    bool fits = adapter->receive_count < RECEIVES && rand_r(&adapter->seed) % 4;
    if (fits) {
        size_t at = (adapter->first_receive + adapter->receive_count++) % RECEIVES;
        adapter->receives[at] = describe(adapter, buffer, len, adapter->prefix, descriptor, FI_RECV, context);
        if (adapter->arrived) eventfd_write(adapter->doorbell, 1);
    }
    pthread_mutex_unlock(&adapter->lock);
    return fits ? 0 : -FI_EAGAIN;
}

static int get_option(fid_t fid, int, int name, void *value, size_t *len) {
    const struct device *device = OWNER(fid, endpoint)->device;
    if (name != MAX_MSG_SIZE && name != MAX_RMA_SIZE && name != EMULATED_READ) return -FI_ENOPROTOOPT;
    REQUIRE(*len == (name == EMULATED_READ ? sizeof(bool) : sizeof(size_t)));
    if (name == EMULATED_READ) *(bool *)value = device->imitates_reads;
    else *(size_t *)value = name == MAX_MSG_SIZE ? LONGEST_SEND : device->longest_read;
    return 0;
}

static int set_option(fid_t fid, int, int, const void *, size_t) {
    REQUIRE(!OWNER(fid, endpoint)->is_running);
    return 0;
}

static int get_name(fid_t fid, void *address, size_t *len) {
    REQUIRE(*len >= ADDRESS && OWNER(fid, endpoint)->is_running);
    memcpy(address, OWNER(fid, endpoint)->address, *len = ADDRESS);
    return 0;
}

static int bind_endpoint(fid_t fid, fid_t other, uint64_t) {
    OWNER(fid, endpoint)->has_events |= other->fclass == FI_CLASS_EQ;
    return 0;
}

static int enable_endpoint(fid_t fid, int command, void *) {
    REQUIRE(command == FI_ENABLE && OWNER(fid, endpoint)->has_events);
    start_adapter(OWNER(fid, endpoint));
    return 0;
}

/* As Slingshot's does, an endpoint stays open while regions are bound to it. */
static int close_endpoint(fid_t fid) {
    struct adapter *adapter = OWNER(fid, endpoint);
    for (struct region *region = adapter->regions; region; region = region->next)
        if (region->is_bound) return -FI_EBUSY;
    if (adapter->is_running) stop_adapter(adapter);
    return 0;
}

int open_endpoint(struct fid_domain *domain, struct fi_info *, struct fid_ep **out, void *) {
    static struct fi_ops base = {sizeof base, .close = close_endpoint, .bind = bind_endpoint, .control = enable_endpoint};
    static struct fi_ops_ep options = {sizeof options, .getopt = get_option, .setopt = set_option};
    static struct fi_ops_cm names = {sizeof names, .getname = get_name};
    static struct fi_ops_msg messages = {sizeof messages, .recv = post_receive, .sendmsg = post_send};
    static struct fi_ops_rma reads = {sizeof reads, .read = post_read};
    *out = &OWNER(domain, domain)->endpoint;
    **out = (struct fid_ep){{FI_CLASS_EP, NULL, &base}, .ops = &options, .cm = &names, .msg = &messages, .rma = &reads};
    return 0;
}

static struct completion *first_completion(struct adapter *adapter) {
    return adapter->completion_count ? &adapter->completions[adapter->first_completion % (SENDS + RECEIVES)] : NULL;
}

static struct completion take_completion(struct adapter *adapter) {
    struct completion taken = *first_completion(adapter);
    adapter->first_completion++, adapter->completion_count--;
    for (size_t at = 0; at < sizeof(struct fi_context2); at++) REQUIRE(((unsigned char *)taken.context)[at] == 0xa5);
    if (taken.work) taken.work->state = FREE;
    return taken;
}

static ssize_t read_queue(struct fid_cq *queue, void *entries, size_t most) {
    struct adapter *adapter = OWNER(queue, queue);
    pthread_mutex_lock(&adapter->lock);
    for (struct work *work = adapter->sends; work < adapter->sends + SENDS; work++)
        REQUIRE(work->state != BEHIND_DOORBELL);
    if (adapter->whim == REFUSING) adapter->whim = RELENTING;
    ssize_t count = 0;
    while ((size_t)count < most && first_completion(adapter) && !first_completion(adapter)->error) {
        struct completion taken = take_completion(adapter);
        ((struct fi_cq_msg_entry *)entries)[count++] = (struct fi_cq_msg_entry){taken.context, 0, taken.len};
    }
    if (!count) count = first_completion(adapter) ? -FI_EAVAIL : -FI_EAGAIN;
    pthread_mutex_unlock(&adapter->lock);
    return count;
}

static ssize_t read_failure(struct fid_cq *queue, struct fi_cq_err_entry *entry, uint64_t) {
    struct adapter *adapter = OWNER(queue, queue);
    pthread_mutex_lock(&adapter->lock);
    struct completion taken = take_completion(adapter);
    pthread_mutex_unlock(&adapter->lock);
    REQUIRE(taken.error);
    *entry = (struct fi_cq_err_entry){taken.context, .err = taken.error};
    return 1;
}

static int get_wakeup(fid_t fid, int command, void *descriptor) {
    REQUIRE(command == FI_GETWAIT);
    *(int *)descriptor = OWNER(fid, queue)->wakeup;
    return 0;
}

static int close_queue(fid_t fid) {
    REQUIRE(!OWNER(fid, queue)->is_running);
    return close(OWNER(fid, queue)->wakeup);
}

int open_queue(struct fid_domain *domain, struct fi_cq_attr *wanted, struct fid_cq **out, void *) {
    static struct fi_ops base = {sizeof base, .close = close_queue, .control = get_wakeup};
    static struct fi_ops_cq calls = {sizeof calls, .read = read_queue, .readerr = read_failure};
    struct adapter *adapter = OWNER(domain, domain);
    if (adapter->device->cannot_wake && wanted->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
    REQUIRE(wanted->format == FI_CQ_FORMAT_MSG && wanted->size <= SENDS + RECEIVES);
    adapter->queue_size = wanted->size;
    adapter->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    *out = &adapter->queue;
    **out = (struct fid_cq){{FI_CLASS_CQ, NULL, &base}, &calls};
    return 0;
}

int try_wait(struct fid_fabric *, struct fid **fids, int count) {
    struct adapter *adapter = OWNER(*fids, queue);
    REQUIRE(count == 1 && !adapter->device->cannot_wake);
    pthread_mutex_lock(&adapter->lock);
    eventfd_t rings;
    eventfd_read(adapter->wakeup, &rings);
    bool is_armed = adapter->is_armed = !adapter->completion_count;
    pthread_mutex_unlock(&adapter->lock);
    return is_armed ? 0 : -FI_EAGAIN;
}
