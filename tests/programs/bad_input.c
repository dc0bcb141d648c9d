/* Bad input gets its error class, and a text that names the rank, the call, the argument and its value. */
#include "check.h"
#include <limits.h>

static void refused(int code, int class, const char *source, const char *words) {
    char text[MPI_MAX_ERROR_STRING], start[80];
    int found, length;
    MPI_Error_class(code, &found);
    MPI_Error_string(code, text, &length);
    snprintf(start, sizeof start, "%.*s on rank %d: ", (int)strcspn(source, "("), source, rank);
    if (found != class || strncmp(text, start, strlen(start)) || !strstr(text, words)) {
        fprintf(stderr, "%s gave class %d, \"%s\"; expected %d, \"%s\"\n", source, found, text, class, words);
        exit(1);
    }
    CHECK(length == (int)strlen(text));
}
#define REFUSED(call, class, words) refused(call, class, #call, words)

static const char *said(const char *words, int value) {
    static char text[64];
    snprintf(text, sizeof text, "%s %d", words, value);
    return text;
}

static void envelopes(void) {
    int x = 0;
    MPI_Request request;
    REFUSED(MPI_Send(&x, 1, MPI_INT, 77, 0, WORLD), MPI_ERR_RANK, "dest is 77");
    REFUSED(MPI_Send(&x, 1, MPI_INT, ranks, 0, WORLD), MPI_ERR_RANK, "dest is");
    REFUSED(MPI_Isend(&x, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request), MPI_ERR_RANK, said("dest is", MPI_ANY_SOURCE));
    REFUSED(MPI_Recv(&x, 1, MPI_INT, -9, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK, "source is -9");
    REFUSED(MPI_Send(&x, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG, said("tag is", MPI_ANY_TAG));
    REFUSED(MPI_Irecv(&x, 1, MPI_INT, 0, -5, WORLD, &request), MPI_ERR_TAG, "tag is -5");
    REFUSED(MPI_Bcast(&x, 1, MPI_INT, 99, WORLD), MPI_ERR_ROOT, "root is 99");
    REFUSED(MPI_Ibcast(&x, 1, MPI_INT, MPI_ROOT, WORLD, &request), MPI_ERR_ROOT, said("root is", MPI_ROOT));
    REFUSED(MPI_Irecv(&x, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG, "request is NULL");
    if (MPI_STATUS_IGNORE != NULL)
        REFUSED(MPI_Recv(&x, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG, "status is NULL");
    REFUSED(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG, "rank is NULL");
}

static void data(void) {
    int x[4] = {0}, y[4], position = 0, counts[2] = {1, -4}, displacements[2] = {0, 1};
    double real = 0, sum;
    MPI_Datatype type;
    REFUSED(MPI_Send(x, -3, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "count is -3");
    REFUSED(MPI_Send(x, 1, MPI_DATATYPE_NULL, 0, 0, WORLD), MPI_ERR_TYPE, "null datatype");
    CHECK_EQUAL(MPI_Sendrecv(NULL, 0, MPI_DATATYPE_NULL, rank, 0, NULL, 0, MPI_DATATYPE_NULL, rank, 0, WORLD, MPI_STATUS_IGNORE),
                MPI_SUCCESS);
    REFUSED(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "buf is NULL");
    REFUSED(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "buf is MPI_IN_PLACE");
    REFUSED(MPI_Send_c(x, 1LL << 61, MPI_DOUBLE, 0, 0, WORLD), MPI_ERR_COUNT, "count is 2305843009213693952");
    REFUSED(MPI_Type_indexed(2, counts, displacements, MPI_INT, &type), MPI_ERR_ARG, "array_of_blocklengths[1] is -4");
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    REFUSED(MPI_Send(x, 1, type, 0, 0, WORLD), MPI_ERR_TYPE, "not committed");
    REFUSED(MPI_Bcast(x, 1, type, 0, WORLD), MPI_ERR_TYPE, "not committed");
    MPI_Type_commit(&type);
    REFUSED(MPI_Send_c(x, LLONG_MAX / 4, type, 0, 0, WORLD), MPI_ERR_COUNT, "count is");
    MPI_Type_free(&type);
    REFUSED(MPI_Pack(x, 4, MPI_INT, y, 15, &position, WORLD), MPI_ERR_TRUNCATE, "15");
    REFUSED(MPI_Unpack(x, 15, &position, y, 4, MPI_INT, WORLD), MPI_ERR_TRUNCATE, "15");
    REFUSED(MPI_Allreduce(&real, &sum, 1, MPI_DOUBLE, MPI_BAND, WORLD), MPI_ERR_OP, "");
    REFUSED(MPI_Allreduce(x, x, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    REFUSED(MPI_Allreduce(x, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER, "recvbuf is MPI_IN_PLACE");
    REFUSED(MPI_Allgatherv(x, 1, MPI_INT, y, NULL, displacements, MPI_INT, WORLD), MPI_ERR_ARG, "recvcounts is NULL");
}

static void truncation(void) {
    int out[4] = {1, 2, 3, 4}, in[4] = {0}, class;
    MPI_Request requests[2];
    MPI_Status status, statuses[2];
    MPI_Isend(out, 4, MPI_INT, (rank + 1) % ranks, 8, WORLD, &requests[0]);
    REFUSED(MPI_Recv(in, 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status), MPI_ERR_TRUNCATE, "16");
    CHECK(in[2] == 0 && in[3] == 0 && status.MPI_TAG == 8);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);

    /* A request's error goes to the handler of its own communicator. */
    MPI_Comm lenient;
    MPI_Comm_dup(WORLD, &lenient);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Isend(out, 4, MPI_INT, rank, 0, lenient, &requests[0]);
    MPI_Irecv(in, 1, MPI_INT, rank, 0, lenient, &requests[1]);
    statuses[0].MPI_ERROR = -1;
    CHECK(MPI_Waitall(2, requests, statuses) == MPI_ERR_IN_STATUS);
    MPI_Error_class(statuses[1].MPI_ERROR, &class);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && class == MPI_ERR_TRUNCATE);
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_free(&lenient);
}

/* None of the five is a live handle. */
static void mismatched_lengths(void) {
    int in[8];
    char out[sizeof in] = {0};
    int code = MPI_Bcast(in, rank == 0 ? 2 : 8, MPI_INT, 0, WORLD);
    if (rank > 0) refused(code, MPI_ERR_COUNT, "MPI_Bcast(", "8 bytes are sent where 32 are expected");

    MPI_Datatype spaced;
    MPI_Request request;
    MPI_Type_vector(4, 1, 2, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    for (int bytes = 0; bytes <= 16; bytes++) {
        MPI_Isend(out, bytes, MPI_BYTE, (rank + 1) % ranks, 9, WORLD, &request);
        code = MPI_Recv(in, 1, spaced, (rank + ranks - 1) % ranks, 9, WORLD, MPI_STATUS_IGNORE);
        if (bytes % sizeof *in) refused(code, MPI_ERR_TYPE, "MPI_Recv(", "ends inside an element");
        else CHECK_EQUAL(code, MPI_SUCCESS);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Type_free(&spaced);
}

static void aliased_buffers(void) {
    int x[2] = {0}, *own = &x[rank], ones[2] = {1, 1}, places[2] = {0, 1};
    const char *words = "is in the call's other buffer";
    MPI_Request request;
    REFUSED(MPI_Gather(own, 1, MPI_INT, x, 1, MPI_INT, rank, WORLD), MPI_ERR_BUFFER, words);
    REFUSED(MPI_Gatherv(own, 1, MPI_INT, x, ones, places, MPI_INT, rank, WORLD), MPI_ERR_BUFFER, words);
    REFUSED(MPI_Iscatter(x, 1, MPI_INT, own, 1, MPI_INT, rank, WORLD, &request), MPI_ERR_BUFFER, words);
    REFUSED(MPI_Scatterv(x, ones, places, MPI_INT, own, 1, MPI_INT, rank, WORLD), MPI_ERR_BUFFER, words);
    REFUSED(MPI_Allgather(own, 1, MPI_INT, x, 1, MPI_INT, WORLD), MPI_ERR_BUFFER, words);
    REFUSED(MPI_Allgatherv(own, 1, MPI_INT, x, ones, places, MPI_INT, WORLD), MPI_ERR_BUFFER, words);
    REFUSED(MPI_Alltoall(x, 1, MPI_INT, x, 1, MPI_INT, WORLD), MPI_ERR_BUFFER, words);
    REFUSED(MPI_Alltoallv(x, ones, places, MPI_INT, x, ones, places, MPI_INT, WORLD), MPI_ERR_BUFFER, words);
    REFUSED(MPI_Exscan(x, x, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER, words);
    /* Empty buffers cannot overlap, and nor do two halves of one array. */
    int none[2] = {0}, halves[4] = {0}, later[2] = {2, 3};
    CHECK_EQUAL(MPI_Allgather(x, 0, MPI_INT, x, 0, MPI_INT, WORLD), MPI_SUCCESS);
    CHECK_EQUAL(MPI_Alltoallv(x, none, places, MPI_INT, x, none, places, MPI_INT, WORLD), MPI_SUCCESS);
    CHECK_EQUAL(MPI_Alltoallv(halves, ones, places, MPI_INT, halves, ones, later, MPI_INT, WORLD), MPI_SUCCESS);
}

static void failed_constructors(void) {
    int too_many = ranks + 1, negative = -1;
    MPI_Comm comm = WORLD;
    MPI_Datatype type = MPI_INT;
    CHECK(MPI_Cart_create(WORLD, 1, &too_many, &negative, 0, &comm) != MPI_SUCCESS && comm == MPI_COMM_NULL);
    CHECK(MPI_Type_indexed(1, &negative, &too_many, MPI_INT, &type) != MPI_SUCCESS && type == MPI_DATATYPE_NULL);
}

static void forgive(MPI_Comm *comm, int *code, ...) { (void)comm, *code = MPI_SUCCESS; }

static void a_handler_chooses_the_code(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(forgive, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    CHECK_EQUAL(MPI_Comm_rank(WORLD, NULL), MPI_SUCCESS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Errhandler_free(&handler);
}

static void dead_handles(MPI_Comm comm, MPI_Datatype type, MPI_Group group, MPI_Info info, MPI_Op op) {
    int x = 0, y;
    REFUSED(MPI_Send(&x, 1, MPI_INT, 0, 0, comm), MPI_ERR_COMM, "comm is 0x");
    REFUSED(MPI_Comm_free(&comm), MPI_ERR_COMM, "comm is 0x");
    REFUSED(MPI_Send(&x, 1, type, 0, 0, WORLD), MPI_ERR_TYPE, "datatype is 0x");
    REFUSED(MPI_Type_free(&type), MPI_ERR_TYPE, "datatype is 0x");
    REFUSED(MPI_Group_size(group, &x), MPI_ERR_GROUP, "group is 0x");
    REFUSED(MPI_Info_set(info, "a", "b"), MPI_ERR_INFO, "info is 0x");
    REFUSED(MPI_Allreduce(&x, &y, 1, MPI_INT, op, WORLD), MPI_ERR_OP, "op is 0x");
}

static void keep(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)in, (void)inout, (void)count, (void)type;
}

static void handles(void) {
    struct { MPI_Comm comm; MPI_Datatype type; MPI_Group group; MPI_Info info; MPI_Op op; MPI_Request request; } live, stale;
    int x = 0, flag;
    MPI_Comm_dup(WORLD, &live.comm);
    MPI_Type_dup(MPI_INT, &live.type);
    MPI_Comm_group(WORLD, &live.group);
    MPI_Info_create(&live.info);
    MPI_Op_create(keep, 1, &live.op);
    MPI_Irecv(&x, 1, MPI_INT, rank, 0, WORLD, &live.request);
    dead_handles((MPI_Comm)live.op, (MPI_Datatype)live.comm, (MPI_Group)live.type, (MPI_Info)live.group, (MPI_Op)live.info);
    stale = live;
    MPI_Comm_free(&live.comm);
    MPI_Type_free(&live.type);
    MPI_Group_free(&live.group);
    MPI_Info_free(&live.info);
    MPI_Op_free(&live.op);
    MPI_Cancel(&live.request);
    MPI_Wait(&live.request, MPI_STATUS_IGNORE);
    dead_handles(stale.comm, stale.type, stale.group, stale.info, stale.op);
    dead_handles(live.comm, live.type, live.group, live.info, live.op);
    REFUSED(MPI_Wait(&stale.request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "request is 0x");
    REFUSED(MPI_Waitall(1, &stale.request, MPI_STATUSES_IGNORE), MPI_ERR_REQUEST, "array_of_requests[0] is 0x");

    unsigned seed = 1;
    for (int round = 0; round < 2000; round++) {
        seed = seed * 1664525 + 1013904223;
        int wild = (int)seed;
        MPI_Errhandler handler = MPI_Errhandler_fromint(wild);
        MPI_Request request = MPI_Request_fromint(wild);
        MPI_Message message = MPI_Message_fromint(wild);
        dead_handles(MPI_Comm_fromint(wild), MPI_Type_fromint(wild), MPI_Group_fromint(wild), MPI_Info_fromint(wild),
                     MPI_Op_fromint(wild));
        REFUSED(MPI_Errhandler_free(&handler), MPI_ERR_ERRHANDLER, "errhandler is 0x");
        REFUSED(MPI_Comm_delete_attr(WORLD, wild), MPI_ERR_KEYVAL, "comm_keyval is 0x");
        REFUSED(MPI_Test(&request, &flag, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "request is 0x");
        REFUSED(MPI_Start(&request), MPI_ERR_REQUEST, "request is 0x");
        REFUSED(MPI_Mrecv(&x, 1, MPI_INT, &message, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "message is 0x");
    }

    MPI_Comm world = WORLD;
    MPI_Datatype integer = MPI_INT;
    REFUSED(MPI_Comm_free(&world), MPI_ERR_COMM, "predefined");
    REFUSED(MPI_Type_free(&integer), MPI_ERR_TYPE, "predefined");
    REFUSED(MPI_Init(NULL, NULL), MPI_ERR_OTHER, "already");
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    envelopes();
    data();
    truncation();
    mismatched_lengths();
    aliased_buffers();
    failed_constructors();
    a_handler_chooses_the_code();
    handles();
    return MPI_Finalize();
}
