/* The profile's devices, and what each asks of registered memory. */
#include "profile.h"

#include <rdma/providers/fi_prov.h>

enum { EFA = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR, GIB = 1 << 30 };

static const struct device devices[] = {
    /* EFA's three generations: with reads and writes, with reads alone, and with neither. */
    {"efa_2-rdm", "efa", GIB, 0, .memory_mode = EFA},
    {"efa_2-rdm", "efa-direct", GIB, FI_CONTEXT2 | FI_RX_CQ_DATA, .memory_mode = EFA},
    {"efa_1-rdm", "efa-direct", 0, FI_CONTEXT2, .memory_mode = EFA},
    {"efa_1-rdm", "efa", GIB, 0, .memory_mode = EFA},
    {"efa_0-rdm", "efa-direct", 0, FI_CONTEXT2, .memory_mode = EFA},
    {"efa_0-rdm", "efa", GIB, 0, EFA, .imitates_reads = true},
    /* What other providers may ask. */
    {"offsets", "efa-direct", 100000, FI_CONTEXT, .memory_mode = FI_MR_LOCAL | FI_MR_ENDPOINT},
    {"fussy", "efa-direct", GIB, FI_MSG_PREFIX | FI_ASYNC_IOV, EFA | FI_MR_RAW | FI_MR_MMU_NOTIFY, .cannot_wake = true},
    {"stuck", "efa-direct", GIB, FI_CONTEXT2, EFA, .loses_reads = true},
};
static const struct device *const end = devices + sizeof devices / sizeof *devices;

static int get_info(uint32_t, const char *, const char *, uint64_t, const struct fi_info *hints, struct fi_info **list) {
    struct fi_info **last = list;
    *list = NULL;
    if (!hints || hints->ep_attr->type != FI_EP_RDM || hints->tx_attr->msg_order) return -FI_ENODATA;
    if (hints->caps & (FI_TAGGED | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_FENCE)) return -FI_ENODATA;
    for (const struct device *device = devices; device < end; device++) {
        if (device->mode & ~hints->mode || device->memory_mode & ~hints->domain_attr->mr_mode) continue;
        if (hints->caps & FI_RMA && !device->longest_read) continue;
        struct fi_info *info = *last = fi_allocinfo();
        last = &info->next;
        info->caps = hints->caps, info->mode = device->mode, info->addr_format = FI_ADDR_EFA;
        info->tx_attr->size = SENDS, info->rx_attr->size = RECEIVES;
        info->ep_attr->type = FI_EP_RDM;
        info->ep_attr->max_msg_size = hints->caps & FI_RMA ? GIB : LONGEST_SEND;
        info->ep_attr->msg_prefix_size = device->mode & FI_MSG_PREFIX ? 40 : 0;
        info->domain_attr->name = strdup(device->domain);
        info->domain_attr->mr_mode = device->memory_mode;
        info->domain_attr->mr_key_size = device->memory_mode & FI_MR_PROV_KEY ? 8 : 1;
        info->domain_attr->data_progress = FI_PROGRESS_AUTO;
        info->fabric_attr->name = strdup(device->fabric);
    }
    return *list ? 0 : -FI_ENODATA;
}

static int close_region(fid_t fid) {
    struct region *region = (struct region *)fid, **at = &region->adapter->regions;
    pthread_mutex_lock(&region->adapter->lock);
    REQUIRE(region->is_bound || !region->users);
    while (*at != region) at = &(*at)->next;
    *at = region->next;
    pthread_mutex_unlock(&region->adapter->lock);
    /* Closing a bound region revokes the adapter's use of it. */
    if (region->users) stop_adapter(region->adapter);
    free(region);
    return 0;
}

static int bind_region(fid_t fid, fid_t endpoint, uint64_t flags) {
    struct region *region = (struct region *)fid;
    REQUIRE(region->adapter->device->memory_mode & FI_MR_ENDPOINT && endpoint->fclass == FI_CLASS_EP && !flags);
    region->is_bound = true;
    return 0;
}

static int control_region(fid_t fid, int command, void *argument) {
    struct region *region = (struct region *)fid;
    if (command == FI_REFRESH) {
        const struct fi_mr_attr *range = &((struct fi_mr_modify *)argument)->attr;
        REQUIRE(range->iov_count == 1 && range->mr_iov->iov_base == region->start);
        region->is_refreshed = true;
    } else {
        REQUIRE(command == FI_ENABLE && region->is_bound);
        region->is_enabled = true;
    }
    return 0;
}

