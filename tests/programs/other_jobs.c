/* Spawning, connecting and joining. A spawned copy of this program plays the role that its first argument names. */
#include "check.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

static char program[PATH_MAX];
static char **arguments;

static int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

static int rank_in(MPI_Comm comm) {
    int place;
    MPI_Comm_rank(comm, &place);
    return place;
}

static int remote_size(MPI_Comm comm) {
    int size;
    MPI_Comm_remote_size(comm, &size);
    return size;
}

static int world_attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(WORLD, key, &value, &found);
    return found ? *value : -1;
}

static MPI_Info hint(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static MPI_Comm spawn_from(MPI_Comm parents, char *role, int count, MPI_Info info) {
    MPI_Comm children;
    MPI_Comm_spawn(program, (char *[]){role, NULL}, count, info, size_of(parents) - 1, parents, &children, MPI_ERRCODES_IGNORE);
    CHECK_EQUAL(remote_size(children), count);
    return children;
}

static MPI_Comm spawn(char *role, int count) { return spawn_from(WORLD, role, count, MPI_INFO_NULL); }

static MPI_Comm merged(MPI_Comm inter, bool high) {
    MPI_Comm all;
    MPI_Intercomm_merge(inter, high, &all);
    return all;
}

static void check_error_says(int code, int error_class, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &(int){0});
    if (class_of(code) != error_class || !strstr(text, words)) FAIL("class %d, \"%s\"", class_of(code), text);
}

/* Messages of every protocol, collectives, constructors and a window, among all of `all`. */
static void exercise(MPI_Comm all) {
    int me = rank_in(all), size = size_of(all), next = (me + 1) % size, last = (me + size - 1) % size;
    for (size_t bytes = 1; bytes < (sampled() ? 1u << 20 : 8u << 20); bytes *= 7) {
        char *sent, *received = allocate(bytes);
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &sent);
        fill(sent, bytes, me);
        MPI_Sendrecv(sent, bytes, MPI_BYTE, next, 1, received, bytes, MPI_BYTE, MPI_ANY_SOURCE, 1, all, MPI_STATUS_IGNORE);
        CHECK_FILLED(received, bytes, last);
        MPI_Bcast(sent, bytes, MPI_BYTE, size - 1, all);
        CHECK_FILLED(sent, bytes, size - 1);
        MPI_Free_mem(sent), free(received);
    }
    for (int round = 0; round < 20; round++) {
        int sum, ours[size], theirs[size];
        MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, all);
        CHECK_EQUAL(sum, size * (size - 1) / 2);
        for (int i = 0; i < size; i++) ours[i] = 100 * me + i;
        MPI_Alltoall(ours, 1, MPI_INT, theirs, 1, MPI_INT, all);
        for (int i = 0; i < size; i++) CHECK_EQUAL(theirs[i], 100 * i + me);
    }

    MPI_Comm half, copy, node, halves;
    MPI_Comm_split(all, me % 2, -me, &half);
    MPI_Comm_dup(half, &copy);
    int highest;
    MPI_Allreduce(&me, &highest, 1, MPI_INT, MPI_MAX, copy);
    CHECK_EQUAL(rank_in(copy), (highest - me) / 2);
    MPI_Intercomm_create(half, 0, all, highest == size - 1 ? size - 2 : size - 1, 7, &halves);
    MPI_Allreduce(&me, &highest, 1, MPI_INT, MPI_MAX, halves);
    CHECK(highest % 2 != me % 2 && highest >= size - 2);
    MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    CHECK_THAT(size_of(node), <=, ranks);

    MPI_Win window;
    long *cells, old;
    MPI_Win_allocate(2 * sizeof *cells, sizeof *cells, MPI_INFO_NULL, all, &cells, &window);
    cells[0] = cells[1] = 0;
    MPI_Win_fence(0, window);
    MPI_Put(&(long){me}, 1, MPI_LONG, next, 0, 1, MPI_LONG, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Fetch_and_op(&(long){1}, &old, MPI_LONG, 0, 1, MPI_SUM, window);
    MPI_Win_unlock(0, window);
    MPI_Barrier(all);
    CHECK(cells[0] == last && cells[1] == (me == 0 ? size : 0));
    MPI_Win_free(&window);

    MPI_Group everyone;
    MPI_Comm again;
    MPI_Comm_group(all, &everyone);
    MPI_Comm_create_from_group(everyone, "again", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &again);
    MPI_Allreduce(&me, &highest, 1, MPI_INT, MPI_MAX, again);
    CHECK_EQUAL(highest, size - 1);
    MPI_Group_free(&everyone);
    MPI_Comm made[] = {half, copy, node, halves, again};
    for (int i = 0; i < COUNT(made); i++) MPI_Comm_free(&made[i]);
}

