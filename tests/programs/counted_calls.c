/* Each message, window, file and datatype call that has a large-count form; with LARGE, that form. On two ranks. */
#include "check.h"

#ifdef LARGE
#define CALL(name, ...) MPI_##name##_c(__VA_ARGS__)
typedef MPI_Count Count, Offset;
#else
#define CALL(name, ...) MPI_##name(__VA_ARGS__)
typedef int Count;
typedef MPI_Aint Offset;
#endif

#define IGNORE MPI_STATUS_IGNORE
#define PEER (1 - rank)

static MPI_Request request;
static int out[2], in[3], serial;

static void wait_for_it(void) { MPI_Wait(&request, IGNORE); }

static void run_once(void) {
    MPI_Start(&request);
    wait_for_it();
    MPI_Request_free(&request);
}

/* Two new values to move, and room for one too many. */
static void renew(void) {
    serial++;
    out[0] = 10 * serial + rank, out[1] = -out[0];
    in[0] = in[1] = in[2] = 0;
}

#define CHECK_CAME_FROM(sender) CHECK(in[0] == 10 * serial + (sender) && in[1] == -in[0] && in[2] == 0)
#define OUTGOING out, 2, MPI_INT, PEER, 5, WORLD
#define INCOMING in, 3, MPI_INT, PEER, 5, WORLD

/* The receive is posted first, as ready mode needs. */
#define SENDS(sending)                               \
    do {                                             \
        MPI_Request receive;                         \
        renew();                                     \
        CALL(Irecv, INCOMING, &receive);             \
        MPI_Barrier(WORLD);                          \
        sending;                                     \
        MPI_Wait(&receive, IGNORE);                  \
        CHECK_CAME_FROM(PEER);                       \
    } while (0)
