/* The calls that only ask, set or convert something, and that no other program needs. On four ranks. */
#include "check.h"

#if MPI_ABI_VERSION > 0
/* The standard ABI's library has MPI-1's removed calls, but its header does not. */
int MPI_Address(void *, MPI_Aint *), MPI_Type_extent(MPI_Datatype, MPI_Aint *);
int MPI_Type_lb(MPI_Datatype, MPI_Aint *), MPI_Type_ub(MPI_Datatype, MPI_Aint *);
int MPI_Type_hvector(int, int, MPI_Aint, MPI_Datatype, MPI_Datatype *);
int MPI_Type_hindexed(int, int *, MPI_Aint *, MPI_Datatype, MPI_Datatype *);
int MPI_Type_struct(int, int *, MPI_Aint *, MPI_Datatype *, MPI_Datatype *);
int MPI_Errhandler_create(MPI_Comm_errhandler_function *, MPI_Errhandler *);
int MPI_Errhandler_set(MPI_Comm, MPI_Errhandler), MPI_Errhandler_get(MPI_Comm, MPI_Errhandler *);
#define SURVIVES(kind, handle) CHECK(MPI_##kind##_fromint(MPI_##kind##_toint(handle)) == handle)
#else
#define SURVIVES(kind, handle) \
    CHECK(MPI_##kind##_fromint(MPI_##kind##_toint(handle)) == handle && (MPI_##kind##_f2c)((MPI_##kind##_c2f)(handle)) == handle)
#endif

static int number, other, flag;
#define CHECK_GIVES(call, expected) (number = -99, call, CHECK(number == (expected)))

static bool has_key(MPI_Info info, const char *key) {
    MPI_Info_get_valuelen(info, key, &number, &flag);
    MPI_Info_free(&info);
    return flag;
}

static void the_library_describes_itself(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING], host[MPI_MAX_PROCESSOR_NAME];
    MPI_Info info;
    CHECK_GIVES(MPI_Get_version(&number, &other), MPI_VERSION);
    MPI_Get_library_version(version, &number);
    CHECK(!strncmp(version, "Weft ", 5) && number == (int)strlen(version));
    CHECK_GIVES(MPI_Query_thread(&number), MPI_THREAD_SINGLE);
    CHECK_GIVES(MPI_Is_thread_main(&number), 1);
    MPI_Get_processor_name(version, &number);
    CHECK(!gethostname(host, sizeof host) && !strcmp(version, host));
    double start = MPI_Wtime();
    CHECK(!usleep(2000) && MPI_Wtime() >= start + 0.002);
    CHECK(MPI_Wtick() > 0 && MPI_Wtick() < 0.1 && MPI_Pcontrol(1) == MPI_SUCCESS && (MPI_Aint_add)(40, 2) == 42);
    CHECK((MPI_Get_hw_resource_info(&info), has_key(info, "hwloc://Machine")));
    CHECK((MPI_Info_create_env(0, NULL, &info), has_key(info, "command")));
#if !(MPI_ABI_VERSION > 0)
    MPI_Abi_get_fortran_info(&info);
    CHECK(info == MPI_INFO_NULL);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_logical_size", "4"), MPI_Info_set(info, "mpi_integer_size", "4");
    MPI_Info_set(info, "mpi_real_size", "4"), MPI_Info_set(info, "mpi_double_precision_size", "8");
    MPI_Abi_set_fortran_info(info), MPI_Info_free(&info);
#endif
    CHECK((MPI_Abi_get_fortran_info(&info), has_key(info, "mpi_integer_size")));
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Abi_set_fortran_booleans(4, &(int){1}, &(int){0}), MPI_ERR_ABI);
}