static void work_with(MPI_Comm other, bool high) {
    int theirs[remote_size(other)], mine = rank_in(other) + 10 * high;
    MPI_Allgather(&mine, 1, MPI_INT, theirs, 1, MPI_INT, other);
    for (int i = 0; i < COUNT(theirs); i++) CHECK_EQUAL(theirs[i], i + 10 * !high);
    MPI_Comm all = merged(other, high);
    CHECK_EQUAL(rank_in(all), rank_in(other) + (high ? COUNT(theirs) : 0));
    exercise(all);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&other);
}

static void worker(MPI_Comm parents) {
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Comm_get_name(parents, name, &(int){0});
    CHECK(!strcmp(name, "MPI_COMM_PARENT"));
    work_with(parents, true);
    MPI_Comm_get_parent(&parents);
    CHECK(parents == MPI_COMM_NULL);
}

static void children_work_with_their_parents(void) {
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents);
    CHECK(parents == MPI_COMM_NULL);
    work_with(spawn("worker", 3), false);
}

static void reporter(MPI_Comm parents) {
    char text[PATH_MAX + 200], folder[PATH_MAX];
    int length = snprintf(text, sizeof text, "%d of %d in %s:", world_attribute(MPI_APPNUM), ranks, getcwd(folder, sizeof folder));
    for (char **word = arguments; *word; word++) length += snprintf(text + length, sizeof text - length, "[%.9s]", *word);
    CHECK_THAT(world_attribute(MPI_UNIVERSE_SIZE), >=, ranks);
    MPI_Send(text, length + 1, MPI_CHAR, 0, 0, parents);
}

static void each_program_has_its_own_arguments_and_hints(void) {
    char *long_word = memset(allocate(100000), 'x', 100000), *name = strrchr(program, '/') + 1, text[PATH_MAX + 200];
    char **lists[] = {(char *[]){"reporter", "a b", "", "$HOME", NULL}, (char *[]){"reporter", long_word, NULL}};
    MPI_Info infos[] = {hint("wdir", "/usr"), hint("path", strndupa(program, name - program))};
    MPI_Info_set(infos[1], "wdir", "/");
    int codes[3] = {-1, -1, -1};
    MPI_Comm children;
    if (rank == 0) MPI_Comm_spawn_multiple(2, (char *[]){program, name}, lists, (int[]){1, 2}, infos, 0, WORLD, &children, codes);
    else MPI_Comm_spawn_multiple(-1, NULL, NULL, NULL, NULL, 0, WORLD, &children, codes);
    for (int child = 0; child < 3; child++) {
        CHECK_EQUAL(codes[child], MPI_SUCCESS);
        if (rank > 0) continue;
        MPI_Recv(text, sizeof text, MPI_CHAR, child, 0, children, MPI_STATUS_IGNORE);
        if (strcmp(text, child ? "1 of 3 in /:[xxxxxxxxx]" : "0 of 3 in /usr:[a b][][$HOME]")) FAIL("%s", text);
    }
    MPI_Comm_free(&children);
    for (int i = 0; i < 2; i++) MPI_Info_free(&infos[i]);
    free(long_word);
}

/* The second job's only way to the third is through the first. */
static void meet_sibling(MPI_Comm local, MPI_Comm bridge, int other_leader, bool high) {
    MPI_Comm other;
    MPI_Intercomm_create(local, 0, bridge, other_leader, 3, &other);
    work_with(other, high);
}

static void elder(MPI_Comm parents) { meet_sibling(merged(parents, true), MPI_COMM_NULL, 0, false); }

static void younger(MPI_Comm parents) { meet_sibling(WORLD, parents, 0, true); }