static int register_region(fid_t fid, const void *start, size_t len, uint64_t rights, uint64_t offset, uint64_t key,
                           uint64_t, struct fid_mr **out, void *) {
    static struct fi_ops base = {sizeof base, .close = close_region, .bind = bind_region, .control = control_region};
    static _Atomic uint64_t last_key = 0xfedcba98ull << 32;
    struct adapter *adapter = OWNER(fid, domain);
    int mode = adapter->device->memory_mode;
    REQUIRE(!offset && (mode & FI_MR_PROV_KEY || key < 256));
    REQUIRE(!(rights & FI_REMOTE_READ && mode & FI_MR_RAW));
    if (mode & FI_MR_PROV_KEY) key = ++last_key;
    for (struct region *region = adapter->regions; region; region = region->next)
        if (region->fid.key == key) return -FI_ENOKEY;
    struct region *region = malloc(sizeof *region);
    *region = (struct region){{{FI_CLASS_MR, NULL, &base}, region, key}, adapter, adapter->regions, (char *)start,
                              len, rights, .is_enabled = !(mode & FI_MR_ENDPOINT)};
    pthread_mutex_lock(&adapter->lock);
    adapter->regions = region;
    pthread_mutex_unlock(&adapter->lock);
    *out = &region->fid;
    return 0;
}

static int insert_address(struct fid_av *table, const void *address, size_t count, fi_addr_t *out, uint64_t, void *) {
    struct adapter *adapter = OWNER(table, table);
    REQUIRE(count == 1 && adapter->peer_count < MOST_PEERS);
    pthread_mutex_lock(&adapter->lock);
    memcpy(adapter->peers[*out = adapter->peer_count++], address, ADDRESS);
    pthread_mutex_unlock(&adapter->lock);
    return 1;
}

static int close_table(fid_t fid) {
    REQUIRE(!OWNER(fid, table)->is_running);
    return 0;
}

static int open_table(struct fid_domain *domain, struct fi_av_attr *, struct fid_av **out, void *) {
    static struct fi_ops base = {sizeof base, .close = close_table};
    static struct fi_ops_av calls = {sizeof calls, .insert = insert_address};
    *out = &OWNER(domain, domain)->table;
    **out = (struct fid_av){{FI_CLASS_AV, NULL, &base}, &calls};
    return 0;
}

static int close_domain(fid_t fid) {
    REQUIRE(!OWNER(fid, domain)->regions && !OWNER(fid, domain)->is_running);
    free(OWNER(fid, domain));
    return 0;
}

static int open_domain(struct fid_fabric *, struct fi_info *info, struct fid_domain **out, void *) {
    static struct fi_ops base = {sizeof base, .close = close_domain};
    static struct fi_ops_domain calls = {sizeof calls, .av_open = open_table, .cq_open = open_queue, .endpoint = open_endpoint};
    static struct fi_ops_mr memory = {sizeof memory, .reg = register_region};
    struct adapter *adapter = calloc(1, sizeof *adapter);
    const struct device *device = devices;
    while (strcmp(device->domain, info->domain_attr->name) || strcmp(device->fabric, info->fabric_attr->name)) device++;
    adapter->device = device;
    adapter->prefix = info->ep_attr->msg_prefix_size;
    pthread_mutex_init(&adapter->lock, NULL);
    *out = &adapter->domain;
    **out = (struct fid_domain){{FI_CLASS_DOMAIN, NULL, &base}, &calls, &memory};
    return 0;
}

static int close_nothing(fid_t) { return 0; }

static struct fi_ops stateless = {sizeof stateless, .close = close_nothing};

static ssize_t read_no_failure(struct fid_eq *, struct fi_eq_err_entry *, uint64_t) { return -FI_EAGAIN; }

static int open_events(struct fid_fabric *, struct fi_eq_attr *, struct fid_eq **out, void *) {
    static struct fi_ops_eq calls = {sizeof calls, .readerr = read_no_failure};
    static struct fid_eq events = {{FI_CLASS_EQ, NULL, &stateless}, &calls};
    *out = &events;
    return 0;
}

static int open_fabric(struct fi_fabric_attr *, struct fid_fabric **out, void *) {
    static struct fi_ops_fabric calls = {sizeof calls, .domain = open_domain, .eq_open = open_events, .trywait = try_wait};
    static struct fid_fabric fabric = {{FI_CLASS_FABRIC, NULL, &stateless}, .ops = &calls};
    *out = &fabric;
    return 0;
}

struct fi_provider *fi_prov_ini(void) {
    static struct fi_provider provider = {.name = "efa", .getinfo = get_info, .fabric = open_fabric};
    provider.version = provider.fi_version = fi_version();
    return &provider;
}