static void grids_know_their_shape(void) {
    int shape[2] = {0, 0}, periods[2], place[2];
    MPI_Comm grid, row;
    MPI_Dims_create(4, 2, shape);
    MPI_Cart_create(WORLD, 2, shape, (int[]){1, 0}, 0, &grid);
    CHECK_GIVES(MPI_Cart_map(WORLD, 1, (int[]){3}, (int[]){0}, &number), rank < 3 ? rank : MPI_UNDEFINED);
    CHECK_GIVES(MPI_Cartdim_get(grid, &number), 2);
    MPI_Cart_get(grid, 2, shape, periods, place);
    CHECK(shape[0] == 2 && shape[1] == 2 && periods[0] && !periods[1] && place[0] == rank / 2 && place[1] == rank % 2);
    MPI_Cart_coords(grid, 2, 2, place);
    CHECK(place[0] == 1 && place[1] == 0);
    CHECK_GIVES(MPI_Cart_rank(grid, (int[]){-1, 1}, &number), 3);
    MPI_Cart_sub(grid, (int[]){0, 1}, &row);
    CHECK_GIVES(MPI_Comm_rank(row, &number), rank % 2);
    MPI_Comm_free(&row), MPI_Comm_free(&grid);
}

static void graphs_know_their_edges(void) {
    int ends[] = {2, 3, 4, 4}, edges[] = {1, 2, 0, 0}, found[2][4], source, weights[2];
    MPI_Comm graph;
    MPI_Graph_create(WORLD, 4, ends, edges, 0, &graph);
    CHECK_GIVES(MPI_Graph_map(WORLD, 4, ends, edges, &number), rank);
    CHECK_GIVES(MPI_Graphdims_get(graph, &other, &number), 4);
    MPI_Graph_get(graph, 4, 4, found[0], found[1]);
    CHECK(!memcmp(found[0], ends, sizeof ends) && !memcmp(found[1], edges, sizeof edges));
    CHECK_GIVES(MPI_Graph_neighbors_count(graph, 0, &number), 2);
    CHECK_GIVES(MPI_Graph_neighbors(graph, 2, 1, &number), 0);
    MPI_Comm_free(&graph);
    MPI_Dist_graph_create(WORLD, 1, &rank, (int[]){1}, (int[]){(rank + 1) % 4}, (int[]){10 + rank}, MPI_INFO_NULL, 0, &graph);
    CHECK_GIVES(MPI_Dist_graph_neighbors(graph, 1, &source, &weights[0], 1, &number, &weights[1]), (rank + 1) % 4);
    CHECK(source == (rank + 3) % 4 && weights[0] == 10 + source && weights[1] == 10 + rank);
    MPI_Comm_free(&graph);
}