static void three_jobs_share_a_communicator(void) {
    MPI_Comm first = spawn("elder", 2), second = spawn("younger", 2);
    meet_sibling(merged(first, false), second, 0, false);
}

static void middle(MPI_Comm parents) { work_with(spawn_from(merged(parents, true), "worker", 1, MPI_INFO_NULL), false); }

static void children_spawn_in_turn(void) { work_with(spawn_from(merged(spawn("middle", 1), false), "worker", 1, MPI_INFO_NULL), false); }

static void compare_meetings(MPI_Comm first, MPI_Comm second) {
    MPI_Group groups[2], both, everyone;
    MPI_Comm_remote_group(first, &groups[0]), MPI_Comm_remote_group(second, &groups[1]);
    int likeness, size;
    MPI_Comm_compare(first, second, &likeness);
    CHECK_EQUAL(likeness, MPI_CONGRUENT);
    MPI_Group_union(groups[0], groups[1], &both);
    MPI_Group_size(both, &size);
    CHECK_EQUAL(size, remote_size(first));
    MPI_Comm all[] = {merged(first, false), merged(second, false)}, made;
    MPI_Comm_group(all[0], &everyone);
    MPI_Comm_free(&all[0]);
    MPI_Comm_disconnect(&first);
    MPI_Comm_create(all[1], everyone, &made);
    exercise(made);
}

static void caller(MPI_Comm parents) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm again;
    MPI_Lookup_name("the parents' port", MPI_INFO_NULL, port);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &again);
    compare_meetings(parents, again);
}

static void a_process_met_twice_is_the_same(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm again;
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("the parents' port", MPI_INFO_NULL, port);
    MPI_Comm children = spawn("caller", 2);
    MPI_Comm_accept(rank == 0 ? port : NULL, MPI_INFO_NULL, 0, WORLD, &again);
    if (rank == 0) MPI_Unpublish_name("the parents' port", MPI_INFO_NULL, port), MPI_Close_port(port);
    compare_meetings(children, again);
}

static void halves_of_one_job_connect(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm half, other;
    if (ranks == 1) return;
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    (rank % 2 ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, half, &other);
    if (rank == 0) MPI_Close_port(port);
    work_with(other, rank % 2);
}

static void join_over(int connected, bool high) {
    MPI_Comm other;
    char byte;
    MPI_Comm_join(connected, &other);
    CHECK(write(connected, "x", 1) == 1 && read(connected, &byte, 1) == 1 && byte == 'x');
    close(connected);
    work_with(other, high);
}

static void joiner(MPI_Comm parents) {
    struct sockaddr_in address;
    MPI_Recv(&address, sizeof address, MPI_BYTE, 0, 0, parents, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&parents);
    int connected = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!connect(connected, (struct sockaddr *)&address, sizeof address));
    join_over(connected, true);
}

static void a_socket_joins_two_jobs(void) {
    if (rank > 0) return;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(!bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, 1));
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    MPI_Comm child = spawn_from(MPI_COMM_SELF, "joiner", 1, MPI_INFO_NULL);
    MPI_Send(&address, sizeof address, MPI_BYTE, 0, 0, child);
    MPI_Comm_disconnect(&child);
    join_over(accept(listener, NULL, NULL), false);
    close(listener);
}

enum { PARCEL = 3 << 20 };

static void sender(MPI_Comm parents) {
    MPI_Request request;
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, parents, MPI_STATUS_IGNORE);
    for (int tag = 1; tag <= 2; tag++) {
        MPI_Isend(filled(PARCEL, tag), PARCEL, MPI_BYTE, 0, tag, parents, &request);
        MPI_Request_free(&request);
    }
}

static void requests_outlive_a_freed_communicator(void) {
    if (rank > 0) return;
    char *received = allocate(PARCEL);
    MPI_Request request;
    MPI_Comm child = spawn_from(MPI_COMM_SELF, "sender", 1, MPI_INFO_NULL);
    MPI_Send(NULL, 0, MPI_BYTE, 0, 0, child);
    MPI_Recv(received, PARCEL, MPI_BYTE, 0, 1, child, MPI_STATUS_IGNORE);
    MPI_Recv_init(received, PARCEL, MPI_BYTE, MPI_ANY_SOURCE, 2, child, &request);
    MPI_Comm_free(&child);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    CHECK_FILLED(received, PARCEL, 2);
    free(received);
}

