/* Two ranks: every size, mode and kind of buffer arrives exactly, and nothing else is written. */
#include "buffers.h"

static const int LARGEST = 8 << 20;

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Isend(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

typedef struct {
    size_t bytes, room;
    Kind from, to;
    /* Otherwise the message is known to have arrived before the receive is posted. */
    bool posted_first;
    Send *send;
    Isend *isend;
} Transfer;

static void send_side(Transfer t, uint64_t seed) {
    Buffer b = full_buffer(t.from, t.bytes, seed);
    if (t.posted_first) receive_pattern(0, 0, !rank, 1);
    if (t.isend) {
        MPI_Request request;
        t.isend(OF(b), !rank, 0, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        (t.send ? t.send : MPI_Send)(OF(b), !rank, 0, WORLD);
    }
    check_and_drop(&b, t.bytes, seed);
}

static void receive_side(Transfer t, uint64_t seed) {
    Buffer b = blank_buffer(t.to, t.room);
    MPI_Request request;
    MPI_Status status;
    if (!t.posted_first) MPI_Probe(!rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(OF(b), !rank, 0, WORLD, &request);
    if (t.posted_first) send_pattern(0, 0, !rank, 1);
    int code = MPI_Wait(&request, &status);
    CHECK_ERROR(code, t.bytes > t.room ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    if (t.bytes <= t.room) CHECK_STATUS(status, !rank, 0, t.bytes);
    /* MPI leaves a truncated buffer's contents open; only what is around them must be intact. */
    else scatter_pattern(&b, b.data, t.room, seed);
    check_and_drop(&b, t.bytes < t.room ? t.bytes : t.room, seed);
}

static void transfer(Transfer t) {
    static uint64_t seed;
    seed++;
    if (rank == (int)(mix(seed) % 2)) send_side(t, seed);
    else receive_side(t, seed);
}

static void in_both_orders(Transfer t) {
    for (int posted_first = 0; posted_first < 2; posted_first++) {
        t.posted_first = posted_first;
        transfer(t);
    }
}

static void exactly(size_t bytes) { in_both_orders((Transfer){.bytes = bytes, .room = bytes}); }

static void every_small_size(void) {
    for (size_t bytes = 0; bytes <= (sampled() ? 130 : 1100); bytes++) exactly(bytes);
}

/* A threshold is a round number, less a header or two. */
static void sizes_around_round_numbers(void) {
    static const int OFFSETS[] = {0, 1, -1, -8, -15, -16, -17, -24, -32, -33, -48, -64, -65, 16, 17};
    for (int round = 1024; round <= 128 << 10; round += round < 16 << 10 || !sampled() ? 1024 : round)
        for (int i = 0; i < (sampled() ? 3 : COUNT(OFFSETS)); i++) exactly(round + OFFSETS[i]);
    for (int power = 256 << 10; power <= (sampled() ? LARGEST / 4 : LARGEST); power *= 2)
        for (int i = 0; i < 3; i++) exactly(power + OFFSETS[i]);
}

static void every_pair_of_buffer_kinds(void) {
    FOR_SOME_SIZES(bytes)
        for (int pair = 0; pair < KINDS * KINDS; pair += sampled() ? 3 : 1)
            in_both_orders((Transfer){.bytes = bytes, .room = bytes + pair % 2 * 77, .from = pair / KINDS, .to = pair % KINDS});
}

static void every_mode(void) {
    Send *sends[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    Isend *isends[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    void *attached = allocate(LARGEST);
    FOR_SOME_SIZES(bytes)
        for (int mode = 0; mode < 2 * COUNT(sends); mode++) {
            Transfer t = {bytes, bytes, mode % KINDS, PLAIN, true, sends[mode / 2], mode % 2 ? isends[mode / 2] : NULL};
            MPI_Buffer_attach(attached, LARGEST);
            if (t.send == MPI_Rsend) transfer(t);
            else in_both_orders(t);
            MPI_Buffer_detach(&attached, &(int){0});
        }
    free(attached);
}

static void truncation_writes_nothing_outside(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FOR_SOME_SIZES(bytes)
        for (Kind kind = 0; kind < KINDS && bytes; kind += sampled() ? 3 : 1) {
            size_t rooms[] = {0, 5, bytes / 2, bytes - 1};
            for (int i = 0; i < COUNT(rooms); i++)
                in_both_orders((Transfer){.bytes = bytes, .room = rooms[i], .from = (kind + i) % KINDS, .to = kind});
        }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void exchange_with(int other) {
    FOR_SOME_SIZES(bytes)
        for (Kind kind = 0; kind < KINDS; kind += sampled() ? 3 : 1) {
            Buffer out = full_buffer(kind, bytes, rank), in = blank_buffer((kind + 1) % KINDS, bytes);
            MPI_Status status;
            MPI_Sendrecv(OF(out), other, 2, OF(in), other, 2, WORLD, &status);
            CHECK_STATUS(status, other, 2, bytes);
            check_and_drop(&in, bytes, other);
            MPI_Sendrecv_replace(OF(out), other, 3, MPI_ANY_SOURCE, 3, WORLD, &status);
            CHECK_STATUS(status, other, 3, bytes);
            check_and_drop(&out, bytes, other);
        }
}

static void sendrecv(void) { exchange_with(!rank); }
static void sendrecv_to_self(void) { exchange_with(rank); }

static void send_to_self_before_receiving(void) {
    FOR_SOME_SIZES(bytes) {
        Buffer out = full_buffer(SHORT_RUNS, bytes, 1), in = blank_buffer(LONG_RUNS, bytes);
        MPI_Request request;
        MPI_Issend(OF(out), 0, 0, MPI_COMM_SELF, &request);
        CHECK(!is_complete(request));
        MPI_Recv(OF(in), 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        drop_buffer(&out);
        check_and_drop(&in, bytes, 1);
    }
}

static void proc_null(void) {
    Buffer b = blank_buffer(PLAIN, 100);
    MPI_Status statuses[5];
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Ssend(OF(b), MPI_PROC_NULL, 0, WORLD);
    MPI_Irecv(OF(b), MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Isend(OF(b), MPI_PROC_NULL, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    MPI_Recv(OF(b), MPI_PROC_NULL, 0, WORLD, &statuses[1]);
    MPI_Probe(MPI_PROC_NULL, 0, WORLD, &statuses[2]);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &statuses[3]);
    CHECK_EQUAL(message, MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(OF(b), &message, &statuses[4]);
    CHECK_EQUAL(message, MPI_MESSAGE_NULL);
    for (int i = 0; i < COUNT(statuses); i++) CHECK_STATUS(statuses[i], MPI_PROC_NULL, MPI_ANY_TAG, 0);
    check_and_drop(&b, 0, 0);
}

static void a_datatype_may_be_freed_while_in_use(void) {
    FOR_SOME_SIZES(bytes) {
        Buffer b = rank ? blank_buffer(SHORT_RUNS, bytes) : full_buffer(SHORT_RUNS, bytes, 4);
        MPI_Request request;
        if (rank) MPI_Irecv(OF(b), 0, 0, WORLD, &request);
        else MPI_Isend(OF(b), 1, 0, WORLD, &request);
        MPI_Type_free(&b.type);
        b.type = MPI_BYTE;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_and_drop(&b, bytes, 4);
    }
}

/* The allocator hands the same addresses out again, with new pages and new contents behind them. */
static void a_reused_address_sends_its_new_contents(void) {
    for (int i = 0; i < (sampled() ? 6 : 300); i++) {
        size_t bytes = 300000 + i % 3 * 4096;
        Kind kind = i / 3 % 2 ? ALLOC_MEM : PLAIN;
        transfer((Transfer){.bytes = bytes, .room = bytes, .from = kind, .to = kind, .posted_first = true});
    }
}

TESTS(TEST(every_small_size), TEST(sizes_around_round_numbers), TEST(every_pair_of_buffer_kinds), TEST(every_mode),
      TEST(truncation_writes_nothing_outside), TEST(sendrecv), TEST(sendrecv_to_self),
      TEST(send_to_self_before_receiving), TEST(proc_null), TEST(a_datatype_may_be_freed_while_in_use),
      TEST(a_reused_address_sends_its_new_contents))
