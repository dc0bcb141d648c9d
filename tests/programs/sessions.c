/* Sessions, one after another; with an argument, around MPI_Init and MPI_Finalize on the even ranks too. */
#include "check.h"

static int handled;

static void note(MPI_Session *session, int *code, ...) {
    (void)session;
    handled = class_of(*code);
}

static MPI_Group process_set(MPI_Session session, const char *name) {
    MPI_Group group;
    CHECK_EQUAL(MPI_Group_from_session_pset(session, name, &group), MPI_SUCCESS);
    return group;
}

static void describes_itself(MPI_Session session) {
    char text[64];
    int sets, room = 0, found;
    MPI_Info info;
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &room, NULL);
    CHECK(sets == 2 && room == sizeof "mpi://WORLD");
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &room, text);
    MPI_Session_get_pset_info(session, text, &info);
    MPI_Info_get_string(info, "mpi_size", &(int){sizeof text}, text, &found);
    CHECK(found && atoi(text) == ranks);
    MPI_Session_get_info(session, &info);
    MPI_Info_get_string(info, "thread_level", &(int){sizeof text}, text, &found);
    CHECK(found && !strcmp(text, "MPI_THREAD_MULTIPLE"));
}

static void joins_halves(MPI_Group all) {
    MPI_Group halves[2];
    MPI_Comm between;
    int sum;
    for (int half = 0; half < 2; half++) MPI_Group_range_incl(all, 1, (int[][3]){{half, ranks - 1, 2}}, &halves[half]);
    MPI_Intercomm_create_from_groups(halves[rank % 2], 0, halves[1 - rank % 2], 0, "halves", MPI_INFO_NULL,
                                     MPI_ERRORS_ARE_FATAL, &between);
    MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, between);
    CHECK_EQUAL(sum, (ranks + rank % 2) / 2);
    MPI_Comm_disconnect(&between);
}

static void use_a_session(void) {
    MPI_Errhandler handler;
    MPI_Session session;
    MPI_Comm comm;
    MPI_Group none;
    int sum, size;
    void *detached;
    MPI_Session_create_errhandler(note, &handler);
    MPI_Session_init(MPI_INFO_NULL, handler, &session);
    MPI_Group all = process_set(session, "mpi://WORLD");
    MPI_Group_size(process_set(session, "mpi://SELF"), &size);
    MPI_Comm_create_from_group(all, "everyone", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    MPI_Allreduce(&size, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQUAL(sum, ranks);
    describes_itself(session);
    joins_halves(all);

    handled = 0;
    MPI_Group_from_session_pset(session, "mpi://NOBODY", &none);
    CHECK_EQUAL(handled, MPI_ERR_ARG);
    CHECK_ERROR(MPI_Comm_set_errhandler(comm, handler), MPI_ERR_ERRHANDLER);
    CHECK_ERROR(MPI_Comm_create_from_group(MPI_GROUP_NULL, "", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm), MPI_ERR_GROUP);

    MPI_Session_attach_buffer(session, MPI_BUFFER_AUTOMATIC, 0);
    CHECK_EQUAL(MPI_Bsend(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, comm), MPI_SUCCESS);
    MPI_Recv(&sum, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    MPI_Session_flush_buffer(session);
    MPI_Session_detach_buffer(session, &detached, &size);
    CHECK(detached == MPI_BUFFER_AUTOMATIC && (sum + 1) % ranks == rank);

    MPI_Errhandler_free(&handler);
    MPI_Comm_disconnect(&comm);
    MPI_Session_finalize(&session);
    CHECK(session == MPI_SESSION_NULL && comm == MPI_COMM_NULL);
}

int main(int argc, char **argv) {
    int initialised;
    use_a_session();
    MPI_Initialized(&initialised);
    CHECK(!initialised);
    if (argc > 1 && rank % 2 == 0) MPI_Init(&argc, &argv);
    use_a_session();
    if (argc > 1 && rank % 2 == 0) MPI_Finalize();
    use_a_session();
}