static int open_files(void) {
    int count = 0;
    DIR *files = opendir("/proc/self/fd");
    while (readdir(files)) count++;
    closedir(files);
    return count;
}

static void greeter(MPI_Comm parents) {
    MPI_Barrier(parents);
    MPI_Comm_free(&parents);
}

static void finished_jobs_leave_nothing_open(void) {
    int before = open_files();
    for (int round = 0; round < 20; round++) {
        MPI_Comm child = spawn("greeter", 1);
        MPI_Barrier(child);
        MPI_Comm_free(&child);
    }
    /* Room for the job's own connections, and for the last way to be still closing. */
    CHECK_THAT(open_files(), <, before + 16);
}

static void *close_soon(void *port) {
    usleep(100000);
    MPI_Close_port(port);
    return NULL;
}

static void bad_ports_and_names_are_errors(void) {
    char port[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME];
    MPI_Comm other;
    MPI_Info brief = hint("timeout", "0.1");
    pthread_t closer;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    check_error_says(MPI_Comm_connect("nonsense", MPI_INFO_NULL, 0, WORLD, &other), MPI_ERR_PORT, "not a name");
    check_error_says(MPI_Comm_accept("nonsense", MPI_INFO_NULL, 0, WORLD, &other), MPI_ERR_PORT, "no open port");
    MPI_Open_port(MPI_INFO_NULL, port);
    check_error_says(MPI_Comm_connect(port, brief, 0, WORLD, &other), MPI_ERR_PORT, "nothing accepted");
    strcpy(found, port)[10] = port[10] == '0' ? '1' : '0';
    check_error_says(MPI_Comm_connect(found, MPI_INFO_NULL, 0, WORLD, &other), MPI_ERR_PORT, "something else listens");
    /* The caller that gave up is passed over. */
    pthread_create(&closer, NULL, close_soon, port);
    CHECK_ERROR(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_ERR_PORT);
    pthread_join(closer, NULL);
    check_error_says(MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &other), MPI_ERR_PORT, "is closed");
    CHECK_ERROR(MPI_Close_port(port), MPI_ERR_PORT);
    check_error_says(MPI_Comm_join(STDOUT_FILENO, &other), MPI_ERR_OTHER, "socket");
    MPI_Info_free(&brief);
    if (rank > 0) return;
    check_error_says(MPI_Lookup_name("../a name", MPI_INFO_NULL, found), MPI_ERR_NAME, "no running job");
    CHECK_ERROR(MPI_Unpublish_name("../a name", MPI_INFO_NULL, port), MPI_ERR_SERVICE);
    CHECK_ERROR(MPI_Publish_name("../a name", MPI_INFO_NULL, port), MPI_SUCCESS);
    CHECK_ERROR(MPI_Publish_name("../a name", MPI_INFO_NULL, port), MPI_ERR_SERVICE);
    CHECK_ERROR(MPI_Unpublish_name("../a name", MPI_INFO_NULL, port), MPI_SUCCESS);
    CHECK_ERROR(MPI_Lookup_name("../a name", MPI_INFO_NULL, found), MPI_ERR_NAME);
}

static void a_job_that_cannot_start_is_an_error(void) {
    MPI_Comm other;
    MPI_Info nowhere = hint("wdir", "/no/such/folder");
    int codes[2] = {0, 0};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    const char *cases[][2] = {{"./no-such-program", "no such program"}, {"true", "without calling MPI_Init"}, {"false", "status 1"}};
    for (int i = 0; i < COUNT(cases); i++)
        check_error_says(MPI_Comm_spawn(cases[i][0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &other, codes), MPI_ERR_SPAWN, cases[i][1]);
    CHECK(rank > 0 || (class_of(codes[0]) == MPI_ERR_SPAWN && class_of(codes[1]) == MPI_ERR_SPAWN));
    check_error_says(MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, nowhere, 0, WORLD, &other, codes), MPI_ERR_SPAWN, "/no/such/folder");
    CHECK(MPI_Comm_spawn(program, MPI_ARGV_NULL, -1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE) != MPI_SUCCESS);
    MPI_Info_free(&nowhere);
}

/* The rest run only by name, since their outcome shows outside the job. */