static void communicators_come_of_hints_and_groups(void) {
    MPI_Comm copies[2], rest;
    MPI_Request request;
    MPI_Info info;
    MPI_Group everyone, others;
    MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, &copies[0]);
    MPI_Comm_idup_with_info(WORLD, MPI_INFO_NULL, &copies[1], &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_GIVES(MPI_Comm_compare(copies[0], copies[1], &number), MPI_CONGRUENT);
    CHECK_GIVES(MPI_Comm_test_inter(copies[0], &number), 0);
    MPI_Info_create(&info), MPI_Info_set(info, "unknown", "hint");
    MPI_Comm_set_info(copies[0], info), MPI_Info_free(&info);
    CHECK((MPI_Comm_get_info(copies[0], &info), !has_key(info, "unknown")));
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_excl(everyone, 1, (int[]){0}, &others);
    if (rank > 0) {
        MPI_Comm_create_group(WORLD, others, 3, &rest);
        CHECK_GIVES(MPI_Comm_rank(rest, &number), rank - 1);
        MPI_Comm_free(&rest);
    }
    MPI_Barrier_init(WORLD, MPI_INFO_NULL, &request), MPI_Start(&request);
    do MPI_Request_get_status_any(1, &request, &number, &flag, MPI_STATUS_IGNORE);
    while (!flag);
    CHECK(number == 0 && request != MPI_REQUEST_NULL);
    CHECK_GIVES(MPI_Request_get_status_all(1, &request, &number, MPI_STATUSES_IGNORE), 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Request_free(&request);
    MPI_Group_free(&everyone), MPI_Group_free(&others), MPI_Comm_free(&copies[0]), MPI_Comm_free(&copies[1]);
}

static void nonblocking_collectives_keep_their_own_order(void) {
    for (int round = 0; round < 8; round++) {
        int sum = -1;
        MPI_Request request;
        if (rank != round % 4) MPI_Barrier(WORLD);
        MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
        if (rank == round % 4) MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQUAL(sum, 6);
    }
}

static void no_rank_stands_for_the_first_with_memory(void) {
    char memory[4], *found;
    MPI_Aint size;
    MPI_Win window;
    MPI_Win_create(memory, rank, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_shared_query(window, MPI_PROC_NULL, &size, &number, &found);
    CHECK(rank == 1 ? size == 1 && found == memory : size == 0);
    MPI_Win_free(&window);
}

static void handles_survive_as_integers(void) {
    MPI_Session session;
    MPI_Win window;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    SURVIVES(Comm, MPI_COMM_SELF), SURVIVES(Errhandler, MPI_ERRORS_RETURN), SURVIVES(File, MPI_FILE_NULL);
    SURVIVES(Group, MPI_GROUP_EMPTY), SURVIVES(Info, MPI_INFO_ENV), SURVIVES(Message, MPI_MESSAGE_NO_PROC);
    SURVIVES(Op, MPI_MAXLOC), SURVIVES(Request, MPI_REQUEST_NULL), SURVIVES(Session, session);
    SURVIVES(Type, MPI_DOUBLE), SURVIVES(Win, window);
    CHECK_GIVES(MPI_Op_commutative(MPI_SUM, &number), 1);
    MPI_Win_free(&window), MPI_Session_finalize(&session);
}

static void statuses_keep_their_fields(void) {
    MPI_Status status = {0};
    MPI_Count elements;
    MPI_Status_set_source(&status, 3), MPI_Status_set_tag(&status, 4), MPI_Status_set_error(&status, MPI_ERR_TAG);
    MPI_Status_set_elements_x(&status, MPI_INT, 5000000000);
#if !(MPI_ABI_VERSION > 0)
    MPI_Fint integers[2][MPI_F_STATUS_SIZE];
    MPI_F08_status typed[2];
    MPI_Status between;
    MPI_Status_c2f(&status, integers[0]), MPI_Status_f2f08(integers[0], &typed[0]), MPI_Status_f082c(&typed[0], &between);
    status = (MPI_Status){0};
    MPI_Status_c2f08(&between, &typed[1]), MPI_Status_f082f(&typed[1], integers[1]), MPI_Status_f2c(integers[1], &status);
    CHECK(integers[1][MPI_F_TAG] == 4 && typed[1].MPI_SOURCE == 3);
#endif
    CHECK_GIVES(MPI_Status_get_source(&status, &number), 3);
    CHECK_GIVES(MPI_Status_get_tag(&status, &number), 4);
    CHECK_GIVES(MPI_Status_get_error(&status, &number), MPI_ERR_TAG);
    MPI_Get_elements_x(&status, MPI_INT, &elements);
    CHECK_EQUAL(elements, 5000000000);
}

static void note_comm_error(MPI_Comm *comm, int *code, ...) { number = *comm == MPI_COMM_SELF ? *code : -1; }
static void note_session_error(MPI_Session *session, int *code, ...) { number = *session != MPI_SESSION_NULL ? *code : -1; }

static void errors_can_be_added_handled_and_removed(void) {
    int error_class, code;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Errhandler handler, found;
    MPI_Session session;
    MPI_Add_error_class(&error_class), MPI_Add_error_code(error_class, &code), MPI_Add_error_string(code, "mine");
    MPI_Errhandler_create(note_comm_error, &handler), MPI_Errhandler_set(MPI_COMM_SELF, handler);
    MPI_Errhandler_get(MPI_COMM_SELF, &found);
    CHECK(found == handler);
    CHECK_GIVES(MPI_Comm_call_errhandler(MPI_COMM_SELF, code), code);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Session_create_errhandler(note_session_error, &handler), MPI_Session_set_errhandler(session, handler);
    MPI_Session_get_errhandler(session, &found);
    CHECK(found == handler);
    CHECK_GIVES(MPI_Session_call_errhandler(session, code), code);
    MPI_Session_finalize(&session);
    MPI_Remove_error_string(code);
    CHECK_GIVES(MPI_Error_string(code, text, &number), 0);
    CHECK(MPI_Remove_error_code(code) == MPI_SUCCESS && MPI_Remove_error_class(error_class) == MPI_SUCCESS);
    CHECK(MPI_Error_class(code, &number) != MPI_SUCCESS);
}

static void datatypes_answer_old_questions_and_new(void) {
    MPI_Datatype types[3], inner;
    MPI_Aint lb, ub, extent, stride;
    MPI_Count wide[5];
    MPI_Type_hvector(2, 1, 12, MPI_INT, &types[0]);
    MPI_Type_hindexed(2, (int[]){1, 1}, (MPI_Aint[]){0, 12}, MPI_INT, &types[1]);
    MPI_Type_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 12}, (MPI_Datatype[]){MPI_INT, MPI_FLOAT}, &types[2]);
    for (int i = 0; i < COUNT(types); i++) {
        MPI_Type_lb(types[i], &lb), MPI_Type_ub(types[i], &ub), MPI_Type_extent(types[i], &extent);
        CHECK(lb == 0 && ub == 16 && extent == 16);
        MPI_Type_size_x(types[i], &wide[0]), MPI_Type_get_extent_x(types[i], &wide[1], &wide[2]);
        MPI_Type_get_true_extent_x(types[i], &wide[3], &wide[4]), MPI_Type_get_extent(types[i], &lb, &ub);
        CHECK(wide[0] == 8 && wide[1] == 0 && wide[2] == 16 && wide[3] == 0 && wide[4] == 16 && ub == 16);
    }
    int counts[3], key, *value;
    char name[MPI_MAX_OBJECT_NAME];
    CHECK_GIVES(MPI_Type_get_envelope(types[0], &counts[0], &counts[1], &counts[2], &number), MPI_COMBINER_HVECTOR);
    MPI_Type_get_contents(types[0], counts[0], counts[1], counts[2], counts, &stride, &inner);
    CHECK(counts[0] == 2 && counts[1] == 1 && stride == 12 && inner == MPI_INT);
    MPI_Type_set_name(types[0], "pair");
    CHECK_GIVES(MPI_Type_get_name(types[0], name, &number), 4);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &key, NULL);
    MPI_Type_set_attr(types[0], key, &other), MPI_Type_get_attr(types[0], key, &value, &flag), MPI_Type_free_keyval(&key);
    CHECK(flag && value == &other && key == MPI_KEYVAL_INVALID);
    for (int i = 0; i < COUNT(types); i++) MPI_Type_free(&types[i]);

    CHECK_GIVES((MPI_Type_create_f90_integer(9, &inner), MPI_Type_size(inner, &number)), 4);
    CHECK_GIVES((MPI_Type_create_f90_complex(15, MPI_UNDEFINED, &inner), MPI_Type_size(inner, &number)), 16);
    MPI_Address(&other, &lb);
    CHECK(lb == (MPI_Aint)&other);
    MPI_Keyval_create(MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN, &key, NULL);
    MPI_Attr_put(WORLD, key, &other), MPI_Attr_delete(WORLD, key), MPI_Attr_get(WORLD, key, &value, &flag), MPI_Keyval_free(&key);
    CHECK(!flag && key == MPI_KEYVAL_INVALID);
}

