/* What the Wait and Test families, probes and buffered sends do to handles and statuses. */
#include "check.h"

#define S MPI_COMM_SELF

static int count_of(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    return count;
}

static int is_empty(const MPI_Status *status) {
    return status->MPI_SOURCE == MPI_ANY_SOURCE && status->MPI_TAG == MPI_ANY_TAG && count_of(status) == 0;
}

static int is_from_nobody(const MPI_Status *status) {
    return status->MPI_SOURCE == MPI_PROC_NULL && status->MPI_TAG == MPI_ANY_TAG && count_of(status) == 0;
}

static void families(void) {
    int x[3] = {0}, seven = 7, index, flag, count, indices[3];
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status status, statuses[3];
    MPI_Recv_init(&x[1], 1, MPI_INT, 0, 1, S, &requests[1]);
    requests[2] = MPI_REQUEST_NULL;
    MPI_Waitany(3, requests, &index, &status);
    MPI_Waitsome(3, requests, &count, indices, statuses);
    CHECK(index == MPI_UNDEFINED && count == MPI_UNDEFINED && is_empty(&status));
    MPI_Waitall(3, requests, statuses);
    CHECK(is_empty(&statuses[0]) && is_empty(&statuses[1]) && requests[1] != MPI_REQUEST_NULL);

    MPI_Startall(1, &requests[1]);
    MPI_Irecv(&x[2], 1, MPI_INT, 0, 2, S, &requests[2]);
    MPI_Testany(3, requests, &index, &flag, &status);
    MPI_Testsome(3, requests, &count, indices, statuses);
    CHECK(!flag && index == MPI_UNDEFINED && count == 0);
    MPI_Ssend(&seven, 1, MPI_INT, 0, 2, S);
    MPI_Testall(3, requests, &flag, statuses);
    CHECK(!flag && requests[2] != MPI_REQUEST_NULL);
    MPI_Request_get_status(requests[2], &flag, &status);
    MPI_Request_get_status_some(3, requests, &count, indices, statuses);
    CHECK(flag && status.MPI_TAG == 2 && count == 1 && indices[0] == 2);
    statuses[0].MPI_ERROR = 1234;
    MPI_Waitsome(3, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 2 && statuses[0].MPI_TAG == 2 && statuses[0].MPI_ERROR == 1234);
    CHECK(x[2] == 7 && requests[2] == MPI_REQUEST_NULL);
    MPI_Rsend(&seven, 1, MPI_INT, 0, 1, S);
    MPI_Waitany(3, requests, &index, &status);
    CHECK(index == 1 && x[1] == 7 && count_of(&status) == 1 && requests[1] != MPI_REQUEST_NULL);

    MPI_Start(&requests[1]);
    MPI_Cancel(&requests[1]);
    MPI_Wait(&requests[1], &status);
    MPI_Test_cancelled(&status, &flag);
    MPI_Request_free(&requests[1]);
    CHECK(flag && requests[1] == MPI_REQUEST_NULL);
}

static void nobody(void) {
    int x = 0, flag;
    MPI_Request request;
    MPI_Message message;
    MPI_Status status[5];
    MPI_Recv(&x, 1, MPI_INT, MPI_PROC_NULL, 3, S, &status[0]);
    MPI_Irecv(&x, 1, MPI_INT, MPI_PROC_NULL, 3, S, &request);
    MPI_Wait(&request, &status[1]);
    MPI_Sendrecv(&flag, 1, MPI_INT, MPI_PROC_NULL, 3, &x, 1, MPI_INT, MPI_PROC_NULL, 3, S, &status[2]);
    MPI_Improbe(MPI_PROC_NULL, 3, S, &flag, &message, &status[3]);
    CHECK(flag && message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&x, 1, MPI_INT, &message, &status[4]);
    CHECK(message == MPI_MESSAGE_NULL);
    for (int i = 0; i < 5; i++)
        CHECK(is_from_nobody(&status[i]));
}

static void buffered_and_probed(void) {
    static char room[2 * (8 + MPI_BSEND_OVERHEAD)];
    int out[2] = {4, 5}, in[2] = {0}, size, flag;
    void *detached;
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    MPI_Buffer_attach(room, sizeof room);
    MPI_Bsend(out, 2, MPI_INT, 0, 1, S);
    MPI_Ibsend(out, 1, MPI_INT, 0, 2, S, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Mprobe(0, MPI_ANY_TAG, S, &message, &status);
    CHECK(count_of(&status) == 2);
    MPI_Iprobe(0, 1, S, &flag, &status);
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, S, &status);
    CHECK(!flag && status.MPI_TAG == 2);
    MPI_Imrecv(in, 2, MPI_INT, &message, &request);
    MPI_Wait(&request, &status);
    CHECK(in[1] == 5 && status.MPI_TAG == 1);

    /* The 5 goes out as the 4 comes in. */
    MPI_Isendrecv_replace(&in[1], 1, MPI_INT, 0, 3, 0, 2, S, &request);
    MPI_Recv(&in[0], 1, MPI_INT, 0, 3, S, MPI_STATUS_IGNORE);
    MPI_Wait(&request, &status);
    CHECK(in[0] == 5 && in[1] == 4 && status.MPI_TAG == 2);
    MPI_Buffer_detach(&detached, &size);
    CHECK(detached == room && size == sizeof room);
}

static void a_send_to_oneself_is_cancelled_at_once(void) {
    MPI_Request request;
    MPI_Status status;
    int done, cancelled;
    MPI_Issend(NULL, 0, MPI_INT, 0, 9, S, &request);
    MPI_Probe(0, 9, S, &status);
    MPI_Cancel(&request);
    MPI_Test(&request, &done, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(done && cancelled);
}

TESTS(TEST(a_send_to_oneself_is_cancelled_at_once), TEST(families), TEST(nobody), TEST(buffered_and_probed))