#define SENDS_IN_EACH_FORM(blocking, nonblocking)                       \
    SENDS(CALL(blocking, OUTGOING));                                    \
    SENDS((CALL(nonblocking, OUTGOING, &request), wait_for_it()));      \
    SENDS((CALL(blocking##_init, OUTGOING, &request), run_once()))

static void each_mode_sends(void) {
    char room[3][1000], *detached;
    Count size;
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    CALL(Buffer_attach, room[0], 1000), CALL(Comm_attach_buffer, WORLD, room[1], 999);
    CALL(Session_attach_buffer, session, room[2], 998);
    SENDS_IN_EACH_FORM(Send, Isend);
    SENDS_IN_EACH_FORM(Ssend, Issend);
    SENDS_IN_EACH_FORM(Rsend, Irsend);
    SENDS_IN_EACH_FORM(Bsend, Ibsend);
    MPI_Session_iflush_buffer(session, &request), wait_for_it();
    CALL(Buffer_detach, &detached, &size);
    CHECK(detached == room[0] && size == 1000);
    CALL(Comm_detach_buffer, WORLD, &detached, &size);
    CHECK(detached == room[1] && size == 999);
    CALL(Session_detach_buffer, session, &detached, &size);
    CHECK(detached == room[2] && size == 998);
    MPI_Session_finalize(&session);
}

#define RECEIVES(receiving) (renew(), MPI_Send(OUTGOING), receiving, CHECK_CAME_FROM(PEER))
#define EXCHANGES(exchanging) (renew(), exchanging, CHECK_CAME_FROM(PEER))

static void each_form_receives(void) {
    MPI_Message message;
    MPI_Status status;
    Count elements;
    RECEIVES(CALL(Recv, INCOMING, &status));
    CALL(Get_elements, &status, MPI_INT, &elements);
    CHECK_EQUAL(elements, 2);
    RECEIVES((CALL(Recv_init, INCOMING, &request), run_once()));
    RECEIVES((MPI_Mprobe(PEER, 5, WORLD, &message, IGNORE), CALL(Mrecv, in, 3, MPI_INT, &message, IGNORE)));
    RECEIVES((MPI_Mprobe(PEER, 5, WORLD, &message, IGNORE), CALL(Imrecv, in, 3, MPI_INT, &message, &request), wait_for_it()));
    EXCHANGES(CALL(Sendrecv, out, 2, MPI_INT, PEER, 5, INCOMING, IGNORE));
    EXCHANGES((CALL(Isendrecv, out, 2, MPI_INT, PEER, 5, INCOMING, &request), wait_for_it()));
    EXCHANGES(CALL(Sendrecv_replace, memcpy(in, out, sizeof out), 2, MPI_INT, PEER, 5, PEER, 5, WORLD, IGNORE));
    EXCHANGES((CALL(Isendrecv_replace, memcpy(in, out, sizeof out), 2, MPI_INT, PEER, 5, PEER, 5, WORLD, &request), wait_for_it()));
}

#define TARGET PEER, 1, 2, MPI_INT
#define ACCESSES(writing, reading) (renew(), writing, MPI_Win_flush_all(window), reading, MPI_Win_flush_all(window), CHECK_CAME_FROM(rank))

static void each_form_reaches_a_window(void) {
    MPI_Win window, shared;
    int *cells, *found;
    CALL(Win_allocate, 3 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &cells, &window);
    MPI_Win_lock_all(0, window);
    ACCESSES(CALL(Put, out, 2, MPI_INT, TARGET, window), CALL(Get, in, 2, MPI_INT, TARGET, window));
    ACCESSES((CALL(Rput, out, 2, MPI_INT, TARGET, window, &request), wait_for_it()),
             (CALL(Rget, in, 2, MPI_INT, TARGET, window, &request), wait_for_it()));
    ACCESSES(CALL(Accumulate, out, 2, MPI_INT, TARGET, MPI_REPLACE, window),
             CALL(Get_accumulate, NULL, 0, MPI_INT, in, 2, MPI_INT, TARGET, MPI_NO_OP, window));
    ACCESSES((CALL(Raccumulate, out, 2, MPI_INT, TARGET, MPI_REPLACE, window, &request), wait_for_it()),
             (CALL(Rget_accumulate, out, 2, MPI_INT, in, 2, MPI_INT, TARGET, MPI_SUM, window, &request), wait_for_it()));
    /* With nothing to combine, the operation need not suit the type. */
    CALL(Accumulate, out, 0, MPI_BYTE, PEER, 0, 0, MPI_BYTE, MPI_SUM, window);
    CALL(Get_accumulate, out, 0, MPI_BYTE, in, 0, MPI_BYTE, PEER, 0, 0, MPI_BYTE, MPI_SUM, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);

    MPI_Aint size;
#ifdef LARGE
    MPI_Aint unit;
#else
    int unit;
#endif
    CALL(Win_allocate_shared, 24, 8, MPI_INFO_NULL, MPI_COMM_SELF, &cells, &shared);
    CALL(Win_shared_query, shared, 0, &size, &unit, &found);
    CHECK(size == 24 && unit == 8 && found == cells);
    MPI_Win_free(&shared);
}

static MPI_File file;

static void rewind_file(void) {
    MPI_File_seek(file, 0, MPI_SEEK_SET);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
}

/* Each way is given its verb, its buffer, and then what comes between the file and the buffer. */
#define BLOCKING(verb, name, buffer, ...) CALL(File_##verb##name, file, __VA_ARGS__ buffer, 2, MPI_INT, IGNORE)
#define NONBLOCKING(verb, name, buffer, ...) CALL(File_i##verb##name, file, __VA_ARGS__ buffer, 2, MPI_INT, &request), wait_for_it()
#define SPLIT(verb, name, buffer, ...) \
    CALL(File_##verb##name##_begin, file, __VA_ARGS__ buffer, 2, MPI_INT), MPI_File_##verb##name##_end(file, buffer, IGNORE)
#define ROUND_TRIP(way, name, ...) \
    (renew(), rewind_file(), way(write, name, out, __VA_ARGS__), rewind_file(), way(read, name, in, __VA_ARGS__), CHECK_CAME_FROM(rank))

static void each_form_reaches_a_file(void) {
    char path[] = "/tmp/weft-counted-XXXXXX";
    Offset extent;
    close(mkstemp(path));
    MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    ROUND_TRIP(BLOCKING, ), ROUND_TRIP(BLOCKING, _all), ROUND_TRIP(BLOCKING, _shared), ROUND_TRIP(BLOCKING, _ordered);
    ROUND_TRIP(BLOCKING, _at, 12, ), ROUND_TRIP(BLOCKING, _at_all, 12, );
    ROUND_TRIP(NONBLOCKING, ), ROUND_TRIP(NONBLOCKING, _all), ROUND_TRIP(NONBLOCKING, _shared);
    ROUND_TRIP(NONBLOCKING, _at, 12, ), ROUND_TRIP(NONBLOCKING, _at_all, 12, );
    ROUND_TRIP(SPLIT, _all), ROUND_TRIP(SPLIT, _ordered), ROUND_TRIP(SPLIT, _at_all, 12, );
    CALL(File_get_type_extent, file, MPI_DOUBLE, &extent);
    CHECK_EQUAL(extent, 8);
    MPI_Errhandler handler;
    MPI_File_get_errhandler(file, &handler);
    CHECK(handler == MPI_ERRORS_ARE_FATAL);
    MPI_File_close(&file);
}

/* Each selects the second and the fourth of some integers. */
static void each_constructor_selects_and_packs(void) {
    MPI_Datatype types[5], pair;
    CALL(Type_create_hindexed, 2, (Count[]){1, 1}, (Offset[]){4, 12}, MPI_INT, &types[0]);
    CALL(Type_create_hindexed_block, 2, 1, (Offset[]){4, 12}, MPI_INT, &types[1]);
    CALL(Type_create_indexed_block, 2, 1, (Count[]){1, 3}, MPI_INT, &types[2]);
    CALL(Type_create_resized, types[2], 0, 16, &types[3]);
    CALL(Type_vector, 2, 1, 2, MPI_INT, &pair);
    MPI_Type_create_struct(1, (int[]){1}, (MPI_Aint[]){4}, &pair, &types[4]);
    for (int i = 0; i < COUNT(types); i++) {
        unsigned char packed[8];
        int values[4] = {1, 2, 3, 4}, unpacked[2];
        Count room, position = 0;
        Offset external_room, external_position = 0, lb, extent;
        MPI_Type_commit(&types[i]);
        CALL(Type_get_true_extent, types[i], &lb, &extent);
        CALL(Pack_size, 1, types[i], WORLD, &room), CALL(Pack_external_size, "external32", 1, types[i], &external_room);
        CHECK(lb == 4 && extent == 12 && room == 8 && external_room == 8);
        CALL(Pack, values, 1, types[i], packed, room, &position, WORLD);
        CALL(Unpack, packed, position, &(Count){0}, unpacked, 2, MPI_INT, WORLD);
        CHECK(unpacked[0] == 2 && unpacked[1] == 4);
        CALL(Pack_external, "external32", values, 1, types[i], packed, room, &external_position);
        CALL(Unpack_external, "external32", packed, external_position, &(Offset){0}, values, 2, MPI_INT);
        CHECK(packed[3] == 2 && values[0] == 2 && values[1] == 4);
        MPI_Type_free(&types[i]);
    }
    MPI_Type_free(&pair);
}

TESTS(TEST(each_mode_sends), TEST(each_form_receives), TEST(each_form_reaches_a_window), TEST(each_form_reaches_a_file),
      TEST(each_constructor_selects_and_packs))
