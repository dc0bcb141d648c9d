/* Preloaded, it has connections made through librdmacm resend after 67 ms. Soft-RoCE finds many losses only by
 * that timeout, which is otherwise 2 s, and libfabric has no setting for it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
    __typeof__(rdma_create_qp) *create = dlsym(RTLD_NEXT, "rdma_create_qp");
    uint8_t code = 14;
    return rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &code, sizeof code) ?: create(id, domain, wanted);
}