static void the_tool_interface_lists_gauges_that_cannot_be_set(void) {
    int categories, gauges, listed = 0, indexes[64], readonly;
    unsigned long long value;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
    MPI_T_category_get_num(&categories), MPI_T_pvar_get_num(&gauges);
    for (int category = 0; category < categories; category++) {
        MPI_T_category_get_info(category, NULL, NULL, NULL, NULL, NULL, &other, NULL);
        MPI_T_category_get_pvars(category, COUNT(indexes), indexes);
        for (int i = 0; i < other; i++, listed++) {
            MPI_T_pvar_get_info(indexes[i], NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, &readonly, NULL, NULL);
            CHECK_EQUAL(readonly, 1);
        }
        CHECK_GIVES(MPI_T_category_get_num_events(category, &number), 0);
        CHECK_GIVES((MPI_T_category_get_events(category, 1, &number), MPI_T_category_get_categories(category, 1, &number)), -99);
    }
    CHECK(gauges > 0 && listed == gauges);
    CHECK_GIVES(MPI_T_category_changed(&number), 0);
    MPI_T_pvar_session_create(&session), MPI_T_pvar_handle_alloc(session, 0, NULL, &handle, &number);
    CHECK_EQUAL(MPI_T_pvar_reset(session, handle), MPI_T_ERR_PVAR_NO_WRITE);
    CHECK_EQUAL(MPI_T_pvar_write(session, handle, &value), MPI_T_ERR_PVAR_NO_WRITE);
    CHECK_EQUAL(MPI_T_pvar_readreset(session, handle, &value), MPI_T_ERR_PVAR_NO_WRITE);
    MPI_T_pvar_handle_free(session, &handle), MPI_T_pvar_session_free(&session);
    CHECK(handle == MPI_T_PVAR_HANDLE_NULL);
    MPI_T_finalize();
}

