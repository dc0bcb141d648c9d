/* A libfabric provider named "efa" that needs no adapter and imposes the limits that fi_efa(7) gives
 * efa-direct. A thread plays the adapter, over Unix datagrams. Any breach of a rule aborts the process. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "efa profile: broken rule: %s\n", #condition), abort()))

#define OWNER(pointer, field) ((struct adapter *)((char *)(pointer) - offsetof(struct adapter, field)))

enum { LONGEST_SEND = 8192, SENDS = 128, RECEIVES = 256, ADDRESS = 32, MOST_PEERS = 256 };

/* One offer of one device. */
struct device {
    const char *domain, *fabric;
    size_t longest_read; /* zero for none */
    uint64_t mode;
    int memory_mode;
    bool imitates_reads, cannot_wake, loses_reads;
};

struct region {
    struct fid_mr fid;
    struct adapter *adapter;
    struct region *next;
    char *start;
    size_t len;
    uint64_t rights;
    int users;
    bool is_bound, is_enabled, is_refreshed;
};

/* What crosses between adapters. */
struct frame {
    struct frame *next;
    enum { MESSAGE, READ, DATA, DONE } kind;
    char from[ADDRESS], to[ADDRESS];
    int work, error;
    uint64_t key, address, offset, len;
    size_t size;
    char bytes[];
};

struct work {
    enum { FREE, BEHIND_DOORBELL, RUNG, AWAY, COMPLETE } state;
    bool is_read;
    char *buffer;
    size_t len;
    uint64_t key, address;
    fi_addr_t peer;
    struct region *region;
    void *context;
};

struct completion {
    void *context;
    size_t len;
    int error;
    struct work *work;
};

/* A domain with its one endpoint, address table and completion queue. */
struct adapter {
    struct fid_domain domain;
    struct fid_ep endpoint;
    struct fid_av table;
    struct fid_cq queue;
    const struct device *device;
    size_t prefix;
    pthread_mutex_t lock;
    pthread_t thread;
    bool is_running, is_armed, has_events;
    int socket, doorbell, wakeup;
    enum { UNDECIDED, REFUSING, RELENTING } whim;
    unsigned seed;
    char address[ADDRESS], peers[MOST_PEERS][ADDRESS];
    size_t peer_count;
    struct region *regions;
    struct work sends[SENDS], receives[RECEIVES];
    size_t first_receive, receive_count;
    struct frame *outgoing, *arrived;
    struct completion completions[SENDS + RECEIVES];
    size_t first_completion, completion_count, queue_size;
};

void start_adapter(struct adapter *adapter);
void stop_adapter(struct adapter *adapter);
void ring_doorbell(struct adapter *adapter);

int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out, void *context);
int open_queue(struct fid_domain *domain, struct fi_cq_attr *wanted, struct fid_cq **out, void *context);
int try_wait(struct fid_fabric *fabric, struct fid **fids, int count);
