/* One rank, with WEFT_FABRICS=shm: the tool interface, and what the library says of its ABI and extensions. */
#include "check.h"

static void settings_are_control_variables(void) {
    char name[64], value[64];
    int index, count, scope, room = sizeof name;
    MPI_Datatype datatype;
    MPI_T_cvar_handle handle;
    CHECK_EQUAL(MPI_T_cvar_get_num(&count), MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &count);
    CHECK_EQUAL(MPI_T_cvar_get_index("WEFT_NOTHING", &index), MPI_T_ERR_INVALID_NAME);
    MPI_T_cvar_get_index("WEFT_FABRICS", &index);
    MPI_T_cvar_get_info(index, name, &room, NULL, &datatype, NULL, NULL, NULL, NULL, &scope);
    CHECK(!strcmp(name, "WEFT_FABRICS") && room == 13 && datatype == MPI_CHAR && scope == MPI_T_SCOPE_READONLY);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    MPI_T_cvar_read(handle, value);
    CHECK(count == 4 && !strcmp(value, "shm"));
    CHECK_ERROR(MPI_T_cvar_write(handle, "tcp"), MPI_T_ERR_CVAR_SET_NEVER);
    MPI_T_cvar_handle_free(&handle);
    CHECK_EQUAL(MPI_T_cvar_read(handle, value), MPI_T_ERR_INVALID_HANDLE);

    int in_category, indices[2];
    MPI_T_cvar_get_num(&count);
    MPI_T_category_get_index("settings", &index);
    MPI_T_category_get_info(index, NULL, NULL, NULL, NULL, &in_category, NULL, NULL);
    MPI_T_category_get_cvars(index, 2, indices);
    CHECK(in_category == count && indices[1] == 1);
    MPI_T_event_get_num(&count);
    CHECK(count == 0 && MPI_T_event_get_index("any", &index) == MPI_T_ERR_INVALID_NAME);
    MPI_T_finalize();
}

static void a_gauge_follows_the_unexpected_messages(void) {
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    unsigned long long waiting;
    int index, count;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &count);
    MPI_T_pvar_get_index("unexpected_messages", MPI_T_PVAR_CLASS_LEVEL, &index);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count);
    CHECK_EQUAL(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES), MPI_SUCCESS);
    CHECK_EQUAL(MPI_T_pvar_stop(session, handle), MPI_T_ERR_PVAR_NO_STARTSTOP);
    for (int tag = 0; tag < 3; tag++) MPI_Send(NULL, 0, MPI_INT, 0, tag, WORLD);
    MPI_Probe(0, 2, WORLD, MPI_STATUS_IGNORE);
    for (int left = 3; left > 0; left--) {
        MPI_T_pvar_read(session, handle, &waiting);
        CHECK_EQUAL(waiting, left);
        MPI_Recv(NULL, 0, MPI_INT, 0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_T_pvar_session_free(&session);
    CHECK_EQUAL(MPI_T_pvar_read(session, handle, &waiting), MPI_T_ERR_INVALID_SESSION);
    MPI_T_finalize();
}

static void the_abi_describes_itself(void) {
    char text[8];
    int major, minor, found;
    short logicals[2];
    MPI_Info info;
    MPI_Abi_get_version(&major, &minor);
    MPI_Abi_get_info(&info);
    MPI_Info_get_string(info, "mpi_count_size", &(int){sizeof text}, text, &found);
    CHECK(found && atoi(text) == sizeof(MPI_Count));
    MPI_Abi_get_fortran_booleans(sizeof(short), &logicals[0], &logicals[1], &found);
    CHECK(found && logicals[0] == 1 && logicals[1] == 0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI);
    CHECK(MPI_Info_fromint(MPI_Info_toint(info)) == info);
#ifdef MPI_ABI_VERSION
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
#else
    CHECK(major == -1 && !MPIX_Query_cuda_support() && (MPI_Info_f2c)((MPI_Info_c2f)(info)) == info);
    CHECK_ERROR(MPIX_Send_enqueue(text, 1, MPI_CHAR, 0, 0, WORLD), MPI_ERR_UNSUPPORTED_OPERATION);
#endif
}

TESTS(TEST(settings_are_control_variables), TEST(a_gauge_follows_the_unexpected_messages), TEST(the_abi_describes_itself))