static void the_tool_interface_has_no_events_or_enumerations(void) {
    MPI_T_event_registration registration = 0;
    MPI_T_event_instance event = 0;
    MPI_T_cb_safety safety = MPI_T_CB_REQUIRE_NONE;
    MPI_Count time;
    MPI_Info info;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
    CHECK_GIVES(MPI_T_source_get_num(&number), 0);
    int bad_indexes[] = {
        MPI_T_source_get_info(0, NULL, NULL, NULL, NULL, NULL, &time, &time, &info), MPI_T_source_get_timestamp(0, &time),
        MPI_T_event_get_info(0, NULL, NULL, NULL, NULL, NULL, &number, NULL, &info, NULL, NULL, NULL),
        MPI_T_event_handle_alloc(0, NULL, MPI_INFO_NULL, &registration)};
    int bad_handles[] = {
        MPI_T_enum_get_info(MPI_T_ENUM_NULL, &number, NULL, NULL), MPI_T_enum_get_item(MPI_T_ENUM_NULL, 0, &number, NULL, NULL),
        MPI_T_event_handle_free(registration, NULL, NULL), MPI_T_event_set_dropped_handler(registration, NULL),
        MPI_T_event_handle_set_info(registration, MPI_INFO_NULL), MPI_T_event_handle_get_info(registration, &info),
        MPI_T_event_register_callback(registration, safety, MPI_INFO_NULL, NULL, NULL),
        MPI_T_event_callback_set_info(registration, safety, MPI_INFO_NULL), MPI_T_event_callback_get_info(registration, safety, &info),
        MPI_T_event_read(event, 0, &time), MPI_T_event_copy(event, &time), MPI_T_event_get_timestamp(event, &time),
        MPI_T_event_get_source(event, &number)};
    for (int i = 0; i < COUNT(bad_indexes); i++) CHECK_EQUAL(bad_indexes[i], MPI_T_ERR_INVALID_INDEX);
    for (int i = 0; i < COUNT(bad_handles); i++) CHECK_EQUAL(bad_handles[i], MPI_T_ERR_INVALID_HANDLE);
    MPI_T_finalize();
}

TESTS(TEST(the_library_describes_itself), TEST(grids_know_their_shape), TEST(graphs_know_their_edges),
      TEST(communicators_come_of_hints_and_groups), TEST(nonblocking_collectives_keep_their_own_order),
      TEST(no_rank_stands_for_the_first_with_memory), TEST(handles_survive_as_integers), TEST(statuses_keep_their_fields),
      TEST(errors_can_be_added_handled_and_removed), TEST(datatypes_answer_old_questions_and_new),
      TEST(the_tool_interface_lists_gauges_that_cannot_be_set), TEST(the_tool_interface_has_no_events_or_enumerations))