static void wait_for_nothing(MPI_Comm other) { MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, other, MPI_STATUS_IGNORE); }

static void talker(MPI_Comm parents) {
    char host[MPI_MAX_PROCESSOR_NAME];
    MPI_Get_processor_name(host, &(int){0});
    printf("child %d on %s has %s in a universe of %d\n", rank, host, getenv("HEIRLOOM"), world_attribute(MPI_UNIVERSE_SIZE));
    work_with(parents, true);
}

static void spawns_talkers(void) {
    MPI_Info info = getenv("CHILD_HOST") ? hint("host", getenv("CHILD_HOST")) : MPI_INFO_NULL;
    work_with(spawn_from(WORLD, "talker", 2, info), false);
}

static void crasher(MPI_Comm parents) {
    if (rank == 1) raise(SIGKILL);
    wait_for_nothing(parents);
}

static void spawns_a_crash(void) { wait_for_nothing(spawn("crasher", 2)); }

static void sore_loser(MPI_Comm parents) {
    MPI_Comm_disconnect(&parents);
    MPI_Finalize();
    exit(5);
}

static void spawns_a_late_failure(void) { MPI_Comm_disconnect(&(MPI_Comm){spawn("sore_loser", 1)}); }

static void aborts_as_a_parent(void) {
    spawn("wait_for_nothing", 2);
    MPI_Abort(WORLD, 6);
}

static MPI_Comm accept_client(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm client;
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("service", MPI_INFO_NULL, port);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &client);
    return client;
}

static MPI_Comm call_server(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm server;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    while (rank == 0 && MPI_Lookup_name("service", MPI_INFO_NULL, port) != MPI_SUCCESS) usleep(20000);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &server);
    return server;
}

static void serves(void) { work_with(accept_client(), false); }

static void is_served(void) { work_with(call_server(), true); }

static void serves_for_ever(void) { wait_for_nothing(accept_client()); }

static void dies_connected(void) {
    call_server();
    raise(SIGKILL);
}

static void serves_and_lingers(void) {
    serves();
    for (double start = MPI_Wtime(); MPI_Wtime() < start + 3; usleep(1000)) MPI_Iprobe(0, 0, WORLD, &(int){0}, MPI_STATUS_IGNORE);
}

static void dies_disconnected(void) {
    is_served();
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*play)(MPI_Comm);
    } roles[] = {TEST(worker), TEST(reporter), TEST(elder),  TEST(younger), TEST(middle),     TEST(caller),          TEST(joiner),
                 TEST(sender), TEST(greeter),  TEST(talker), TEST(crasher), TEST(sore_loser), TEST(wait_for_nothing)};
    enum { RUN_UNASKED = 11 };
    static const Test tests[] = {
        TEST(children_work_with_their_parents), TEST(each_program_has_its_own_arguments_and_hints),
        TEST(three_jobs_share_a_communicator), TEST(children_spawn_in_turn), TEST(a_process_met_twice_is_the_same),
        TEST(halves_of_one_job_connect), TEST(a_socket_joins_two_jobs), TEST(requests_outlive_a_freed_communicator),
        TEST(finished_jobs_leave_nothing_open), TEST(bad_ports_and_names_are_errors), TEST(a_job_that_cannot_start_is_an_error),
        [RUN_UNASKED] = TEST(spawns_talkers), TEST(spawns_a_crash), TEST(spawns_a_late_failure), TEST(aborts_as_a_parent),
        TEST(serves), TEST(is_served), TEST(serves_for_ever), TEST(dies_connected), TEST(serves_and_lingers), TEST(dies_disconnected)};
    CHECK(realpath(argv[0], program) || realpath("/proc/self/exe", program));
    for (int i = 0; i < COUNT(roles) && argc > 1; i++) {
        if (strcmp(argv[1], roles[i].name)) continue;
        MPI_Comm parents;
        MPI_Init(NULL, NULL);
        rank = rank_in(WORLD), ranks = size_of(WORLD), current_test = roles[i].name, arguments = argv + 2;
        MPI_Comm_get_parent(&parents);
        roles[i].play(parents);
        return MPI_Finalize();
    }
    return run_tests(argc, argv, MPI_THREAD_MULTIPLE, tests, argc > 1 ? COUNT(tests) : RUN_UNASKED);
}
